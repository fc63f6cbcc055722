const placeOf = (row) => ({ run: data.run, suite: row.suite, system: row.system, case: row.id });

// A key press during a rating is ignored: it would be for a case that is not on the screen yet.
let busy = false;
async function oneAtATime(work) {
  if (busy) return;
  busy = $("detail").ariaBusy = true;
  await work().finally(() => (busy = $("detail").ariaBusy = false));
}

function reviewView() {
  const rated = [];
  let preferred, stale = false;
  const view = runView({ before: picking(data.run, (row) => [[row.suite, row.id]], () => view.list), after: actions });

  function replace(fresh) {
    for (const each of fresh) {
      const row = data.rows.find((old) => old.suite === each.suite && old.system === each.system && old.id === each.id && old.replicate === each.replicate);
      if (row) Object.assign(row, { cut: false, change: null }, each);
    }
  }

  async function loadWhole(row) {
    replace(await ask("whole_case", placeOf(row)));
    if (view.list.chosen === row) view.drawCase(row);
  }

  const rate = (row, criterion, word) => oneAtATime(async () => {
    const whom = word === "accept" ? "this case" : `every phrasing of ${row.group}`;
    if (word.startsWith("accept") && !confirm(`Write this output to the data set, as the ground truth of ${whom}?`)) return;
    const answer = await ask("rate", { ...placeOf(row), replicate: row.replicate, criterion, word, note: $("note")?.value ?? "" });
    replace(answer.rows);
    adopt(parsed(answer.chip), "chip");
    stale = true;
    view.drawFilters();
    if (answer.changed.length) say(`Updated the ground truth of ${answer.changed.join(", ")}. The next run is graded against it.`);
    if (word !== "undo") rated.push([row, criterion]);
    if (word !== "undo" && view.list.chosen !== row) return view.list.draw();
    const onward = view.list.items.slice(view.list.items.indexOf(row));
    view.list.choose((word !== "undo" && onward.find((each) => each.outcome === "pending")) || row);
  });

  function actions(row) {
    if (row.cut) loadWhole(row);
    if (row.error != null || !row.judgments.length) return null;
    const { judgments } = row;
    const meant = judgments.find((each) => each.name === preferred?.[1] && row === preferred[0])
      ?? judgments.find((each) => each.word === "pending" && !each.rating)
      ?? judgments.find((each) => each.rating) ?? judgments.find((each) => each.word === "missed") ?? judgments[0];
    const act = (word) => () => rate(row, meant.name, word);
    const last = meant.rating ? [row, meant.name] : rated.findLast(([each, name]) => each.judgments.some((one) => one.name === name && one.rating));
    return el("div.actions",
      judgments.length > 1 && el("select", judgments.map(({ name }) => el("option", name, { value: name, selected: name === meant.name })), {
        id: "criterion", ariaLabel: "Criterion",
        onchange: (event) => { preferred = [row, event.target.value]; view.drawCase(row); $("criterion").focus(); },
      }),
      keyed("button.good", "Good", "g", act("good")),
      keyed("button.bad", "Bad", "b", act("bad")),
      noteField(meant.rating?.note ?? ""),
      keyed("button", meant.rating || !last ? "Take back" : "Take back last", "u", () => rate(...last, "undo"), !last),
      keyed("button", "Make ground truth", "a", act("accept")),
      row.group && keyed("button", "…for the group", "A", act("accept-group")));
  }

  onKeys({ ...pressing("gbuaA"), n: () => $("note")?.focus() }, () => !$("cases").hidden);
  // The overview can take a second to draw, which no rating should wait for.
  addEventListener("hashchange", async () => {
    if (!stale || $("overview").hidden) return;
    stale = false;
    fill($("overview"), el("p.empty", "Taking in the new ratings…"));
    await refresh("overview");
  });
  view.route();
}

function sampleView() {
  const rated = [];
  const rate = (row, word) => oneAtATime(async () => {
    await ask("rate", { ...placeOf(row), replicate: row.replicate, criterion: data.criterion, word, note: $("note")?.value ?? "", sample: data.size });
    row.rated = word !== "undo";
    row.rated ? rated.push(row) : rated.pop();
    draw();
  });

  function draw() {
    const row = data.rows.find((each) => !each.rated);
    const back = keyed("button", "Take back last", "u", () => rate(rated.at(-1), "undo"), !rated.length);
    fill($("chip"), `${count(data.rows.filter((each) => each.rated).length)} of ${count(data.rows.length)} rated`);
    if (!row) {
      return fill($("detail"),
        el("div.empty", el("h2", "The sample is rated"), el("p", el("a", "See how the judge did", { href: `run?id=${data.run}` }))),
        el("div.actions", back));
    }
    fill($("detail"), caseView(row, false), titled("Rubric", valueView(row.rubric)), el("div.actions",
      keyed("button.good", "Good", "g", () => rate(row, "good")), keyed("button.bad", "Bad", "b", () => rate(row, "bad")), noteField(), back));
  }

  onKeys({ ...pressing("gbu"), n: () => $("note")?.focus() });
  draw();
}

if (document.body.dataset.view === "review") reviewView();
if (document.body.dataset.view === "sample") sampleView();
