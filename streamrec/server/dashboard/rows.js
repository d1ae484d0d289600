// The parts that the lists' rows share.

import { choose } from "./address.js";
import { el } from "./dom.js";

/** An item's name, which opens its neighbours. */
export function itemLink(id, title) {
  const onclick = () => choose({ panel: "item", item: id });
  return el("button.plain.link", { onclick, title: `Item ${id}`, dir: "auto" }, title || id);
}

/** The attributes that a pipeline's `fields` names. */
export function attributes(fields) {
  const shown = Object.entries(fields ?? {}).filter(([name, value]) => name !== "title" && value !== null);
  return shown.length > 0 && el("p.faint", {}, shown.map(([name, value]) => `${name} ${value}`).join(" · "));
}
