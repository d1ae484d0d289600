// Building the page. Strings only ever become text nodes, so no id or title can be markup.

import { number } from "./format.js";

export const $ = (selector) => document.querySelector(selector);

/** An element from "tag.class.class", its properties and its children. */
export function el(name, { dataset, ...properties } = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const hint = (text) => el("p.hint", {}, text);

/** A name and its value, for a `dl`. */
export const term = (name, value) => el("div", {}, el("dt", {}, name), el("dd", {}, value));

/** A button whose text alone would not say what it does. */
export const button = (name, text, label, onclick) =>
  el(name, { type: "button", onclick, title: label, ariaLabel: label }, text);

export function suggest(datalist, values) {
  datalist.replaceChildren(...values.map((value) => new Option(value, value)));
}

/** Fills a select from headings with their [text, value] pairs, and keeps `chosen` among them. */
export function offer(select, groups, chosen) {
  const isListed = Object.values(groups).flat().some(([, value]) => value === chosen);
  const all = Object.entries({ ...groups, "From the address": isListed ? [] : [[chosen, chosen]] });
  // Replacing the options would close a list that is open.
  if (select.dataset.offered !== JSON.stringify(all)) {
    select.dataset.offered = JSON.stringify(all);
    const parts = all.flatMap(([label, pairs]) => {
      const options = pairs.map((pair) => new Option(...pair));
      return label && options.length ? el("optgroup", { label }, options) : options;
    });
    select.replaceChildren(...parts);
  }
  select.value = chosen;
}

/** A number, beside a bar that is full at `most`. */
export function measure(value, most) {
  const filled = el("span");
  filled.style.width = `${most > 0 ? (100 * Math.max(value, 0)) / most : 0}%`;
  return el("span.measure", {}, number(value), el("span.bar", {}, filled));
}

/** On a phone each row becomes a block, whose cells carry their column's name. */
export function table(names, rows) {
  const cell = (value, at) => {
    const isNumber = typeof value === "number";
    const dataset = { name: names[at] };
    return el(isNumber ? "td.number" : "td", { dataset }, isNumber ? number(value) : value);
  };
  const head = names.map((name, at) => el(typeof rows[0][at] === "number" ? "th.number" : "th", {}, name));
  const body = rows.map((row) => el("tr", {}, row.map(cell)));
  return el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
}

/** What an answer says about itself. */
export function remark({ note, stale }) {
  const parts = [note, stale && "this may miss the latest events"].filter(Boolean);
  return parts.length > 0 && el("p.note", {}, parts.join("; "));
}

export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}
