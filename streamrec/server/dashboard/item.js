// The panel Item: an item's record, and its neighbours as a product page would list them.

import { choose, chosen } from "./address.js";
import { get } from "./api.js";
import { $, el, hint, measure, onSubmit, remark, term } from "./dom.js";
import { count } from "./format.js";
import { Picker } from "./picker.js";
import { attributes, itemLink } from "./rows.js";
import { View } from "./view.js";
import { parameters, Widget } from "./widget.js";

const form = $("#item-panel form");
const picker = new Picker($("#item"), () => form.requestSubmit());
const widget = new Widget("neighbors", "Neighbours by", { usual: () => "recommend", forUsers: false });
const [recordView, listView] = [$("#record"), $("#neighbors .list")].map((target) => new View(target));

function renderRecord({ record }) {
  const { title, categories = [], attributes: more } = record ?? {};
  const facts = [["id", chosen("item")], ["categories", categories.join(", ")], ...Object.entries(more ?? {})];
  const rows = facts.map(([name, value]) => value !== "" && term(name, String(value)));
  const head = el("h3", { dir: "auto" }, title || chosen("item"));
  return [head, el("dl", {}, rows), !record && hint("The catalog has no record of this item.")];
}

function renderNeighbors(answer) {
  if (!answer.neighbors.length) return remark(answer) || hint("This list is empty.");
  const best = Math.max(...answer.neighbors.map(({ similarity }) => similarity));
  const row = ({ id, title, similarity, support, fields }) =>
    el(
      "li",
      { dataset: { key: id } },
      el("div", {}, itemLink(id, title), measure(similarity, best)),
      attributes(fields),
      support > 0 && el("p.faint", {}, `${count(support, "user")} in common`),
    );
  return [remark(answer), el("ol", {}, answer.neighbors.map(row))];
}

export function open() {
  picker.set(chosen("item"));
  widget.open();
  return refresh();
}

export async function refresh() {
  const id = chosen("item");
  widget.refresh();
  $("#neighbors").hidden = !id;
  if (!id) return recordView.showHint("Find an item by its title or id, or click one in a list.");
  const similar = async ({ id, ...question }) => get("similar", { ...parameters(question), id });
  await Promise.all([
    recordView.show({ id }, (question) => get("record", question), renderRecord),
    listView.show({ id, ...widget.question() }, similar, renderNeighbors),
  ]);
}

onSubmit(form, async () => {
  const item = await picker.resolve();
  if (item) choose({ item: item.id });
});
