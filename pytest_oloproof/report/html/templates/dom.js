// What every page shares. The scripts of a folder form one module, in the order of their names.
// Users' text enters the page only through `el`, which makes text nodes of it.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const localTime = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const WORDS = { pending: "to review", failures: "did not pass" };

// Makes an element from "tag.class". A child is a node, a text, or an object of properties to set.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  for (const child of children.flat(2)) {
    if (child instanceof Node || typeof child === "string") node.append(child);
    else if (child) Object.assign(node, child);
  }
  return node;
}

const fill = (node, ...children) => node.replaceChildren(...el("div", ...children).childNodes);
const tag = (word, label = WORDS[word] ?? word) => el(`span.tag.${word}`, label);
const prose = (text) => text.split(/`([^`\n]+)`/).map((piece, at) => (at % 2 ? el("code", piece) : piece));
const titled = (title, ...children) => el("div", el("h3", title), ...children);

function showLocalTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = localTime(time.dateTime);
}

// Keys act only where nobody is typing.
function onKeys(actions, active = () => true) {
  addEventListener("keydown", (event) => {
    const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (typing && event.key === "Escape") event.target.blur();
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !active()) return;
    if (!Object.hasOwn(actions, event.key) || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
