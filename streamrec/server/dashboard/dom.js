// Building the page. Strings only ever become text nodes, so no id or title can be markup.

export const $ = (selector) => document.querySelector(selector);

/** An element from "tag.class.class", its properties and its children. */
export function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const hint = (text) => el("p.hint", {}, text);

export function offer(list, values) {
  list.replaceChildren(...values.map((value) => new Option(value, value)));
}

/** A bar as long as `share`, from 0 to 1. */
export function bar(share) {
  const filled = el("span");
  filled.style.width = `${100 * Math.min(Math.max(share, 0), 1)}%`;
  return el("span.bar", {}, filled);
}

export function table(names, rows) {
  const cell = (tag, content, sample) =>
    el(typeof sample === "number" ? `${tag}.number` : tag, {}, content);
  const shown = (value) => (typeof value === "number" ? number(value) : value);
  const head = el("tr", {}, names.map((name, at) => cell("th", name, rows[0][at])));
  const body = rows.map((row) => el("tr", {}, row.map((value) => cell("td", shown(value), value))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

/**
 * A function that fills `target` with `render(await ask())`, or with the error.
 *
 * An answer that a later one has overtaken is dropped. One that is the same as the last changes
 * nothing, which keeps the focus and any selection.
 */
export function view(target) {
  let latest = 0;
  let shown;
  return async (ask, render) => {
    const turn = ++latest;
    const answer = await ask().catch((error) => error);
    if (turn !== latest) return;
    const content = answer instanceof Error ? answer.message : JSON.stringify(answer, timeless);
    if (content === shown) return;
    shown = content;
    const parts = answer instanceof Error ? el("p.error", {}, content) : render(answer);
    target.replaceChildren(...[parts].flat().filter(Boolean));
  };
}

const timeless = (name, value) => (name === "fit_age" ? undefined : value);

/** What an answer says about itself. */
export function remark({ note, stale, lag }) {
  const parts = [note, stale && `stale: ${number(lag)} entries behind`].filter(Boolean);
  return parts.length > 0 && el("p.note", {}, parts.join("; "));
}

export function number(value) {
  const isWhole = Number.isInteger(value) || Math.abs(value) >= 100;
  const three = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  const digits = isWhole ? { maximumFractionDigits: 0 } : three;
  return value.toLocaleString("en", digits);
}

export function bytes(size) {
  const power = Math.min(Math.max(Math.floor(Math.log10(size) / 3), 0), 4);
  return `${number(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** The time of day for today, and the date for any other day. */
export function when(seconds) {
  if (!seconds) return "undated";
  const moment = new Date(1000 * seconds);
  return moment.toDateString() === new Date().toDateString()
    ? moment.toLocaleTimeString("en-GB")
    : moment.toLocaleDateString("en-GB", { dateStyle: "medium" });
}

export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}
