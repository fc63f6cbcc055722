// Starting a run of all cases, or of those that are picked in a list.

async function startRun(like, cases) {
  await write("start_run", { like, cases, afresh: $("afresh").checked });
  Drafts.mayLeave = true;
  location.assign("./");
}

// `casesOf` gives an item's [suite, id] pairs as they are now, so a pick follows an edit.
function casePicker({ like = null, casesOf, getList, mayStart = () => true }) {
  const picked = new Set();

  function idsBySuite() {
    const found = new Map();
    for (const [suite, id] of [...picked].flatMap(casesOf)) found.set(suite, (found.get(suite) ?? new Set()).add(id));
    return [...found].map(([suite, ids]) => [suite, [...ids]]);
  }

  function draw() {
    const total = idsBySuite().flatMap(([, ids]) => ids).length;
    $("run-picked").textContent = picked.size ? `Run ${plural(total, "case")}` : "Run all";
    $("pick-all").textContent = picked.size ? "Pick none" : "Pick all shown";
    getList().draw();
  }

  function toggle(item) {
    if (item && !picked.delete(item)) picked.add(item);
    draw();
  }

  $("pick-all").onclick = () => {
    if (picked.size) picked.clear();
    else getList().items.forEach((item) => picked.add(item));
    draw();
  };
  $("run-picked").onclick = () => mayStart() && startRun(like, picked.size ? Object.fromEntries(idsBySuite()) : null);
  onKeys({ x: () => toggle(getList().chosen) }, () => $("list").offsetParent);

  const checkbox = (item) =>
    el("input", { type: "checkbox", ariaLabel: "Pick", tabIndex: -1, checked: picked.has(item), onchange: () => toggle(item) });
  return { picked, checkbox, draw };
}
