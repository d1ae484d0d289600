// The head of a list: which pipeline answers, what it sets, and a filter and variables to try on it.

import { choose, chosen } from "./address.js";
import { el, offer, onSubmit } from "./dom.js";
import { installed, worker } from "./worker.js";

const VARIABLE = /\s*([^\s=,]+)\s*=\s*("(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^,]*?)\s*(?:,|$)/gy;

/** From text such as `limit = 20, brand = Acme, sizes = ["S", "M"]`. */
function parseVariables(text) {
  const pairs = [...text.matchAll(VARIABLE)];
  if (pairs.map(([whole]) => whole).join("") !== text) {
    throw new Error("write the variables as in: limit = 20, brand = Acme");
  }
  return Object.fromEntries(pairs.map(([, name, value]) => [name, parseValue(value)]));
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
  /** `name` is its name in the address, and the id of its section. */
  constructor(name, label, { usual, forUsers }) {
    Object.assign(this, { name, usual, forUsers });
    const onchange = () => choose({ [name]: this.select.value, [`${name}-filter`]: null, [`${name}-vars`]: null });
    this.select = el("select", { onchange, ariaLabel: label });
    this.rules = el("dl.rules");
    this.filter = el("input", { placeholder: "stock > 0 and price < limit", autocapitalize: "off" });
    this.vars = el("input", { placeholder: "limit = 20, brand = Acme", autocapitalize: "off" });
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
    return chosen(this.name) ?? this.usual;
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
    const rules = { ...(isVariant && { variant }), ...worker.pipelines[isVariant ? variant : name] };
    const isReplaced = (key) => key === "filter" && this.question().filter;
    const parts = Object.entries(rules).map(([key, value]) =>
      el(isReplaced(key) ? "div.replaced" : "div", {}, el("dt", {}, key), el("dd", {}, asText(value))),
    );
    const text = parts.map((part) => part.className + part.textContent).join();
    if (text !== this.shownRules) this.rules.replaceChildren(...parts);
    this.shownRules = text;
  }
}

export function parameters({ choice, filter, vars }) {
  const given = new URLSearchParams(choice);
  const parts = Object.fromEntries([...given.keys()].map((name) => [name, given.getAll(name)]));
  return { ...parts, filter, vars: vars && JSON.stringify(parseVariables(vars)) };
}
