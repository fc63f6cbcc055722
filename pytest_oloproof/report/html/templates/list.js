// The list beside the open item. On a phone they are two screens, and `.reading` shows the item.
const PAGE = 200;

// A long list that draws one page of itself at a time, and keeps one item chosen.
function chooser({ heading = () => null, label, before = () => null, onChoose, none }) {
  const list = { items: [], chosen: null, start: 0 };
  const desk = $("list").closest(".desk"), position = el("small");

  function select(item) {
    const at = list.items.indexOf(item);
    list.chosen = item;
    list.start = Math.max(0, Math.floor(at / PAGE)) * PAGE;
    position.textContent = at < 0 ? "" : `${count(at + 1)} of ${count(list.items.length)}`;
    list.draw();
    onChoose(item);
    $("detail").scrollTop = 0;
  }

  function backToList() {
    desk.classList.remove("reading");
    $("list").querySelector("[aria-current]")?.focus();
  }

  const pageButton = (step, text) => el("button.more", text, { onclick: () => select(list.items[list.start + step * PAGE]) });
  const itemView = (item) => el("div.item", before(item), el("button", label(item), {
    ariaCurrent: item === list.chosen ? "true" : null, tabIndex: item === list.chosen ? 0 : -1, onclick: () => list.choose(item),
  }));

  list.draw = () => {
    const hadFocus = $("list").contains(document.activeElement), top = $("list").scrollTop;
    const page = list.items.slice(list.start, list.start + PAGE), rest = list.items.length - list.start - PAGE;
    fill($("list"),
      list.start > 0 && pageButton(-1, `${count(list.start)} earlier`),
      page.map((item, at) => [(at ? heading(page[at - 1]) : null) !== heading(item) && el("h3", heading(item) ?? "No group"), itemView(item)]),
      rest > 0 && pageButton(1, `${count(rest)} more`),
      !page.length && el("p.empty", none));
    $("list").scrollTop = top;
    const current = $("list").querySelector("[aria-current]");
    current?.scrollIntoView({ block: "nearest" });
    if (hadFocus) current?.focus();
  };
  list.choose = (item) => {
    desk.classList.add("reading");
    select(item);
    scrollTo(0, 0);
  };
  // Opens `wanted` if it is among the items. Otherwise the chosen item stays, or the first follows it.
  list.show = (items, wanted) => {
    list.items = items;
    if (items.includes(wanted)) return list.choose(wanted);
    desk.classList.remove("reading");
    select(items.includes(list.chosen) ? list.chosen : items[0]);
  };
  list.move = (step) => {
    const next = list.items[list.items.indexOf(list.chosen) + step];
    if (next) list.choose(next);
  };

  $("detail").before(el("div.pager",
    el("button", "‹ Back", { onclick: backToList }), position,
    el("button", "Previous", { onclick: () => list.move(-1) }), el("button", "Next", { onclick: () => list.move(1) })));
  $("list").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    list.move(step);
  };
  $("search").onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    $("list").querySelector("[aria-current]")?.focus();
  };
  onKeys({ j: () => list.move(1), k: () => list.move(-1), "/": () => $("search").focus() }, () => !desk.hidden);
  return list;
}

// The items whose texts hold every word in the search box.
function searched(items, textsOf) {
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (text) => terms.every((term) => text.includes(term));
  return terms.length ? items.filter((item) => fits(textsOf(item).flat(3).join(" ").toLowerCase())) : items;
}
