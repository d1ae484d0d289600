// The head of a list: which pipeline answers, what it sets, and a filter and variables to try on it.

import { choose, chosen } from "./address.js";
import { el, offer, onSubmit, term } from "./dom.js";
import { installed, worker } from "./worker.js";

const VARIABLE = /\s*([^\s=,]+)\s*=\s*("(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^,]*?)\s*(?:,|$)/gy;

/** From text such as `limit = 20, brand = Acme, sizes = ["S", "M"]`. */
function variablesIn(text) {
  return Object.fromEntries([...text.matchAll(VARIABLE)].map(([, name, value]) => [name, parseValue(value)]));
}

function parseValue(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function asText(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value !== "object") return String(value);
  const pairs = Object.entries(value).map(([name, each]) => `${name} → ${JSON.stringify(each)}`);
  return pairs.join(", ") || "none";
}

/** Each choice's value is the parameters that it sets, as in a URL. */
function choices(forUsers) {
  const setting = (option) => (name) => [name, String(new URLSearchParams({ [option]: name }))];
  const byUser = forUsers && !worker.readOnly ? [["similar users", "by=user"]] : [];
  return {
    Pipelines: Object.keys(worker.pipelines).map(setting("pipeline")),
    Experiments: forUsers ? Object.keys(worker.experiments).map(setting("pipeline")) : [],
    Models: installed("model").map(setting("model")),
    Similarities: [...installed("similarity").map(setting("similarity")), ...byUser],
  };
}

export class Widget {
  #shownRules;

  /** `name` is its name in the address and its section's id. `usual` gives its default pipeline. */
  constructor(name, label, { usual, forUsers }) {
    Object.assign(this, { name, usual, forUsers });
    const onchange = () => choose({ [name]: this.select.value, [`${name}-filter`]: null, [`${name}-vars`]: null });
    this.select = el("select", { onchange, ariaLabel: label });
    this.rules = el("dl.rules");
    this.filter = el("input", { placeholder: "stock > 0", autocapitalize: "off" });
    this.vars = el("input", { placeholder: "limit = 20", autocapitalize: "off" });
    const fields = [el("label", {}, "Filter", this.filter), el("label", {}, "Variables", this.vars)];
    const form = el("form.controls", {}, fields, el("button", {}, "Try"));
    onSubmit(form, () =>
      choose({ [`${name}-filter`]: this.filter.value.trim() || null, [`${name}-vars`]: this.vars.value.trim() || null }),
    );
    this.trial = el("details", {}, el("summary", {}, "Try a filter or variables"), form);
    const head = el("h3", {}, el("label", {}, label, this.select));
    document.getElementById(name).prepend(head, el("div.trial", {}, this.rules, this.trial));
  }

  get choice() {
    return chosen(this.name) ?? String(new URLSearchParams({ pipeline: this.usual() }));
  }

  /** Sets the fields to what the address says. */
  open() {
    this.filter.value = chosen(`${this.name}-filter`);
    this.vars.value = chosen(`${this.name}-vars`);
    this.trial.open ||= Boolean(this.filter.value || this.vars.value);
  }

  /** What the address asks of this list. `parameters` reads it. */
  question() {
    return { choice: this.choice, filter: chosen(`${this.name}-filter`), vars: chosen(`${this.name}-vars`) };
  }

  /** Shows the worker's present choices, and the rules of the pipeline that answers. */
  refresh(variant) {
    offer(this.select, choices(this.forUsers), this.choice);
    const name = new URLSearchParams(this.choice).get("pipeline");
    const isVariant = variant && Object.hasOwn(worker.experiments, name);
    const { filter, vars } = this.question();
    const rules = { ...(isVariant && { variant }), ...worker.pipelines[isVariant ? variant : name] };
    // The read-only key can only narrow a pipeline's filter.
    if (filter) rules.filter = worker.readOnly && rules.filter ? `(${rules.filter}) and (${filter})` : filter;
    if (vars) rules.vars = { ...rules.vars, ...variablesIn(vars) };
    // Drawing the same again would clear a selection.
    if (JSON.stringify(rules) === this.#shownRules) return;
    this.#shownRules = JSON.stringify(rules);
    this.rules.replaceChildren(...Object.entries(rules).map(([key, value]) => term(key, asText(value))));
  }
}

/** The parameters of a query for a widget's `question`. */
export function parameters({ choice, filter, vars }) {
  if (vars?.replace(VARIABLE, "")) throw new Error("write the variables as in: limit = 20, brand = Acme");
  const given = new URLSearchParams(choice);
  const parts = Object.fromEntries([...given.keys()].map((name) => [name, given.getAll(name)]));
  return { ...parts, filter, vars: vars && JSON.stringify(variablesIn(vars)) };
}
