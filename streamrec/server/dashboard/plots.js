// Throughput, lag and memory over the last two minutes.

import { $, bytes, el, number } from "./dom.js";

const WINDOW_SECONDS = 120;
const FIRST_WINDOW_SECONDS = 15;
const REQUESTS = "http_request_duration_seconds";
// The dashboard's own polling is not worth plotting.
const isQuery = (labels) => /route="\/v1\/(recommend|similar|predict|trending)/.test(labels);

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** The next of 1, 2, 5, 10, 20 ... above `value`. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * [1, 2, 5, 10].find((step) => step * unit > value);
}

class Plot {
  constructor(id, title, format) {
    this.format = format;
    this.points = [];
    this.value = el("strong", {}, "–");
    this.detail = el("span.faint");
    this.top = el("span.top");
    this.span = el("span.span");
    this.area = shape("polygon", {});
    this.line = shape("polyline", {});
    const chart = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
    chart.append(this.area, this.line);
    const figure = el("figure.card", { id }, el("figcaption", {}, title));
    figure.append(el("p", {}, this.value, this.detail), el("div", {}, chart, this.top, this.span));
    $("#plots").append(figure);
  }

  add(time, value, detail) {
    this.points = [...this.points.filter(([then]) => time - then <= WINDOW_SECONDS), [time, value]];
    const top = roundUp(Math.max(...this.points.map(([, each]) => each)));
    const span = Math.max(time - this.points[0][0], FIRST_WINDOW_SECONDS);
    const places = this.points.map(([t, v]) => [100 - (100 * (time - t)) / span, 100 - (100 * v) / top]);
    this.line.setAttribute("points", places.join(" "));
    this.area.setAttribute("points", `${places[0][0]},100 ${places.join(" ")} 100,100`);
    this.value.textContent = this.format(value);
    this.detail.textContent = detail;
    this.top.textContent = this.format(top);
    this.span.textContent = `last ${Math.round(span)} s`;
  }
}

const whole = (value) => number(Math.round(value));
const events = new Plot("events-plot", "Events a second", whole);
const queries = new Plot("queries-plot", "Queries a second", whole);
const lag = new Plot("lag-plot", "Lag", whole);
const memory = new Plot("memory-plot", "Memory", bytes);
let before;

export function plot(metric) {
  const now = {
    time: performance.now() / 1000,
    events: metric("events_total"),
    queries: metric(`${REQUESTS}_count`, isQuery),
    seconds: metric(`${REQUESTS}_sum`, isQuery),
  };
  if (before) {
    // A restart sets the counters back.
    const rate = (name) => Math.max(now[name] - before[name], 0) / (now.time - before.time);
    const latency = (1000 * rate("seconds")) / rate("queries");
    events.add(now.time, rate("events"), `${number(now.events)} applied`);
    queries.add(now.time, rate("queries"), rate("queries") ? `${number(latency)} ms on average` : "");
  }
  before = now;
  lag.add(now.time, metric("lag_entries"), "entries behind the log");
  const used = metric("memory_used_bytes");
  const budget = `statistics: ${bytes(used)} of ${bytes(metric("memory_budget_bytes"))}`;
  // Only Linux tells the whole process's size.
  memory.add(now.time, metric("process_resident_memory_bytes") || used, budget);
}
