// The panel Report: what each pipeline earns, and what an experiment has shown.

import { assume, choose, chosen } from "./address.js";
import { get } from "./api.js";
import { chart, color } from "./chart.js";
import { $, el, hint, offer, remark, table } from "./dom.js";
import { number, percent } from "./format.js";
import { View } from "./view.js";
import { worker } from "./worker.js";

// A report reads every user's events, so it is renewed less often than a list.
const RENEW_MS = 60_000;
const DAY_MS = 86_400_000;
const money = (value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const METRICS = {
  users: ["Users", number],
  impressions: ["Impressions", number],
  clicks: ["Clicks", number],
  click_through: ["Click-through", percent],
  purchases: ["Purchases", number],
  purchases_per_user: ["Purchases per user", number],
  revenue: ["Revenue", money],
  revenue_per_user: ["Revenue per user", money],
};
const PLOTTED = ["users", "click_through", "purchases_per_user", "revenue_per_user"];
const HOW_TO_COUNT =
  "Nothing to report yet. Each list has an id: send it as the field “recommendation” of the " +
  "impressions, clicks and purchases that the list leads to.";

const view = new View($("#report"));
let reported = [];
let askedAt;

const named = (pipeline, at) => el("span.legend", {}, el(`span.${color(at)}`), pipeline);
const signed = (format, value) => `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`;
const day = (date) => new Date(date).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });

function figuresTable(heading, rows) {
  const cells = (figures) =>
    Object.entries(METRICS).map(([name, [, format]]) => (figures[name] === null ? "–" : format(figures[name])));
  const names = [heading, ...Object.values(METRICS).map(([label]) => label)];
  return el("div.figures", {}, table(names, rows.map(([first, figures]) => [first, ...cells(figures)])));
}

/** An interval on an axis with zero in the middle. */
function interval({ difference, low, high }) {
  const reach = 1.1 * Math.max(Math.abs(low), Math.abs(high)) || 1;
  const place = (value) => `${50 + (50 * value) / reach}%`;
  const [range, estimate] = [el("span.range"), el("span.estimate")];
  Object.assign(range.style, { left: place(low), right: place(-high) });
  estimate.style.left = place(difference);
  return el("span.interval", { ariaHidden: true }, range, estimate);
}

function differenceCard(found) {
  const [label, format] = METRICS[found.metric];
  const isRelative = found.lift !== null;
  const values = isRelative ? [found.lift, found.lift_low, found.lift_high] : [found.difference, found.low, found.high];
  const [change, low, high] = values.map((value) => signed(isRelative ? percent : format, value));
  const [mood, word] = !found.significant ? ["faint", "may be chance"] : found.difference > 0 ? ["good", "better"] : ["bad", "worse"];
  return el(
    "figure.difference",
    {},
    el("figcaption", {}, `${label}: ${found.pipeline} against ${found.against}`),
    el(`p.${mood}`, {}, el("strong", {}, change), el("span", {}, word)),
    el(`div.${mood}`, {}, interval(found)),
    el("p.faint", {}, `between ${low} and ${high}`),
  );
}

function plots(variants) {
  const dates = variants.flatMap(({ days }) => days.map(({ date }) => Date.parse(date)));
  if (!dates.length) return null;
  const [first, last] = [Math.min(...dates), Math.max(...dates)];
  const all = Array.from({ length: (last - first) / DAY_MS + 1 }, (_, at) => first + at * DAY_MS);
  const figures = PLOTTED.map((name) => {
    const [label, format] = METRICS[name];
    const series = variants.map(({ days }) => {
      const values = new Map(days.map((each) => [Date.parse(each.date), each[name]]));
      return all.map((date) => [last > first ? (date - first) / (last - first) : 0.5, values.get(date) ?? null]);
    });
    const drawn = chart(series, { format, label: `${label} by day`, ends: [day(first), day(last)] });
    return el("figure", {}, el("figcaption", {}, `${label} by day`), drawn);
  });
  return el("div.plots", {}, figures);
}

function byDay(variants) {
  const tables = variants
    .filter(({ days }) => days.length)
    .map(({ pipeline, days }) => figuresTable(pipeline, days.toReversed().map((each) => [day(each.date), each])));
  return tables.length > 0 && el("details", {}, el("summary", {}, "The figures by day"), tables);
}

function render(report) {
  const { variants, verdict, differences, warnings } = report;
  reported = report.experiments;
  const notes = [remark(report), ...warnings.map((warning) => el("p.note", {}, warning))];
  if (!variants.length) {
    return [...notes, hint(reported.length ? "No list outside an experiment has events. Choose an experiment." : HOW_TO_COUNT)];
  }
  const label = ({ pipeline, share }, at) => named(share === null ? pipeline : `${pipeline} (${percent(share)})`, at);
  return [
    verdict && el("p.verdict", {}, verdict),
    ...notes,
    differences.length > 0 && el("div.plots", {}, differences.map(differenceCard)),
    figuresTable("Pipeline", variants.map((variant, at) => [label(variant, at), variant])),
    plots(variants),
    byDay(variants),
    report.first_day && hint(`From ${report.first_day} to ${report.last_day}, in UTC.`),
  ];
}

function offerExperiments() {
  const names = [...new Set([...Object.keys(worker.experiments), ...reported])];
  const groups = { "": [["All pipelines", ""]], Experiments: names.map((name) => [name, name]) };
  offer($("#experiment"), groups, chosen("experiment") ?? "");
}

export function open() {
  assume("experiment", Object.keys(worker.experiments)[0]);
  askedAt = 0;
  return refresh();
}

export async function refresh() {
  offerExperiments();
  if (worker.readOnly) return view.showHint("The report holds revenue, so it needs the worker's api_key.");
  if (Date.now() - askedAt < RENEW_MS) return;
  askedAt = Date.now();
  await view.show({ experiment: chosen("experiment") }, (question) => get("report", question), render);
  offerExperiments();
}

$("#experiment").onchange = ({ target }) => choose({ experiment: target.value });
