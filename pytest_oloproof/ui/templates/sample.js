// A blind sample: one output at a time, with nothing that the judge said.

function samplePage() {
  const bar = new RatingBar(`sample notes ${data.run} ${data.criterion}`);
  const ratedHere = [];

  const placeOf = (row) => placeToRate(row, data.criterion);

  async function send(row, word) {
    const body = { run: data.run, place: placeOf(row), word, seen: row.version, size: data.size };
    try {
      const answer = await bar.withNote(placeOf(row), (note) => write("rate_blind", { ...body, note }));
      followVersion(answer.version);
      Object.assign(row, answer.row);
    } catch (error) {
      if (!error.isConflict) throw error;
      return notify("bad", error.message, " ", el("button", "Reload", { onclick: reloadPage }));
    }
    if (row.rated) ratedHere.push(row);
    else ratedHere.pop();
    keepingFocus(draw);
    scrollTo(0, 0);
  }

  async function confirmSample() {
    followVersion((await write("confirm_sample", { run: data.run, criterion: data.criterion })).version);
  }

  function scoreForm(row) {
    const [min, max] = row.score_range;
    const field = el("input", { id: "score", type: "number", min, max, step: "any", required: true, ariaLabel: "Score", placeholder: `${min} to ${max}   s` });
    const onsubmit = (event) => {
      event.preventDefault();
      bar.submit(() => send(row, field.valueAsNumber));
    };
    return el("form.score", field, el("button.good", "Rate", { ariaDisabled: String(bar.isLocked) }), { onsubmit });
  }

  function drawActions(row) {
    const last = ratedHere.at(-1);
    return el("div.actions.rating",
      el("div.about", row && bar.noteField(placeOf(row))),
      row?.score_range ? scoreForm(row) : [
        bar.button("Good", "g", row && (() => send(row, "good")), "good"),
        bar.button("Bad", "b", row && (() => send(row, "bad")), "bad"),
      ],
      bar.button("Take back last", "u", last && (() => send(last, "undo"))));
  }

  function outputView(row) {
    const isPreference = row.rival != null;
    return [
      caseView(row, false, { beside: isPreference ? [["The other output", valueView(row.rival)]] : [] }),
      titled("Rubric", valueView(row.rubric)),
      isPreference && el("p.aside", "Give 1 if the output is better than the other, 0 if it is worse, and 0.5 for a tie."),
    ];
  }

  function draw() {
    const row = data.rows.find((each) => !each.rated);
    const finished = el("div.empty", el("h2", "The sample is rated"), el("p", el("a", "See how the judge did", { href: `run?id=${data.run}` })));
    fill($("chip"), `${count(data.rows.filter((each) => each.rated).length)} of ${count(data.rows.length)} rated`);
    fill($("detail"), row ? outputView(row) : finished, drawActions(row));
  }

  watchRatings(offerReload);
  draw();
  if (data.rows.every((row) => row.rated)) confirmSample();
}

if (document.body.dataset.view === "sample") samplePage();
