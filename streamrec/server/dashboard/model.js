// The panel Models: what a model has learned.

import { choose, chosen } from "./address.js";
import { get } from "./api.js";
import { $, hint, offer, onSubmit, remark, table } from "./dom.js";
import { Picker } from "./picker.js";
import { View } from "./view.js";
import { installed, worker } from "./worker.js";

const ROWS = 100;

const form = $("#models-panel form");
const picker = new Picker($("#about"), () => form.requestSubmit());
const view = new View($("#description"));
let isSettled = false;

function offerModels() {
  const pairs = (names) => names.map((name) => [name, name]);
  const configured = Object.keys(worker.pipelines).filter((name) => worker.pipelines[name].model);
  const others = installed("model").filter((name) => !configured.includes(name));
  const groups = { "": [["Choose one", ""]], Pipelines: pairs(configured), Models: pairs(others) };
  offer($("#model"), groups, chosen("model") ?? "");
}

async function ask(question) {
  const answer = await get("describe", { ...question, n: ROWS }).catch((error) => {
    isSettled = error.status === 400 || error.status === 504; // asking again would not help
    throw error;
  });
  const isFitting = !answer.rows.length && answer.fit_age === null && answer.note !== null;
  isSettled = !isFitting;
  return answer;
}

function render(answer) {
  if (!answer.rows.length) return remark(answer) || hint("No row matches.");
  const names = [...new Set(answer.rows.flatMap(Object.keys))];
  const rows = answer.rows.map((row) => names.map((name) => row[name]));
  const more = answer.more && hint(`These are the first ${ROWS} rows. Name an item or a text to see others.`);
  return [remark(answer), table(names, rows), more];
}

export function open() {
  picker.set(chosen("about"));
  $("#contains").value = chosen("contains");
  isSettled = false;
  return refresh();
}

/** The table is costly, so it is asked for again only until a first fit has ended. */
export async function refresh() {
  offerModels();
  const question = { model: chosen("model"), item: chosen("about"), contains: chosen("contains") };
  if (!question.model) await view.showHint("Choose a model to see its rules, clusters or factors.");
  else if (!isSettled) await view.show(question, ask, render);
}

$("#model").onchange = ({ target }) => choose({ model: target.value || null });
onSubmit(form, async () => {
  const item = await picker.resolve();
  if (item !== undefined) choose({ about: item && item.id, contains: $("#contains").value || null });
});
