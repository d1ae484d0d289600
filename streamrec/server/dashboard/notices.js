// Telling what a change did, and asking before one that needs it.

import { $, button, el } from "./dom.js";

const notice = $("#notice");
const dialog = $("#confirm");

export function dismiss() {
  // The focus would otherwise fall back to the top of the page.
  if (notice.contains(document.activeElement)) $("#history").focus({ preventScroll: true });
  notice.replaceChildren();
}

export function announce(text, { undo, failed } = {}) {
  dismiss();
  const undoing = undo && el("button", { onclick: undo, dataset: { writes: "" } }, "Undo");
  const close = button("button.plain", "×", "Close this message", dismiss);
  notice.append(el("div.card", {}, el(failed ? "span.bad" : "span", {}, text), undoing, close));
}

/** Whether the person agrees. Cancel has the focus, so a stray Enter does not. */
export function agrees(question, action) {
  const [cancel, accept] = dialog.querySelectorAll("button");
  dialog.querySelector("p").textContent = question;
  accept.textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  cancel.onclick = () => dialog.close();
  // The second half of a double click may land here.
  accept.onclick = ({ detail }) => detail > 1 || dialog.close("yes");
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}
