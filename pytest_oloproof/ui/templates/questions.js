function questionsView() {
  const drafts = new Map(); // unsaved forms, which last while the page is open
  const list = chooser({
    none: "No question matches.",
    before: picking(null, (question) => question.phrasings.map(({ id }) => [data.suite, id]), () => list),
    label: (question) => [
      el("span.text", question.phrasings[0].text.slice(0, 200)),
      drafts.has(question) && tag("WARN", "unsaved"),
      !question.truth && tag("pending", "no truth"),
      el("small", `×${question.phrasings.length}`)],
    onChoose: (question) => fill($("detail"), question && (drafts.get(question) ?? form(question))),
  });
  const narrow = (wanted) => list.show(searched(data.questions, (each) => [each.group, each.truth, each.phrasings.map(({ text }) => text)]), wanted);
  const blank = () => ({ seen: null, group: "", phrasings: [{ id: null, text: "" }], fields: data.questions[0].fields, truth: "" });
  let added = blank();

  function form(question) {
    const changed = () => drafts.has(question) || (drafts.set(question, parts), list.draw());
    // A text box rewrites line breaks, so an unedited one returns its original text.
    const box = (selector, ariaLabel, value, more) => {
      const node = el(selector, { ariaLabel, value, oninput: changed }, more), shown = node.value;
      return Object.assign(node, { touched: () => node.value !== shown, read: () => (node.touched() ? node.value : value) });
    };
    const phrasing = ({ id, text }) => {
      const wording = box("textarea", "Phrasing", text, { rows: 1 });
      const row = el("div.phrasing", wording, el("button", "Remove", { onclick: () => { row.remove(); changed(); } }));
      return Object.assign(row, { read: () => ({ id, text: wording.read() }) });
    };
    const name = box("input", "Name", question.group), phrasings = el("div.field", question.phrasings.map(phrasing));
    const fields = question.fields.map(([key, text]) => [key, box("input", key, text)]);
    const truth = box("textarea.code", "Ground truth", question.truth, { spellcheck: false }), result = el("div.judgment", { hidden: true });
    const edit = () => {
      const kept = [...phrasings.children].map((row) => row.read()).filter(({ text }) => text.trim());
      if (!kept.length) throw new Error("Write at least one phrasing.");
      return { edit: {
        seen: question.seen, group: name.read(), phrasings: kept, truth: truth.touched() ? truth.value : null,
        fields: Object.fromEntries(fields.filter(([, node]) => node.touched()).map(([key, node]) => [key, node.value])),
      } };
    };
    const button = (selector, label, work) => el(selector, label, {
      onclick: async ({ target }) => {
        if (target.ariaBusy === "true") return;
        [target.ariaBusy, target.textContent, toast.hidden] = ["true", `${label}…`, true];
        await work().finally(() => ([target.ariaBusy, target.textContent] = ["false", label]));
      },
    });
    const preview = async () => {
      fill(result, tableView("Result", await ask("preview", edit())));
      result.hidden = false;
    };
    const draft = async () => {
      truth.value = (await ask("draft", edit())).truth;
      changed();
      if (data.can_preview) await preview();
    };
    const save = async () => {
      const answer = await ask("save_question", edit()), known = new Map(data.questions.map((each) => [each.seen, each]));
      drafts.delete(question);
      if (question === added) added = blank();
      data.questions = answer.questions.map((each) => known.get(each.seen) ?? each);
      $("search").value = "";
      narrow(data.questions.find((each) => each.phrasings.some(({ id }) => id === answer.saved)));
      say(`Saved to ${data.file}.`);
    };
    const addPhrasing = () => phrasings.appendChild(phrasing({ id: null, text: "" })).firstChild.focus();
    const parts = [
      el("h2", question.seen ? "Edit question" : "New question"),
      el("div.field", el("h3", "Name"), name),
      el("div.field", el("h3", "Phrasings"), phrasings, el("button", "Add a phrasing", { onclick: addPhrasing })),
      fields.map(([key, node]) => el("div.field", el("h3", key), node)),
      el("div.field", el("h3", "Ground truth"), truth,
        question.truths_differ && el("p.aside", "The phrasings have different ground truths. This is the first one's; changing it changes them all."),
        el("div.buttons", data.callable && button("button", "Draft with the system", draft), data.can_preview && button("button", "Preview result", preview))),
      result,
      el("div.actions", button("button.primary", "Save", save), el("button", "Discard changes", { onclick: () => { drafts.delete(question); list.choose(question); } })),
    ];
    return parts;
  }

  $("search").oninput = () => narrow();
  $("new").onclick = () => { list.choose(added); $("detail").querySelector("input").focus(); };
  addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());
  narrow();
}

if (document.body.dataset.view === "questions") questionsView();
