// The mode in which the page writes, and the guards around each write.

import { chosen } from "./address.js";
import { send } from "./api.js";
import { rating, removal } from "./changes.js";
import { $, button, el, onSubmit } from "./dom.js";
import { exact } from "./format.js";
import { agrees, announce, dismiss } from "./notices.js";
import { Picker } from "./picker.js";
import { worker } from "./worker.js";

// Longer than a double click or tap, whose second half would hit the row that has moved up.
const SETTLE_MS = 600;

const mode = $("#editing");
const form = $("#rate");
const picker = new Picker($("#rate-item"), () => $("#rate-value").focus());
let isBusy = false;
let onChange;

export const isEditing = () => mode.checked && !worker.readOnly;

/** `refresh` gets the log's position after a write, and nothing when the mode changes. */
export function whenChanged(refresh) {
  onChange = refresh;
}

/** One value, or none, does not tell the scale. */
function scale() {
  const [low, high] = worker.scale ?? [1, 5];
  return low < high ? [exact(low), exact(high)] : [Math.min(low, 1), Math.max(high, 5)];
}

/** Whole stars where the scale ends at five; otherwise five steps across it. */
function steps() {
  const [low, high] = scale();
  if (low >= 0 && low <= 1 && high === 5) return [1, 2, 3, 4, 5];
  const between = [1, 2, 3].map((at) => low + (at * (high - low)) / 4);
  return [low, ...between.map(high - low >= 5 ? Math.round : exact), high];
}

function requireOnScreen(user) {
  if (user !== chosen("user") || user !== $("#user").value) {
    throw new Error(`this was meant for user ${user}, but the User field names another`);
  }
}

function setBusy(busy) {
  isBusy = busy;
  for (const part of document.querySelectorAll("[data-writes]")) part.ariaDisabled = busy;
}

async function write(user, { event, done, undo }) {
  try {
    await onChange((await send(event)).position);
    const undoing = () => change(user, async () => ({ ...(await undo()), done: `Undone: ${done}` }));
    announce(done, { undo: undo && undoing });
  } catch (error) {
    if (error.status >= 400 && error.status < 500) throw error;
    // Without an answer from the store, the event may or may not be in it.
    announce(`The change may not have been stored: ${error.message}.`, { failed: true });
  }
}

/** Makes one change at a time, and ignores clicks until the lists have settled after it. */
async function change(user, plan) {
  if (isBusy || !isEditing()) return;
  setBusy(true);
  try {
    requireOnScreen(user);
    const planned = await plan();
    if (planned.warning && !(await agrees(planned.warning, planned.action))) return;
    requireOnScreen(user);
    await write(user, planned);
  } catch (error) {
    announce(`Nothing was changed: ${error.message}.`, { failed: true });
  } finally {
    setBusy(true); // also for the Undo that has just appeared
    setTimeout(() => setBusy(false), SETTLE_MS);
  }
}

export function stars(user, item) {
  const star = (value) => {
    const label = `Rate “${item.title || item.id}” ${value}`;
    return button("button.plain", "★", label, () => change(user, () => rating(user, item, value)));
  };
  return el("span.stars", {}, steps().map(star));
}

export function removeButton(user, item) {
  const label = `Remove “${item.title || item.id}” from the history`;
  return button("button.plain.remove", "×", label, () => change(user, () => removal(user, item)));
}

/** Makes the controls fit the key, the scale and the user. */
export function showEditing() {
  const [user, [min, max]] = [chosen("user"), scale()];
  mode.parentElement.hidden = worker.readOnly;
  $("#mode").textContent = isEditing() ? "changes are real" : "read-only";
  $("#mode").classList.toggle("bad", isEditing());
  form.hidden = !isEditing() || !user;
  $("#rate-label").textContent = `Rate as user ${user}`;
  $("#rate-range").textContent = `Rating, ${min} to ${max}`;
  Object.assign($("#rate-value"), { min, max });
}

onSubmit(form, async () => {
  const [user, value] = [chosen("user"), $("#rate-value").valueAsNumber];
  const item = await picker.resolve();
  if (item) change(user, () => rating(user, item, value));
});
mode.checked = false; // a browser may restore it after a reload
mode.onchange = () => {
  dismiss();
  showEditing();
  onChange();
};
