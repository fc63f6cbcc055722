// One case and what came of it: values, transcripts, result tables and judgments.

// A value is text, or a list of [field, text]. Short texts that differ from `other` are
// marked; a whole paragraph in yellow would point at nothing.
function valueView(value, absent, other) {
  if (value == null) return el("p.value.none", absent);
  const differs = (mine, theirs) => typeof theirs === "string" && theirs !== mine && Math.max(mine.length, theirs.length) <= 80;
  const text = (mine, theirs) => el("pre", differs(mine, theirs) ? el("mark", mine) : mine);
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

const ROLE_NAMES = { system: "System", user: "User", assistant: "Assistant", tool: "Tool", call: "Tool call", embedding: "Embedding" };
const FOLDED_LENGTH = 240;

function indentedJson(text) {
  // Parsing would round a long number, such as an id, so such a text stays as it is.
  if (!/^[[{]/.test(text) || /\d{16}/.test(text)) return text;
  try {
    return JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text;
  }
}

// A long text shows as its first line, until it is opened.
function foldedView(text, label) {
  const lead = label && el("small", label);
  if (text.length <= FOLDED_LENGTH) return el("pre.part", lead, text);
  return el("details.part", el("summary", lead, el("span", text.slice(0, FOLDED_LENGTH))), el("pre.value", indentedJson(text)));
}

function stepView({ role, text, tool, result, error, measures, wrong }) {
  const known = Object.hasOwn(ROLE_NAMES, role), isSpeech = !["call", "tool", "system"].includes(role);
  return el(`li.step${known ? `.by-${role}` : ""}${wrong ? ".is-wrong" : ""}`,
    el("span.role", known ? ROLE_NAMES[role] : role),
    el("div.said",
      tool != null && el("b.tool", tool),
      text ? (isSpeech ? el("p", text) : wrong ? el("pre.part", text) : foldedView(text)) : null,
      result != null && foldedView(result, "returned"),
      error != null && el("pre.part.error", error),
      measures && el("small", measures),
      wrong && el("p.why", tag("missed", "First wrong step"), " ", prose(wrong))));
}

function transcriptView({ steps, lacksPrompts }) {
  const list = el("ol.steps", steps.map(stepView));
  const calls = steps.filter((step) => step.role === "call").length, wrong = list.querySelector(".is-wrong");
  return el("div.transcript",
    calls > 0 && el("p.aside", plural(calls, "tool call"),
      wrong && el("button.link", "Go to the first wrong step", { onclick: () => wrong.scrollIntoView({ block: "center" }) })),
    list,
    lacksPrompts && el("p.aside", prose("Only the model's replies are here. Prompts and tool results go into a file only under `--oloproof-traces`, and expire from the store.")));
}

// What a system answered: an error, or a value, a transcript or both.
function answerView(answer, comparedWith) {
  if (answer.error != null) return el("pre.value.error", answer.error);
  return [
    (answer.output != null || !answer.transcript) && valueView(answer.output, answer.outcome === "not run" ? "This case did not run" : "None", comparedWith),
    answer.transcript && transcriptView(answer.transcript),
  ];
}

// `marked` highlights what differs from the ground truth. `beside` are other answers to the same
// case, as [heading, view]. `judged` comes after the output, or before it if that is a transcript.
function caseView(row, marked, { heading = row.error != null ? "Error" : "Output", beside = [], judged = null } = {}) {
  const inputs = Array.isArray(row.input) ? row.input.map(([, text]) => text) : [row.input ?? row.title];
  const titleSaysAll = inputs.length === 1 && inputs[0] === row.title;
  const answers = [titled(heading, answerView(row, marked && row.expected)), ...beside.map((each) => titled(...each))];
  const truth = titled("Ground truth", valueView(row.expected, "None given", marked && row.output));
  const shown = row.transcript
    ? [judged, row.expected != null && truth, el("div.answers", answers)]
    : beside.length ? [el("div.answers", answers), truth, judged] : [el("div.answers", answers, truth), judged];
  return [
    el(titleSaysAll ? "h2" : "h2.brief", row.title),
    !titleSaysAll && titled("Input", valueView(row.input, "None")),
    row.history && titled("The conversation so far", transcriptView(row.history)),
    shown.flat(),
    row.trace && titled("Model requests", transcriptView(row.trace)),
  ].flat();
}

function judgmentView({ name, word, why, tables, details, rating }) {
  return el("section.judgment",
    el("p", el("b", name), "  ", rating ? el("small", `the evaluator: ${WORDS[word] ?? word}`) : tag(word), why && prose(`\n${why}`)),
    rating && el("p", tag(rating.word, `rated ${rating.word}`), "  ", el("small", `by ${rating.by}, ${localTime(rating.at)}`), rating.note && `\n${rating.note}`),
    details && valueView(details),
    tables && el("div.pair", tableView("Output", tables.output), tableView("Ground truth", tables.expected)));
}
