// The panel Worker: the latest events that were set aside. Its plots are drawn by plots.js.

import { get } from "./api.js";
import { $, el, hint, table } from "./dom.js";
import { when } from "./format.js";
import { View } from "./view.js";

const view = new View($("#rejected"));

function render({ rejections }) {
  if (!rejections.length) return hint("No event has been rejected.");
  const rows = rejections.map(({ time, reason, fields }) => {
    const sent = Object.entries(fields).flat().join(" ").slice(0, 300);
    return [el("time.faint", {}, when(time)), reason, el("code", {}, sent)];
  });
  return table(["Arrived", "Reason", "What was sent"], rows);
}

export const refresh = () => view.show("rejected", (route) => get(route), render);
export const open = refresh;
