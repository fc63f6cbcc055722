// Users' text enters the page only through `el`, which makes text nodes of it.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const localTime = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const WORDS = { pending: "to review" };
const PAGE = 200;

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

// A value is text, or a list of [field, text]. Fields that differ from `other` are marked.
function valueView(value, absent, other) {
  if (value == null) return el("p.value.none", absent);
  const text = (mine, theirs) => el("pre", typeof theirs === "string" && theirs !== mine ? el("mark", mine) : mine);
  if (typeof value === "string") return el("div.value", text(value, other));
  const theirs = new Map(Array.isArray(other) ? other : []);
  return el("dl.value", value.map(([key, part]) => [el("dt", key), el("dd", text(part, theirs.get(key)))]));
}

function tableView(title, table) {
  if (!table) return el("div");
  if (table.error) return titled(title, el("pre.value", table.error));
  const marks = new Set(table.marks.map(String));
  const cell = (value, r, c) => el(
    `td${typeof value === "number" ? ".number" : ""}${value === null ? ".none" : ""}${marks.has(`${r},${c}`) ? ".differs" : ""}`,
    String(typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(15)) : value ?? "NULL"));
  const head = (name, c) => el(typeof table.rows[0]?.[c] === "number" ? "th.number" : "th", String(name));
  const some = table.rows.length < table.total ? `, ${count(table.rows.length)} shown` : "";
  return titled(`${title}: ${plural(table.total, "row")}${some}`, el("div.card.scrolls", el("table",
    el("thead", el("tr", table.columns.map(head))),
    el("tbody", table.rows.map((row, r) => el("tr", row.map((value, c) => cell(value, r, c))))))));
}

function titleOf(input) {
  if (!Array.isArray(input)) return input ?? "";
  return input.map(([, text]) => text).reduce((best, text) => (text.length > best.length ? text : best));
}

function caseView(row, marked) {
  const title = titleOf(row.input);
  const saysAll = title.length <= 200 && !(Array.isArray(row.input) && row.input.length > 1);
  return [
    el("h2", (title.length > 200 ? `${title.slice(0, 200)}…` : title) || row.id),
    !saysAll && titled("Input", valueView(row.input, "None")),
    el("div.pair",
      row.error != null ? titled("Error", valueView(row.error)) : titled("Output", valueView(row.output, "None", marked && row.expected)),
      titled("Ground truth", valueView(row.expected, "None given", marked && row.output))),
  ];
}

function judgmentView({ name, word, why, tables, details, rating }) {
  return el("section.judgment",
    el("p", el("b", name), "  ", rating ? el("small", `the evaluator: ${WORDS[word] ?? word}`) : tag(word), why && prose(`\n${why}`)),
    rating && el("p", tag(rating.word, `rated ${rating.word}`), "  ", el("small", `by ${rating.by}, ${localTime(rating.at)}`), rating.note && `\n${rating.note}`),
    details && valueView(details),
    tables && el("div.pair", tableView("Output", tables.output), tableView("Ground truth", tables.expected)));
}

// A long list that draws one page of itself at a time, and keeps one item chosen.
function chooser({ heading = () => null, label, before = () => null, onChoose, none }) {
  const list = { items: [], chosen: null, start: 0 };
  const turn = (step, text) => el("button.more", text, { onclick: () => list.choose(list.items[list.start + step * PAGE]) });
  list.draw = () => {
    const hadFocus = $("list").contains(document.activeElement), top = $("list").scrollTop;
    const page = list.items.slice(list.start, list.start + PAGE), rest = list.items.length - list.start - PAGE;
    fill($("list"),
      list.start > 0 && turn(-1, `${count(list.start)} earlier`),
      page.map((item, at) => [
        (at ? heading(page[at - 1]) : null) !== heading(item) && el("h3", heading(item) ?? "No group"),
        el("div.item", before(item), el("button", label(item), {
          ariaCurrent: item === list.chosen ? "true" : null, tabIndex: item === list.chosen ? 0 : -1, onclick: () => list.choose(item),
        }))]),
      rest > 0 && turn(1, `${count(rest)} more`),
      !page.length && el("p.empty", none));
    $("list").scrollTop = top;
    const current = $("list").querySelector("[aria-current]");
    current?.scrollIntoView({ block: "nearest" });
    if (hadFocus) current?.focus();
  };
  list.choose = (item) => {
    list.chosen = item;
    list.start = Math.max(0, Math.floor(list.items.indexOf(item) / PAGE)) * PAGE;
    list.draw();
    onChoose(item);
    $("detail").scrollTop = 0;
  };
  list.show = (items, wanted = list.chosen) => {
    list.items = items;
    list.choose(items.includes(wanted) ? wanted : items[0]);
  };
  list.move = (step) => {
    const next = list.items[list.items.indexOf(list.chosen) + step];
    if (next) list.choose(next);
  };
  $("list").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) event.preventDefault(), list.move(step);
  };
  $("search").onkeydown = (event) => {
    if (event.key === "Enter") event.preventDefault(), $("list").querySelector("[aria-current]")?.focus();
  };
  onKeys({ j: () => list.move(1), k: () => list.move(-1), "/": () => $("search").focus() }, () => $("list").offsetParent);
  return list;
}

function searched(items, textOf) {
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (text) => terms.every((term) => text.includes(term));
  return terms.length ? items.filter((item) => fits(textOf(item).flat(3).join(" ").toLowerCase())) : items;
}

// The UI adds to this through `extras`.
function runView(extras = {}) {
  const rows = data.rows, several = rows.some((row) => row.suite !== rows[0].suite);
  const replicated = rows.some((row) => row.replicate);
  const isRated = (row) => row.judgments.some((judgment) => judgment.rating);
  const fits = (row, word) => word === "all" || row.outcome === word || row.change === word || (word === "rated" && isRated(row));
  let filter = "all";

  const list = chooser({
    none: rows.length ? "No case matches." : "This run has no cases.",
    heading: (row) => [several && row.suite, row.system, row.group].filter(Boolean).join(" / ") || null,
    before: extras.before,
    label: (row) => [
      el(`i.dot.${row.outcome}`, { role: "img", ariaLabel: WORDS[row.outcome] ?? row.outcome }),
      el("span.text", titleOf(row.input).slice(0, 200) || row.id),
      replicated && el("small", `#${row.replicate}`), row.change && tag(row.change), isRated(row) && el("small", "rated")],
    onChoose: drawCase,
  });

  function drawCase(row) {
    if (!row) return fill($("detail"));
    const marked = row.outcome === "missed" && !row.judgments.some((judgment) => judgment.tables);
    const facts = [row.id, replicated && `replicate ${row.replicate}`, row.ms != null && `${row.ms.toFixed(1)} ms`, row.origin];
    fill($("detail"),
      el("p.facts", tag(row.outcome), row.change && tag(row.change), facts.map((fact) => fact && el("span", fact))),
      caseView(row, marked),
      row.judgments.map(judgmentView),
      row.metadata && titled("Metadata", valueView(row.metadata)),
      row.cut && el("p.aside", "Shortened to keep this page quick. To see all of it: ", el("code", `pytest-oloproof inspect ${data.run} --case ID`)),
      extras.after?.(row));
  }

  function drawFilters() {
    const hadFocus = $("filters").contains(document.activeElement);
    fill($("filters"), ["all", "pending", "missed", "errored", "passed", "not run", "broken", "fixed", "rated"].map((word) => {
      const number = rows.filter((row) => fits(row, word)).length, label = WORDS[word] ?? word;
      return (number > 0 || word === filter) && el("button", label[0].toUpperCase(), label.slice(1), " ", el("small", count(number)), {
        ariaPressed: String(word === filter), onclick: () => { filter = word; narrow(); },
      });
    }));
    if (hadFocus) $("filters").querySelector("[aria-pressed=true]").focus();
  }

  function narrow(wanted) {
    const textOf = (row) => [row.id, row.group, row.input, row.expected, row.output, row.error, row.metadata, row.judgments.map((each) => [each.why, each.rating?.note])];
    drawFilters();
    list.show(searched(rows.filter((row) => fits(row, filter)), textOf), wanted);
  }

  function route() {
    const [tab, query] = location.hash.split("?"), asked = new URLSearchParams(query), onCases = tab === "#cases";
    $("overview").hidden = onCases;
    $("cases").hidden = !onCases;
    for (const link of $("tabs").children) link.ariaCurrent = (link.hash === "#cases") === onCases ? "page" : null;
    if (query) [filter, $("search").value] = [asked.get("show") ?? "all", asked.get("find") ?? ""];
    if (onCases) narrow(rows.find((row) => row.id === asked.get("case")));
    scrollTo(0, 0);
  }

  $("search").oninput = () => narrow();
  addEventListener("hashchange", route);
  return { list, route, drawCase, drawFilters };
}

showLocalTimes();
if (document.body.dataset.view === "run") runView().route();
