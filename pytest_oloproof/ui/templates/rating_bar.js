// The buttons and the note with which a person rates, in the case list and in a blind sample.

// A rating that comes sooner after a case appeared is a double click or a bouncing key.
const LEAST_READING_MS = 350;

const placeToRate = ({ suite, system, id, replicate }, criterion) => ({ suite, system, case: id, replicate, criterion });

class RatingBar {
  isLocked = false;
  #notes;

  constructor(name, isActive = () => true) {
    this.#notes = new Drafts(name);
    const press = (key) => (event) => event.repeat || $(`key-${key}`)?.click();
    const shortcuts = Object.fromEntries([..."gbuaA"].map((key) => [key, press(key)]));
    onKeys({ ...shortcuts, n: () => $("note")?.focus(), s: () => $("score")?.focus() }, isActive);
  }

  // Runs one write. No other starts until its result has been on the screen long enough to read.
  async submit(work) {
    if (this.isLocked) return;
    this.#lock(true);
    try {
      await work();
    } finally {
      setTimeout(() => this.#lock(false), LEAST_READING_MS);
    }
  }

  #lock(isLocked) {
    this.isLocked = isLocked;
    for (const button of document.querySelectorAll(".rating button")) button.ariaDisabled = String(isLocked);
  }

  // Without an `action` the button is disabled, but keeps its place, so that the others never move.
  button(label, key, action, tone = "plain") {
    return el(`button.${tone}`, label, el("kbd", key, { ariaHidden: "true" }), {
      id: `key-${key}`,
      ariaKeyShortcuts: key,
      ariaDisabled: String(this.isLocked),
      disabled: !action,
      onclick: (event) => event.detail <= 1 && this.submit(action),
    });
  }

  // `onEnter` saves the note, where there is a rating to save it with.
  noteField(place, saved = "", onEnter = null) {
    const name = JSON.stringify(place);
    return el("input", {
      id: "note",
      ariaLabel: "Note",
      placeholder: "Note   n",
      value: this.#notes.get(name) ?? saved,
      oninput: ({ target }) => (target.value === saved ? this.#notes.delete(name) : this.#notes.set(name, target.value)),
      onkeydown: ({ key, target, isComposing }) => {
        if (key !== "Enter" || isComposing) return;
        target.blur();
        if (this.#notes.has(name)) onEnter?.();
      },
    });
  }

  // Gives `send` the unsaved note, if any. The draft is dropped only if it was not typed on meanwhile.
  async withNote(place, send) {
    const name = JSON.stringify(place);
    const note = this.#notes.get(name);
    const answer = await send(note);
    if (this.#notes.get(name) === note) this.#notes.delete(name);
    return answer;
  }
}

function watchRatings(onStale) {
  watchVersion("run_version", { run: data.run }, onStale);
}

// The page's own write does not make it stale, unless another came before it.
function followVersion({ before, after }) {
  if (before === data.version) data.version = after;
}

function offerReload() {
  if (noticeRow.matches(".bad:not([hidden])")) return; // a refusal says more, and must not vanish unread
  notify("WARN", "The ratings have changed in another tab or program. ", el("button", "Reload", { onclick: reloadPage }));
}
