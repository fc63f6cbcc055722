// How every page of the UI holds unsaved work, saves it, and learns that it is stale.
// The UI's scripts follow the report's in one module, in the order of their names.

const POLL_MS = 2000;
const CONFLICT = 409;

// An error whose message is written for the person.
class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.name = "Refusal";
    this.isConflict = status === CONFLICT;
  }
}

// The notice is a row of the page's header, so it covers no button.
const noticeRow = el("div", { id: "notice", role: "alert", hidden: true });
document.querySelector("header").append(noticeRow);

function notify(tone, ...content) {
  const dismiss = el("button", "Dismiss", { onclick: clearNotice });
  fill(noticeRow, el("p", content.flatMap((part) => (typeof part === "string" ? prose(part) : part))), dismiss);
  Object.assign(noticeRow, { className: tone, hidden: false });
}

function clearNotice() {
  noticeRow.hidden = true;
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return reportFault();
  event.preventDefault();
  notify("bad", event.reason.message);
});
addEventListener("error", reportFault);

function reportFault() {
  notify("bad", "This page has a fault. What you saved is safe, and reloading keeps what you typed.");
}

async function request(address, options) {
  const gone = "The server does not answer. Start `pytest-oloproof ui` again, and open its new address.";
  const response = await fetch(address, options).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (text == null || response.status === 403) throw new Refusal(gone);
  if (response.ok) return text;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Refusal(isJson ? JSON.parse(text).error : "The server refused. Reload the page to see why.", response.status);
}

async function ask(action, body = {}) {
  return JSON.parse(await request(action, { method: "POST", body: JSON.stringify(body) }));
}

// Counts the starts and ends of writes. An answer is out of date if this moved while it was awaited.
const writes = { events: 0, open: 0 };

// `body` names the version that the person saw, and the server refuses it if that has changed.
async function write(action, body) {
  clearNotice();
  writes.events++;
  writes.open++;
  try {
    return await ask(action, body);
  } finally {
    writes.events++;
    writes.open--;
  }
}

// Like `ask`, but gives null if a write overlapped it.
async function askBetweenWrites(action, body) {
  const before = writes.events;
  const answer = await ask(action, body);
  return writes.events === before && !writes.open ? answer : null;
}

// Calls `check` for as long as the page is visible. A failure is shown once, not at every try.
function poll(check, everyMs = POLL_MS) {
  let isFailing = false;
  async function tick() {
    try {
      if (!document.hidden) await check();
      isFailing = false;
    } catch (error) {
      if (!isFailing) {
        isFailing = true;
        throw error;
      }
    } finally {
      setTimeout(tick, everyMs);
    }
  }
  setTimeout(tick, everyMs);
}

// Calls `onStale` when the files behind the page no longer have the version in `data.version`.
function watchVersion(action, body, onStale) {
  poll(async () => {
    const answer = await askBetweenWrites(action, body);
    if (!answer || answer.version === data.version) return;
    data.version = answer.version;
    await onStale();
  });
}

// Text that was typed and not saved. It outlasts a reload, and closing the tab asks first.
class Drafts extends Map {
  static mayLeave = false;

  constructor(name) {
    super(JSON.parse(sessionStorage.getItem(name) ?? "[]"));
    addEventListener("pagehide", () => sessionStorage.setItem(name, JSON.stringify([...this])));
    addEventListener("beforeunload", (event) => {
      if (this.size && !Drafts.mayLeave) event.preventDefault();
    });
  }
}

function reloadPage() {
  Drafts.mayLeave = true;
  location.reload();
}

// Without the focus, the rest of a sentence that someone is typing would act as shortcuts.
function keepingFocus(redraw) {
  const { id, selectionStart, selectionEnd } = document.activeElement;
  redraw();
  const field = id && $(id);
  if (!field || field === document.activeElement) return;
  field.focus({ preventScroll: true });
  if (selectionStart != null) field.setSelectionRange(selectionStart, selectionEnd);
}

const shownHtml = new Map();

// Replaces the content of the elements with these ids by theirs in `html`, where that has changed.
function adopt(html, ...ids) {
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const id of ids) {
    const fresh = page.getElementById(id);
    if (shownHtml.get(id) === fresh.innerHTML) continue;
    shownHtml.set(id, fresh.innerHTML);
    keepingFocus(() => $(id).replaceChildren(...fresh.childNodes));
  }
  showLocalTimes();
}
