// One widget's list for a user or a basket, with the reasons for each item.

import { chosen } from "./address.js";
import { get } from "./api.js";
import { $, el, hint, measure, remark } from "./dom.js";
import { isEditing, stars } from "./editing.js";
import { number } from "./format.js";
import { attributes, itemLink } from "./rows.js";
import { View } from "./view.js";
import { parameters, Widget } from "./widget.js";
import { worker } from "./worker.js";

const PLACED = { pin: "pinned", explore: "exploring" };

function movement(from, to) {
  if (from === to) return null;
  if (from < 0) return el("span.moved.good", {}, "new");
  return from > to ? el("span.moved.good", {}, `▲${from - to}`) : el("span.moved.faint", {}, `▼${to - from}`);
}

function reasons(because) {
  if (!because.length) return null;
  const part = ({ weight, text }) => el("p", {}, el("span", {}, text), el("span.number", {}, number(weight)));
  const more = because.length > 1 && el("span.more", {}, ` +${because.length - 1}`);
  return el("details.reasons", {}, el("summary", {}, because[0].text, more), el("div", {}, because.map(part)));
}

export class Recommendations {
  #items = [];
  #variant;

  constructor(name, label, usual) {
    this.widget = new Widget(name, label, { usual, forUsers: true });
    this.view = new View($(`#${name} .list`));
  }

  get rows() {
    return [...this.view.target.querySelectorAll("li")];
  }

  async refresh(freshness) {
    const subject = { user: chosen("user"), item: chosen("basket"), categories: chosen("category") };
    const ask = async ({ widget }) => {
      const route = subject.user || subject.item ? "recommend" : "trending";
      const options = parameters(widget);
      if (route === "trending" && (options.similarity || options.by)) throw new Error("this choice needs a user or an item");
      const answer = await get(route, { ...options, ...subject, ...freshness, explain: true });
      return { ...answer, scale: worker.scale, canRate: isEditing() && answer.user !== null };
    };
    this.widget.refresh(this.#variant);
    await this.view.show({ subject, widget: this.widget.question() }, ask, (...shown) => this.#render(...shown));
    this.widget.refresh(this.#variant);
  }

  #render(answer, isNew) {
    const before = isNew ? null : this.#items;
    [this.#items, this.#variant] = [answer.items.map(({ item }) => item), answer.pipeline];
    const best = Math.max(...answer.items.map(({ score }) => score));
    const rows = answer.items.map(({ item, title, score, source, because, fields }, place) => {
      const placed = Object.hasOwn(PLACED, source) && el("span.tag", {}, PLACED[source]);
      const moved = before && movement(before.indexOf(item), place);
      return el(
        "li",
        { dataset: { key: item } },
        el("div", {}, itemLink(item, title), placed, moved, measure(score, best)),
        attributes(fields),
        el("div.why", {}, reasons(because), answer.canRate && stars(answer.user, { id: item, title, isKnown: true })),
      );
    });
    return [remark(answer), rows.length ? el("ol", {}, rows) : hint("This list is empty.")];
  }
}
