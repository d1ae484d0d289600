// A user's history beside what two pipelines recommend, and rating as that user.

import { get, send } from "./api.js";
import { $, bar, el, hint, number, offer, onSubmit, remark, view, when } from "./dom.js";
import { itemLink, suggestItem } from "./item.js";

const LISTED = 8;
const HISTORY = 200;

const form = $("#user-panel form");
const rateForm = $("#rate");
const showHistory = view($("#history"));
const opened = new Set();
let chosen = { user: "", category: "" };
let compared = "";
let after = null;
let readOnly = false;
let ratings = [];

export function startUsers({ pipelines, users }, isReadOnly) {
  readOnly = isReadOnly;
  const names = Object.keys(pipelines);
  offer($("#users"), users);
  offer($("#first-pipeline"), names);
  offer($("#pipelines"), readOnly ? names : [...names, "model=trending", "model=popular", "by=user"]);
  const other = names.find((name) => name !== "recommend" && name !== "predict");
  $("#second-pipeline").value = compared ||= other ?? (readOnly ? "predict" : "model=trending");
  const linked = new URLSearchParams(location.hash.slice(1)).get("user");
  form.elements.user.value ||= linked || users[0] || "";
  choose();
}

/** Stars where the scale is a few whole numbers; otherwise five steps across it. */
export function setScale(scale) {
  const [low, high] = scale && scale[0] < scale[1] ? scale : [1, 5];
  const isStars = low >= 0 && low <= 1 && high === 5;
  const step = (at) => Math.min(Number((low + (at * (high - low)) / 4).toPrecision(6)), high);
  ratings = [0, 1, 2, 3, 4].map((at) => (isStars ? at + 1 : step(at)));
}

function choose() {
  chosen = { user: form.elements.user.value, category: form.elements.category.value };
  history.replaceState(null, "", `#${new URLSearchParams({ user: chosen.user })}`);
  rateForm.hidden = readOnly || !chosen.user;
  $("#outcome").textContent = "";
  refreshUser();
}

/** A pipeline's name, or choices such as "by=user similarity=pearson", as parameters. */
function choices(text) {
  if (!text.includes("=")) return { pipeline: text.trim() };
  const given = {};
  for (const part of text.trim().split(/\s+/)) {
    const [name, ...value] = part.includes("=") ? part.split("=") : ["pipeline", part];
    given[name] = [...(given[name] ?? []), value.join("=")];
  }
  return given;
}

class List {
  constructor(target) {
    this.target = target;
    this.show = view(target);
    this.items = [];
  }

  async refresh(chosenParts) {
    const { user, category } = chosen;
    const parameters = { ...chosenParts, user, categories: category, n: LISTED, explain: true };
    const question = JSON.stringify(parameters);
    const ask = async () => {
      const answer = await get(user ? "recommend" : "trending", { ...parameters, after, wait: 5 });
      return { ...answer, question, ratings, readOnly };
    };
    await this.show(ask, (answer) => this.render(answer));
  }

  render(answer) {
    const before = answer.question === this.question ? this.items : null;
    this.question = answer.question;
    this.items = answer.items.map(({ item }) => item);
    if (this.items.length) suggestItem(this.items[0]);
    const best = Math.max(...answer.items.map(({ score }) => score));
    const rows = answer.items.map((found, place) => {
      const row = this.row(found, best, answer.user);
      const moved = before && movement(before.indexOf(found.item), place);
      if (moved) row.querySelector(".link").after(moved);
      return row;
    });
    return [remark(answer), rows.length ? el("ol", {}, rows) : hint("Nothing to recommend.")];
  }

  row({ item, title, score, because }, best, user) {
    const name = `${this.target.id} ${item}`;
    const parts = because.map(({ weight, text }) =>
      el("p", {}, el("span", {}, text), el("span.number", {}, number(weight))),
    );
    const more = because.length > 1 && el("span", {}, `+${because.length - 1}`);
    const summary = el("summary", {}, el("span", {}, because[0].text), more);
    const reasons = el("details", { open: opened.has(name) }, summary, el("div", {}, parts));
    reasons.ontoggle = () => (reasons.open ? opened.add(name) : opened.delete(name));
    const measure = el("span.measure", {}, number(score), bar(score / best));
    const row = el("li", {}, el("div", {}, itemLink(item, title), measure));
    row.append(el("div", {}, reasons, user && !readOnly && stars(user, item)));
    row.dataset.item = item;
    return row;
  }
}

function movement(from, to) {
  if (from === to) return null;
  if (from < 0) return el("span.moved.up", {}, "new");
  return from > to ? el("span.moved.up", {}, `▲${from - to}`) : el("span.moved", {}, `▼${to - from}`);
}

function stars(user, item) {
  const buttons = ratings.map((rating) => {
    const label = `Rate ${rating}`;
    const onclick = () => write({ user, item, rating }, `Rated ${rating}`);
    return el("button", { onclick, title: label, ariaLabel: label }, "★");
  });
  return el("span.stars", {}, buttons);
}

async function write(event, done) {
  const began = performance.now();
  try {
    after = (await send(event)).position;
    await refreshUser();
    after = null;
    const took = Math.round(performance.now() - began);
    $("#outcome").replaceChildren(el("span.good", {}, `${done}. The lists followed in ${took} ms.`));
  } catch (error) {
    $("#outcome").replaceChildren(el("span.error", {}, error.message));
  }
}

function renderHistory({ user, ratings: rated, total }) {
  $("#history-size").textContent = total > HISTORY ? `latest ${HISTORY} of ${number(total)}` : number(total);
  if (!total) return hint(user ? "This user has no ratings yet." : "With no user, the lists show what is trending.");
  const rows = rated.map(({ item, title, rating, strength, timestamp }) => {
    const unrated = strength === null ? "like" : `signal ${strength.toFixed(2)}`;
    const onclick = () => write({ type: "unrate", user, item }, "Removed");
    return el(
      "li",
      {},
      el("span.rating", {}, rating === null ? unrated : `${Number(rating.toPrecision(6))} ★`),
      itemLink(item, title),
      el("time.faint", {}, when(timestamp)),
      !readOnly && el("button.remove", { onclick, title: "Unrate", ariaLabel: "Unrate" }, "×"),
    );
  });
  return el("ul", {}, rows);
}

const first = new List($("#first"));
const second = new List($("#second"));

export async function refreshUser() {
  const { user } = chosen;
  const ask = async () => (user ? get("history", { user, n: HISTORY, after, wait: 5 }) : { total: 0 });
  await Promise.all([
    showHistory(ask, renderHistory),
    first.refresh({ pipeline: $("#first-pipeline").value }),
    second.refresh(choices(compared)),
  ]);
  const [left, right] = [first, second].map(({ target }) => [...target.querySelectorAll("li")]);
  const isIn = (rows, row) => rows.some(({ dataset }) => dataset.item === row.dataset.item);
  for (const row of [...left, ...right]) {
    row.classList.toggle("shared", isIn(left, row) && isIn(right, row));
  }
  const shared = left.filter((row) => isIn(right, row)).length;
  $("#overlap").textContent = right.length ? `${shared} in both` : "";
}

onSubmit(form, choose);
onSubmit(rateForm, () => {
  const rating = rateForm.elements.rating.valueAsNumber;
  const item = rateForm.querySelector("[name=item]").value;
  write({ user: chosen.user, item, rating }, `Rated ${rating}`);
});
$("#first-pipeline").onchange = refreshUser;
$("#second-pipeline").onchange = ({ target }) => {
  compared = target.value;
  refreshUser();
};
