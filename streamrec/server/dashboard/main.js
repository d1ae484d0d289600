// Asks for the key if there is one, and keeps every panel current.

import { get, key, metrics } from "./api.js";
import { $, el, hint, number, offer, onSubmit, table, view, when } from "./dom.js";
import { refreshItem } from "./item.js";
import { refreshModel, startModels } from "./model.js";
import { plot } from "./plots.js";
import { refreshUser, setScale, startUsers } from "./user.js";

const POLL_MS = 1000;
const LISTS_MS = 3000;
const CATEGORIES = 1000;

const showRejected = view($("#rejected"));
let isStarted = false;
let hadRatings = false;
let rejectionsSeen;

function setState(text, mood) {
  Object.assign($("#state"), { textContent: text, className: `badge ${mood}` });
}

function setAlerts(problems, warnings = []) {
  const lines = [...problems.map((p) => ["p.error", p]), ...warnings.map((w) => ["p.note", w])];
  if ($("#alerts").textContent === lines.map(([, text]) => text).join("")) return;
  $("#alerts").replaceChildren(...lines.map(([name, text]) => el(name, {}, text)));
}

async function start() {
  const routes = ["access", "overview", "plugins", "categories"];
  const [access, overview, plugins, { categories }] = await Promise.all(routes.map((r) => get(r)));
  $("#read-only").hidden = !access.read_only;
  $("#forget-key").hidden = !key.get();
  offer($("#categories"), Object.keys(categories).sort().slice(0, CATEGORIES));
  startUsers(overview, access.read_only);
  startModels(overview, plugins, access.read_only);
  $("main").hidden = false;
}

function showStatus(status, isReady) {
  if (!isReady) setState("loading", "warn");
  else if (status.problems.length) setState("needs attention", "bad");
  else if (status.stale) setState("behind", "warn");
  else setState("live", "good");
  const counts = ["ratings", "users", "items"].map((name) => `${number(status[name])} ${name}`);
  $("#counts").textContent = counts.join(" · ");
  $("#store").textContent = status.store;
  $("#rejected-count").textContent = status.rejected ? `${number(status.rejected)} in all` : "";
  const failed = status.models.filter(({ error }) => error).map(({ error }) => error);
  setAlerts([...status.problems, ...failed], status.warnings);
  setScale(status.scale);
}

function renderRejected({ rejections }) {
  if (!rejections.length) return hint("No event has been rejected.");
  const rows = rejections.map(({ time, reason, fields }) => {
    const sent = Object.entries(fields).flat().join(" ").slice(0, 300);
    return [el("time.faint", {}, when(time)), el("div", {}, reason, el("code", {}, sent))];
  });
  return table(["Arrived", "Reason, and what was sent"], rows);
}

async function poll() {
  const status = await get("status");
  const metric = await metrics();
  const isReady = metric("ready") > 0;
  showStatus(status, isReady);
  plot(metric);
  // A worker that was empty or still loading had no users to offer.
  const hasRatings = isReady && status.ratings > 0;
  if (!isStarted || (hasRatings && !hadRatings)) await start();
  [isStarted, hadRatings] = [true, hasRatings];
  if (status.rejected !== rejectionsSeen) {
    rejectionsSeen = status.rejected;
    showRejected(() => get("rejected"), renderRejected);
  }
}

function fail(error) {
  if (error.status !== 401) {
    setState("unreachable", "bad");
    setAlerts([error.message]);
    return;
  }
  setState("locked", "warn");
  $("#key-error").textContent = key.get() ? "The worker does not accept that key." : "";
  key.forget();
  $("main").hidden = true;
  $("#unlock").hidden = false;
  $("#key").focus();
}

async function repeat(step, pause) {
  while ($("#unlock").hidden) {
    if (!document.hidden) await step().catch(fail);
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

async function refreshLists() {
  if (!isStarted) return;
  // A list that changed under the pointer would turn a click into a rating of another item.
  const isPointedAt = $(".list li:hover, .list :focus-visible");
  await Promise.all([isPointedAt || refreshUser(), refreshItem(), refreshModel()]);
}

onSubmit($("#unlock"), () => {
  key.set($("#key").value);
  location.reload();
});
$("#forget-key").onclick = () => {
  key.forget();
  location.reload();
};
repeat(poll, POLL_MS);
repeat(refreshLists, LISTS_MS);
