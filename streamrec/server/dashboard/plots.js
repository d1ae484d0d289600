// Throughput, lag and memory over the last two minutes.

import { chart } from "./chart.js";
import { $, el } from "./dom.js";
import { bytes, number } from "./format.js";

const WINDOW_SECONDS = 120;
const FIRST_WINDOW_SECONDS = 15;
// Samples further apart, as in a hidden tab or from a stalled worker, are not joined.
const GAP_SECONDS = 5;
const REQUESTS = "http_request_duration_seconds";
const isQuery = (labels) => /route="\/v1\/(recommend|similar|predict|trending|search)/.test(labels);

const now = () => Date.now() / 1000;

class Plot {
  points = [];

  constructor(id, title, format) {
    Object.assign(this, { title, format, figure: el("figure.card", { id }) });
    $("#plots").append(this.figure);
    this.add(null);
  }

  /** Null is a gap. */
  add(value, detail = "") {
    const [time, { title, format }] = [now(), this];
    this.points = [...this.points.filter(([then]) => time - then <= WINDOW_SECONDS), [time, value]];
    const span = Math.max(time - this.points[0][0], FIRST_WINDOW_SECONDS);
    const line = this.points.map(([then, each]) => [1 - (time - then) / span, each]);
    this.figure.replaceChildren(
      el("figcaption", {}, title),
      el("p", {}, el("strong", {}, value === null ? "–" : format(value)), el("span.faint", {}, detail)),
      chart([line], { format, label: title, least: 1, ends: [`${Math.round(span)} s ago`, "now"] }),
    );
  }
}

const whole = (value) => number(Math.round(value));
const events = new Plot("events-plot", "Events a second", whole);
const queries = new Plot("queries-plot", "Queries a second", whole);
const lag = new Plot("lag-plot", "Lag", whole);
const memory = new Plot("memory-plot", "Memory", bytes);
let before = null;

export function plotGap() {
  before = null;
  for (const each of [events, queries, lag, memory]) each.add(null);
}

export function plot(metric) {
  // A worker that is loading applies its whole log at once, which is not traffic.
  if (!metric("ready")) return plotGap();
  const sample = {
    time: now(),
    events: metric("events_total"),
    queries: metric(`${REQUESTS}_count`, isQuery),
    seconds: metric(`${REQUESTS}_sum`, isQuery),
    started: metric("process_start_time_seconds"),
  };
  const hasRestarted = before && (sample.started !== before.started || sample.events < before.events);
  if (hasRestarted || (before && sample.time - before.time > GAP_SECONDS)) plotGap();
  if (before && sample.time > before.time) {
    const rate = (name) => Math.max(sample[name] - before[name], 0) / (sample.time - before.time);
    const latency = (1000 * rate("seconds")) / rate("queries");
    events.add(rate("events"), `${number(sample.events)} applied`);
    queries.add(rate("queries"), rate("queries") ? `${number(latency)} ms on average` : "");
  }
  before = sample;
  lag.add(metric("log_up") ? metric("lag_entries") : null, "entries behind the log");
  const used = metric("memory_used_bytes");
  const budget = `statistics: ${bytes(used)} of ${bytes(metric("memory_budget_bytes"))}`;
  // Only Linux tells the whole process's size.
  memory.add(metric("process_resident_memory_bytes") || used, budget);
}
