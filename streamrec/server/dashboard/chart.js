// A line chart from zero up, which the worker's plots and the report share.

import { el } from "./dom.js";

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** The next round number above `value`. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 10].find((step) => step * unit > value);
}

/** The stretches between the points that have no value. */
function unbroken(points) {
  const runs = [[]];
  for (const point of points) {
    if (point[1] === null) runs.push([]);
    else runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}

/** The class that gives the series at this place its colour. */
export const color = (at) => `series-${at % 6}`;

/**
 * `series` are lists of [x, value], with x from 0 to 1. A value of null is a gap.
 * `ends` label the two ends of the x axis, and the y axis reaches at least `least`.
 */
export function chart(series, { format, ends, label, least = 0 }) {
  const top = roundUp(Math.max(least, ...series.flat().map(([, value]) => value ?? 0)) || 1);
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label });
  series.forEach((points, at) => {
    for (const run of unbroken(points)) {
      const places = run.map(([x, value]) => [100 * x, 100 - (100 * Math.max(value, 0)) / top]);
      // A line from a lone point to itself is drawn as a dot.
      const kind = `${color(at)} ${run.length === 1 ? "dot" : ""}`;
      svg.append(shape("polyline", { points: [places[0], ...places].join(" "), class: kind }));
    }
  });
  const axis = el("div.y-axis", {}, [top, top / 2, 0].map((value) => el("span", {}, format(value))));
  return el("div.chart", {}, axis, svg, el("div.x-axis", {}, ends.map((end) => el("span", {}, end))));
}
