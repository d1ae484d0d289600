// Asks for the key if there is one, opens the panel that the address names, and keeps it current.

import { choose, chosen } from "./address.js";
import { get, key, metrics } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { showEditing } from "./editing.js";
import * as item from "./item.js";
import * as models from "./model.js";
import { plot, plotGap } from "./plots.js";
import * as preview from "./preview.js";
import * as rejections from "./rejections.js";
import * as report from "./report.js";
import { awaitStatus, showLocked, showLost, showStatus } from "./status.js";
import { findUsers, readInstallation, readPipelines, worker } from "./worker.js";

const STATUS_MS = 1000;
const PANEL_MS = 3000;
/** Each has `open`, which follows the address, and `refresh`, which leaves its fields alone. */
const PANELS = { preview, item, report, models, worker: rejections };

const tabs = [...document.querySelectorAll("nav button")];
const current = () => (Object.hasOwn(PANELS, chosen("panel")) ? chosen("panel") : "preview");
const isStarted = () => !$("main").hidden;
let hasData = false;
let isConnected = false;

function openPanel() {
  if (!isStarted()) return;
  for (const tab of tabs) {
    const panel = $(`#${tab.value}-panel`);
    const losesFocus = tab.value !== current() && panel.contains(document.activeElement);
    panel.hidden = tab.value !== current();
    tab.ariaCurrent = panel.hidden ? null : "page";
    if (losesFocus) tabs.find(({ value }) => value === current()).focus();
  }
  PANELS[current()].open();
}

async function pollStatus() {
  awaitStatus();
  const [status, metric] = await Promise.all([get("status"), metrics()]);
  showStatus(status, metric("ready") > 0);
  plot(metric);
  worker.scale = status.scale;
  hasData = metric("ready") > 0 && status.ratings > 0;
  if (!isConnected) await readInstallation();
  isConnected = true;
  if (!isStarted()) await start();
  showEditing();
}

async function start() {
  await readPipelines();
  if (hasData) await findUsers().catch(() => {}); // the page is of use without them
  $("#forget-key").hidden = !key.get();
  $("main").hidden = $("nav").hidden = false;
  openPanel();
}

async function refreshPanel() {
  if (!isStarted()) return;
  await Promise.all([readPipelines(), PANELS[current()].refresh()]);
  // A worker that was empty or still loading had no users to offer.
  if (hasData && !worker.users.length) {
    await findUsers();
    if (chosen("user") === null && !$("#user").value) openPanel();
  }
}

function fail(error) {
  isConnected = false;
  plotGap();
  if (error.status !== 401) return showLost("unreachable", error.message);
  showLocked();
  $("#key-error").textContent = key.get() ? "The worker does not accept that key." : "";
  key.forget();
  $("main").hidden = $("nav").hidden = true;
  $("#unlock").hidden = false;
  $("#key").focus();
}

async function repeat(step, pause, onError) {
  while ($("#unlock").hidden) {
    if (!document.hidden) await step().catch(onError);
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

for (const tab of tabs) tab.onclick = () => choose({ panel: tab.value });
addEventListener("hashchange", openPanel);
onSubmit($("#unlock"), () => {
  key.set($("#key").value);
  location.reload();
});
$("#forget-key").onclick = () => {
  key.forget();
  location.reload();
};
repeat(pollStatus, STATUS_MS, fail);
// The status already tells why the worker refuses a call, so only the page's own faults remain.
repeat(refreshPanel, PANEL_MS, (error) => "status" in error || reportError(error));
