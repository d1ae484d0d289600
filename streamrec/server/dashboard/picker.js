// A field that finds an item by its title or its id, and lists the matches as one types.

import { get } from "./api.js";
import { el } from "./dom.js";

const MATCHES = 8;
const TYPING_MS = 150;
const EXACT = 1;
const NO_RATINGS = 409;

/** An id's title, and whether the catalog or any event has that id. */
async function lookUp(id) {
  const { record } = await get("record", { id });
  if (record) return { id, title: record.title, isKnown: true };
  // A ranking names the source `unknown` for such a candidate. A blank filter lifts the pipeline's.
  const { items } = await get("trending", { candidates: id, filter: " " }).catch((error) => {
    if (error.status !== NO_RATINGS) throw error;
    return { items: [] };
  });
  return { id, isKnown: items.some(({ item, source }) => item === id && source !== "unknown") };
}

/** What a text may mean. The last is always the id that it spells, unless that is known. */
async function matches(text) {
  const [spelled, { items }] = await Promise.all([lookUp(text), get("search", { text, n: MATCHES })]);
  const titled = items
    .filter(({ item }) => item !== text)
    .map(({ item, title, score }) => ({ id: item, title, isKnown: true, isExact: score === EXACT }));
  return spelled.isKnown ? [{ ...spelled, isExact: true }, ...titled] : [...titled, spelled];
}

export class Picker {
  #turn = 0;
  #timer;
  #picked = null;
  #matches = [];
  #active = 0;

  /** `onPick` runs when an item is taken from the list. */
  constructor(input, onPick) {
    Object.assign(this, { input, onPick });
    this.list = el("ul.matches", { id: `${input.id}-matches`, role: "listbox", ariaLabel: "Matches", tabIndex: -1 });
    Object.assign(input, { role: "combobox", ariaAutoComplete: "list", autocomplete: "off" });
    input.setAttribute("aria-controls", this.list.id);
    input.after(this.list);
    this.list.onmousedown = (event) => event.preventDefault(); // the field keeps the focus
    input.oninput = () => this.#onInput();
    input.onkeydown = (event) => this.#onKey(event);
    input.onblur = () => this.#close();
    this.#close();
  }

  /** Shows the item with this id, or none. */
  async set(id) {
    if (id && id === this.#picked?.id) return;
    const picked = id ? { id } : null;
    this.#take(picked);
    const found = id && (await lookUp(id).catch(() => picked));
    if (found && this.#picked === picked) this.#take(found);
  }

  /** The item that the field means, or null if it is empty. Undefined while one must be picked. */
  async resolve() {
    const text = this.input.value.trim();
    if (this.#picked || !text) return this.#picked;
    this.#close();
    const found = await matches(text).catch((error) => this.#refuse(error));
    if (!found || text !== this.input.value.trim()) return undefined;
    const certain = found.length === 1 ? found : found.filter(({ isExact }) => isExact);
    if (certain.length === 1) return this.#take(certain[0]);
    this.input.focus();
    this.#offer(found);
    return undefined;
  }

  #refuse({ message }) {
    this.list.replaceChildren(el("li.error", { role: "alert" }, message));
    this.list.hidden = false;
  }

  #take(item) {
    this.#close();
    this.input.value = item ? item.title || item.id : "";
    return (this.#picked = item);
  }

  #pick(item) {
    this.#take(item);
    this.onPick();
  }

  #onInput() {
    this.#close();
    this.#picked = null;
    const [turn, text] = [this.#turn, this.input.value.trim()];
    const search = async () => {
      const found = await matches(text).catch(() => []);
      if (turn === this.#turn) this.#offer(found, -1);
    };
    if (text) this.#timer = setTimeout(search, TYPING_MS);
  }

  #onKey(event) {
    const [step, total] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], this.#matches.length];
    if (event.key === "Escape") this.#close();
    else if (step && total) this.#offer(this.#matches, Math.min(Math.max(this.#active + step, 0), total - 1));
    else if (event.key === "Enter" && this.#matches[this.#active]) this.#pick(this.#matches[this.#active]);
    else return;
    event.preventDefault();
  }

  #close() {
    this.#turn++;
    clearTimeout(this.#timer);
    this.#offer([]);
  }

  #offer(found, active = 0) {
    [this.#matches, this.#active] = [found, active];
    const options = found.map((item, at) =>
      el(
        "li",
        { role: "option", ariaSelected: at === active, onclick: () => this.#pick(item) },
        el("span", { dir: "auto" }, item.title || item.id),
        el("span.faint", {}, item.isKnown ? item.title && item.id : "as a new id"),
      ),
    );
    this.list.replaceChildren(...options);
    this.list.hidden = !found.length;
    this.input.ariaExpanded = found.length > 0;
    this.input.ariaActiveDescendantElement = options[active] ?? null;
  }
}
