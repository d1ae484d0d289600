// The panel Preview: a user's history beside the lists of two widgets.

import { assume, choose, chosen } from "./address.js";
import { get } from "./api.js";
import { $, onSubmit, suggest } from "./dom.js";
import { isEditing, showEditing, whenChanged } from "./editing.js";
import { refreshHistory } from "./history.js";
import { Picker } from "./picker.js";
import { Recommendations } from "./recommendations.js";
import { worker } from "./worker.js";

const CATEGORIES = 1000;

const another = () => Object.keys(worker.pipelines).find((name) => !/^(recommend|predict)$/.test(name)) ?? "predict";

const form = $("#subject");
const basket = new Picker($("#basket"), () => form.requestSubmit());
const lists = [
  new Recommendations("first", "Recommended by", () => "recommend"),
  new Recommendations("second", "Compared with", another),
];
let isPointedAt = false;

function markShared() {
  const [left, right] = lists.map(({ rows }) => rows);
  const isIn = (rows, row) => rows.some(({ dataset }) => dataset.key === row.dataset.key);
  for (const row of [...left, ...right]) row.classList.toggle("shared", isIn(left, row) && isIn(right, row));
  const shared = left.filter((row) => isIn(right, row)).length;
  $("#overlap").textContent = shared ? `${shared} in both lists, with a filled rank` : "";
}

/** With a position of the log, the lists wait for it. */
async function refreshLists(after) {
  const freshness = after && { after, wait: 5 };
  await Promise.all([refreshHistory(freshness), ...lists.map((list) => list.refresh(freshness))]);
  markShared();
}

export function open() {
  assume("user", worker.users[0]);
  suggest($("#users"), worker.users);
  $("#user").value = chosen("user");
  $("#category").value = chosen("category");
  basket.set(chosen("basket"));
  for (const { widget } of lists) widget.open();
  showEditing();
  return refreshLists();
}

export async function refresh() {
  // A list that changed under the pointer would turn a click into a rating of another item.
  if (!(isPointedAt && isEditing())) await refreshLists();
}

whenChanged(refreshLists);
for (const list of document.querySelectorAll("#preview-panel .list")) {
  // Unlike :hover, this ends when a finger lifts.
  list.onpointerenter = () => (isPointedAt = true);
  list.onpointerleave = () => (isPointedAt = false);
}
onSubmit(form, async () => {
  const item = await basket.resolve();
  if (item === undefined) return;
  choose({ user: $("#user").value, basket: item && item.id, category: $("#category").value || null, page: null });
});
$("#category").onfocus = async () => {
  const { categories } = await get("categories").catch(() => ({ categories: {} }));
  const largest = Object.keys(categories).sort((a, b) => categories[b] - categories[a]);
  suggest($("#categories"), largest.slice(0, CATEGORIES).sort());
};
