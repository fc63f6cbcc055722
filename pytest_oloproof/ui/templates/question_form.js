// The form of one question. All that it shows is in a draft, so it can be redrawn at any time.
// A draft is a copy of a question, with `base`: that question as the file had it.

const makeDraft = (question) => ({ ...structuredClone(question), base: question });
const writtenPhrasings = (draft) => draft.phrasings.filter(({ text }) => text.trim());
const changedEntries = (now, before) => Object.fromEntries(Object.entries(now).filter(([key, text]) => text !== (before[key] ?? "")));
const ifChanged = (now, before) => (now === before ? null : now);

// What the server is sent. It holds only what was changed, so the rest stays as each case has it.
function toEdit(draft) {
  const { base } = draft;
  const phrasings = writtenPhrasings(draft);
  if (!phrasings.length) throw new Refusal("Write a phrasing first.");
  const truthBefore = (id) => base.phrasings.find((each) => id && each.id === id)?.truth;
  return {
    seen: base.seen,
    group: draft.group,
    phrasings: phrasings.map(({ id, text, truth }) => ({ id, text, truth: ifChanged(truth, truthBefore(id)) })),
    fields: changedEntries(draft.fields, base.fields),
    metadata: changedEntries(draft.metadata, base.metadata),
    truth: ifChanged(draft.truth, base.truth),
  };
}

// The person's changes, on top of the question as the file has it now.
function rebaseDraft(draft, question) {
  const { base } = draft;
  const merged = makeDraft(question);
  const find = ({ phrasings }, id) => phrasings.find((each) => id && each.id === id);
  merged.group = ifChanged(draft.group, base.group) ?? merged.group;
  merged.truth = ifChanged(draft.truth, base.truth) ?? merged.truth;
  Object.assign(merged.fields, changedEntries(draft.fields, base.fields));
  Object.assign(merged.metadata, changedEntries(draft.metadata, base.metadata));
  merged.phrasings = merged.phrasings.filter(({ id }) => find(draft, id) || !find(base, id));
  for (const { id, text, truth } of draft.phrasings) {
    const changes = changedEntries(truth == null ? { text } : { text, truth }, find(base, id) ?? {});
    if (find(merged, id)) Object.assign(find(merged, id), changes);
    else if (Object.keys(changes).length) merged.phrasings.push({ id: null, text, truth });
  }
  return merged;
}

// A holder of a ground truth is the draft, or a phrasing that has its own.
const truthHolders = (draft) => [draft, ...draft.phrasings].filter(({ truth }) => truth != null);
const previews = new WeakMap(); // by holder: { truth, table }

function toRequest(draft, holder) {
  const at = holder === draft ? 0 : writtenPhrasings(draft).indexOf(holder);
  if (at < 0) throw new Refusal("Write the phrasing first.");
  return { edit: toEdit(draft), at };
}

async function previewTruth(draft, holder) {
  const { truth } = holder;
  previews.delete(holder);
  const table = await ask("preview", toRequest(draft, holder));
  previews.set(holder, { truth, table });
  return table;
}

async function draftTruth(draft, holder, system) {
  const { truth } = await ask("draft", { ...toRequest(draft, holder), system });
  if (holder.truth.trim() && holder.truth !== truth) (holder.replaced ??= []).push(holder.truth);
  holder.truth = truth;
}

// `page` has the buttons' actions, `touch` to call after a change, and `redraw`.
function questionForm(draft, page) {
  function change(work) {
    work();
    page.touch(draft);
    page.redraw();
  }

  function textBox(selector, id, ariaLabel, holder, key, more = {}) {
    const oninput = ({ target }) => {
      holder[key] = target.value;
      page.touch(draft);
    };
    return el(selector, { id, ariaLabel, value: holder[key], oninput }, more);
  }

  // One request at a time for each question. Typing goes on meanwhile.
  function slowButton(selector, label, work) {
    const onclick = async () => {
      if (page.busy.has(draft)) return;
      page.busy.set(draft, label);
      clearNotice();
      page.redraw();
      await work().finally(() => {
        page.busy.delete(draft);
        page.redraw();
      });
    };
    const text = page.busy.get(draft) === label ? `${label}…` : label;
    return el(selector, text, { onclick, ariaDisabled: String(page.busy.has(draft)) });
  }

  function truthEditor(holder, id) {
    const box = textBox("textarea.code", id, "Ground truth", holder, "truth", { spellcheck: false });
    const shown = previews.get(holder);
    const result = el("div.judgment", shown && tableView("Result", shown.table), { hidden: shown?.truth !== holder.truth });
    box.addEventListener("input", () => (result.hidden = true));
    const askSystem = (system) => async () => {
      await draftTruth(draft, holder, system);
      page.touch(draft);
      if (data.can_preview) await previewTruth(draft, holder);
    };
    const putBack = () => change(() => {
      holder.replaced.unshift(holder.truth);
      holder.truth = holder.replaced.pop();
    });
    return [box, el("div.buttons",
      data.systems.map((system) => slowButton("button", `Draft with ${system ?? "the system"}`, askSystem(system))),
      data.can_preview && slowButton("button", "Preview result", () => previewTruth(draft, holder)),
      holder.replaced && el("button", "Put back the earlier text", { onclick: putBack })), result];
  }

  function phrasingEditor(phrasing, at) {
    const remove = () => change(() => draft.phrasings.splice(at, 1));
    return [
      el("div.phrasing", textBox("textarea", `phrasing-${at}`, "Phrasing", phrasing, "text", { rows: 1 }), el("button", "Remove", { onclick: remove })),
      phrasing.truth != null && el("div.field.own-truth", el("h3", "Its ground truth"), truthEditor(phrasing, `truth-${at}`)),
    ];
  }

  function addPhrasing() {
    change(() => draft.phrasings.push({ id: null, text: "", truth: draft.truth == null ? "" : null }));
    $(`phrasing-${draft.phrasings.length - 1}`).focus();
  }

  function addMetadata() {
    const key = prompt("The name of the metadata, such as topic:")?.trim();
    if (!key) return;
    change(() => (draft.metadata = { [key]: "", ...draft.metadata }));
    $(`metadata-${key}`).focus();
  }

  const labelledBoxes = (part) => Object.keys(draft[part]).map((key) =>
    el("label.keyed", el("span", key), textBox("input", `${part}-${key}`, key, draft[part], key)));
  const section = (title, ...content) => el("div.field", el("h3", title), ...content);

  return [
    el("h2", draft.base.seen ? "Question" : "New question"),
    data.read_only && el("p.aside", prose(`${data.file}: ${data.read_only}.`)),
    page.conflictView(draft),
    el("fieldset", { disabled: Boolean(data.read_only) },
      section("Name", textBox("input", "name", "Name", draft, "group")),
      section("Phrasings", ...draft.phrasings.map(phrasingEditor), el("button", "Add a phrasing", { onclick: addPhrasing })),
      Object.keys(draft.fields).length > 0 && section("The rest of the input", labelledBoxes("fields")),
      draft.truth != null && section("Ground truth", truthEditor(draft, "truth")),
      section("Metadata", labelledBoxes("metadata"), el("button", "Add metadata", { onclick: addMetadata }))),
    !data.read_only && el("div.actions",
      slowButton("button.primary", "Save", () => page.save(draft)),
      el("button", "Discard changes", { onclick: () => page.discard(draft) }),
      draft.base.seen && slowButton("button.bad.apart", "Delete", () => page.remove(draft))),
  ];
}
