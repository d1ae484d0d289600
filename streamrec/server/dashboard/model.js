// What a model has learned.

import { get } from "./api.js";
import { $, hint, offer, onSubmit, remark, table, view } from "./dom.js";

const ROWS = 100;

const form = $("#model-panel form");
const show = view($("#description"));
let asked;
let isAwaited = false;

export function startModels({ pipelines }, { components }, readOnly) {
  const configured = Object.keys(pipelines).filter((name) => pipelines[name].model);
  const installed = components.filter(({ kind }) => kind === "model").map(({ name }) => name);
  offer($("#models"), [...new Set([...configured, ...(readOnly ? [] : installed)])]);
}

async function describe() {
  isAwaited = false;
  await show(async () => {
    const answer = await get("describe", { ...asked, n: ROWS });
    isAwaited = !answer.rows.length && answer.fit_age === null && answer.note !== null;
    return answer;
  }, render);
}

/** Asks again only while a first fit is under way. */
export async function refreshModel() {
  if (isAwaited) await describe();
}

function render(answer) {
  if (!answer.rows.length) return remark(answer) || hint("No row matches.");
  const names = [...new Set(answer.rows.flatMap(Object.keys))];
  const rows = answer.rows.map((row) => names.map((name) => row[name]));
  const more = answer.more && hint(`These are the first ${ROWS} rows. Name an item or a text to see others.`);
  return [remark(answer), table(names, rows), more];
}

onSubmit(form, () => {
  asked = Object.fromEntries(new FormData(form));
  describe();
});
$("#description").append(hint("Choose a model to see its rules, clusters or factors."));
