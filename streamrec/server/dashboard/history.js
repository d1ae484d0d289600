// A user's ratings, likes and behaviour, a page at a time.

import { choose, chosen } from "./address.js";
import { get } from "./api.js";
import { $, el, hint } from "./dom.js";
import { isEditing, removeButton } from "./editing.js";
import { exact, number, when } from "./format.js";
import { itemLink } from "./rows.js";
import { View } from "./view.js";

const PAGE = 15;

const view = new View($("#history"));
const [newer, older, oldest] = $("#pages").querySelectorAll("button");
let shown = { page: 1, pages: 1 };

function kind({ type, rating, count }) {
  if (type === "rate") return `${exact(rating)} ★`;
  return count > 1 ? `${type} ×${number(count)}` : type;
}

async function ask({ user, wanted }, freshness) {
  const { ratings, total } = await get("history", { user, n: wanted * PAGE, ...freshness });
  const pages = Math.max(Math.ceil(total / PAGE), 1);
  const page = Math.min(wanted, pages);
  return { user, rows: ratings.slice((page - 1) * PAGE), total, page, pages, canRemove: isEditing() };
}

function showPages(page, pages, range) {
  shown = { page, pages };
  $("#pages").hidden = pages === 1;
  $("#history-size").textContent = range;
  // A button that is `disabled` would lose the focus.
  newer.ariaDisabled = page === 1;
  older.ariaDisabled = oldest.ariaDisabled = page === pages;
}

function render({ user, rows, total, page, pages, canRemove }) {
  const first = (page - 1) * PAGE;
  const range = pages > 1 ? `${number(first + 1)}–${number(first + rows.length)} of ` : "";
  showPages(page, pages, range + number(total));
  if (!total) return hint(`User ${user} has no ratings or behaviour. Ids must match exactly.`);
  const row = (rated) =>
    el(
      "li",
      { dataset: { key: rated.item } },
      el("span.tag", {}, kind(rated)),
      itemLink(rated.item, rated.title),
      el("time.faint", {}, when(rated.timestamp)),
      canRemove && removeButton(user, { id: rated.item, title: rated.title }),
    );
  return el("ul", {}, rows.map(row));
}

export function refreshHistory(freshness) {
  const [user, wanted] = [chosen("user"), Math.max(parseInt(chosen("page")) || 1, 1)];
  if (user) return view.show({ user, wanted }, (question) => ask(question, freshness), render);
  showPages(1, 1, "");
  const lists = chosen("basket") ? "what a guest who likes the item gets" : "what is trending";
  return view.showHint(`With no user, the lists show ${lists}.`);
}

newer.onclick = () => shown.page > 1 && choose({ page: shown.page - 1 });
older.onclick = () => shown.page < shown.pages && choose({ page: shown.page + 1 });
oldest.onclick = () => choose({ page: shown.pages });
