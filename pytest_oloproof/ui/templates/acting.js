// What the UI's pages share. These files follow cases.js in one module, in the order of their names.
const toast = document.body.appendChild(el("div.toast", { role: "alert", hidden: true, onclick: () => (toast.hidden = true) }));
let toastTimer;

function say(text, tone = "good") {
  Object.assign(toast, { className: `toast ${tone}`, textContent: text, hidden: false });
  clearTimeout(toastTimer);
  if (tone === "good") toastTimer = setTimeout(() => (toast.hidden = true), 6000);
}

async function ask(action, body = {}) {
  const response = await fetch(action, { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer. Start pytest-oloproof ui again, and open its new address.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(response.status === 400 ? JSON.parse(text).error : text);
  return JSON.parse(text);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  say(event.reason.message, "bad");
});

const parsed = (html) => new DOMParser().parseFromString(html, "text/html");
const adopt = (page, id) => $(id).replaceChildren(...page.getElementById(id).childNodes);

async function refresh(id) {
  adopt(parsed(await (await fetch(location.href)).text()), id);
  showLocalTimes();
}

// A button with a keyboard shortcut, which `pressing` handles.
const keyed = (selector, label, key, onclick, disabled = false) =>
  el(selector, label, el("kbd", key, { ariaHidden: "true" }), { id: `key-${key}`, ariaKeyShortcuts: key, onclick, disabled });

// A key that is held down must not rate case after case that nobody has read.
const pressing = (keys) => Object.fromEntries([...keys].map((key) => [key, (event) => event.repeat || $(`key-${key}`)?.click()]));

const noteField = (value = "") => el("input", {
  id: "note", value, placeholder: "Note   n", ariaLabel: "Note",
  onkeydown: (event) => { if (event.key === "Enter") event.target.blur(); },
});

async function startRun(like, cases) {
  await ask("start_run", { like, cases, afresh: $("afresh").checked });
  location.assign("./");
}

// Check boxes on a list, and the button that runs what they pick. `casesOf` gives [suite, id] pairs.
function picking(like, casesOf, listOf) {
  const picked = new Set();
  const chosen = () => {
    const bySuite = new Map();
    for (const [suite, id] of [...picked].flatMap(casesOf)) bySuite.set(suite, (bySuite.get(suite) ?? new Set()).add(id));
    return [...bySuite].map(([suite, ids]) => [suite, [...ids]]);
  };
  const update = () => {
    $("run-picked").textContent = picked.size ? `Run ${plural(chosen().flatMap(([, ids]) => ids).length, "case")}` : "Run all";
    $("pick-all").textContent = picked.size ? "Pick none" : "Pick all shown";
    listOf().draw();
  };
  const toggle = (item) => {
    if (item && !picked.delete(item)) picked.add(item);
    update();
  };
  $("pick-all").onclick = () => {
    picked.size ? picked.clear() : listOf().items.forEach((item) => picked.add(item));
    update();
  };
  $("run-picked").onclick = () => startRun(like, picked.size ? Object.fromEntries(chosen()) : null);
  onKeys({ x: () => toggle(listOf().items.find((item) => item === listOf().chosen)) }, () => $("list").offsetParent);
  return (item) => el("input", { type: "checkbox", ariaLabel: "Pick", tabIndex: -1, checked: picked.has(item), onchange: () => toggle(item) });
}

function runsView() {
  const OUTCOMES = ["allowed", "a check failed", "configuration error", "not enough evidence", "a person has to decide", "partial or interrupted"];
  const status = el("div.buttons", { role: "status" }), log = el("pre.value"), output = el("details", el("summary", "Output"), log);
  const bar = el("progress", { max: 100, ariaLabel: "Progress" }), stop = el("button", "Stop", { onclick: () => ask("progress", { stop: true }) });
  const going = el("b");
  fill($("job"), status, output);

  async function follow(polls) {
    const job = await ask("progress");
    if (job.log === undefined) return;
    $("job").hidden = false;
    if ($("run-all")) $("run-all").disabled = job.going;
    log.textContent = job.log;
    if (job.going) {
      [bar.value, going.textContent] = [job.percent, `Running: ${job.percent}%`];
      if (!polls) fill(status, going, bar, stop);
      setTimeout(follow, 500, polls + 1);
    } else {
      const outcome = OUTCOMES[job.exit_code] ? `exit ${job.exit_code}, ${OUTCOMES[job.exit_code]}` : "it was killed";
      fill(status, el("b", "The last run started here:"), el("span", outcome), job.run && el("a", "Open it", { href: `run?id=${job.run}` }));
      output.open ||= !job.run;
      log.scrollTop = log.scrollHeight;
    }
    if (!job.going || polls % 6 === 5) await refresh("history");
  }

  if ($("run-all")) $("run-all").onclick = () => startRun();
  follow(0);
}

if (document.body.dataset.view === "runs") runsView();
