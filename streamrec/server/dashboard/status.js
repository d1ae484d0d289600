// The top of the page: the worker's state, and whatever needs attention.

import { $, el } from "./dom.js";
import { count, number, when } from "./format.js";

const SILENCE_MS = 3000;

let heardAt = null;
let silence;

function setState(text, mood) {
  Object.assign($("#state"), { textContent: text, className: `badge ${mood}` });
}

function setAlerts(problems, warnings = []) {
  const lines = [...problems.map((p) => ["p.error", p]), ...warnings.map((w) => ["p.note", w])];
  // A screen reader would read them out again.
  if ($("#alerts").textContent === lines.map(([, text]) => text).join("")) return;
  $("#alerts").replaceChildren(...lines.map(([name, text]) => el(name, {}, text)));
}

/** Greys out all that the page shows, and says since when it is so. */
export function showLost(state, reason) {
  stopWaiting();
  setState(state, "bad");
  const sentence = `${reason[0].toUpperCase()}${reason.slice(1)}.`;
  setAlerts([heardAt ? `${sentence} What you see is from ${when(heardAt)}.` : sentence]);
  document.body.classList.add("old");
}

/** A worker that is frozen refuses no connection, so only its silence tells. */
export function awaitStatus() {
  silence = setTimeout(() => showLost("not answering", "the worker does not answer"), SILENCE_MS);
}

function stopWaiting() {
  clearTimeout(silence);
}

export function showLocked() {
  stopWaiting();
  setState("locked", "warn");
  setAlerts([]);
}

export function showStatus(status, isReady) {
  stopWaiting();
  heardAt = Date.now() / 1000;
  document.body.classList.remove("old");
  if (!isReady) setState("loading", "warn");
  else if (status.problems.length) setState("needs attention", "bad");
  else if (status.stale) setState("behind", "warn");
  else setState("live", "good");
  const counts = ["rating", "user", "item"].map((noun) => count(status[`${noun}s`], noun));
  $("#counts").textContent = counts.join(" · ");
  $("#store").textContent = status.store;
  $("#rejected-count").textContent = status.rejected ? count(status.rejected, "event") : "";
  const failed = status.models.filter(({ error }) => error).map(({ error }) => error);
  const behind = status.stale && status.lag ? [`Entries of the log that the lists do not reflect yet: ${number(status.lag)}.`] : [];
  setAlerts([...status.problems, ...failed], [...behind, ...status.warnings]);
  $("#empty").hidden = !isReady || status.ratings > 0 || status.problems.length > 0;
}
