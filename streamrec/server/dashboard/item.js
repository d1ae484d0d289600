// An item's neighbours.

import { get } from "./api.js";
import { $, bar, el, hint, number, onSubmit, remark, table, view } from "./dom.js";

const form = $("#item-panel form");
const show = view($("#neighbors"));
let chosen = "";

/** An item's name, which opens its neighbours. */
export function itemLink(id, title) {
  const onclick = () => {
    showItem(id);
    $("#item-panel").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  return el("button.link", { onclick, title: id, dir: "auto" }, title || id);
}

export function suggestItem(id) {
  if (!chosen && !form.elements.id.value) showItem(id);
}

function showItem(id) {
  form.elements.id.value = chosen = id;
  refreshItem();
}

export async function refreshItem() {
  if (chosen) await show(() => get("similar", { id: chosen, n: 8 }), render);
}

function render(answer) {
  const { id, title, neighbors } = answer;
  if (!neighbors.length) return remark(answer) || hint("This item has no neighbours yet.");
  const best = neighbors[0].similarity;
  const rows = neighbors.map((neighbor) => [
    itemLink(neighbor.id, neighbor.title),
    el("span.measure", {}, bar(neighbor.similarity / best), number(neighbor.similarity)),
    neighbor.support,
  ]);
  return [remark(answer), table([`Nearest to ${title || id}`, "Similarity", "Co-raters"], rows)];
}

onSubmit(form, () => showItem(form.elements.id.value));
$("#neighbors").append(hint("Choose an item, or click one in a list."));
