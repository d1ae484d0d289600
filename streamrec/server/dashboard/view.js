// A part of the page that shows the answer to a question, and keeps it current.

import { el, hint } from "./dom.js";
import { keepingPlace, navigable } from "./keyboard.js";

const timeless = (name, value) => (name === "fit_age" || name === "lag" ? undefined : value);

export class View {
  #turn = 0;
  #question;
  #content;

  constructor(target) {
    this.target = target;
    navigable(target);
    target.append(hint("Loading…"));
  }

  /**
   * Shows `render(await ask(question))`, or the error.
   *
   * Until a new question has its answer, the old one is dimmed and takes no clicks. An answer that
   * a later one has overtaken is dropped. One that is the same as the last changes nothing.
   */
  async show(question, ask, render) {
    const [turn, asked] = [++this.#turn, JSON.stringify(question)];
    const isNew = asked !== this.#question;
    this.target.inert = isNew;
    const answer = await ask(question).catch((error) => error);
    if (turn !== this.#turn) return;
    this.target.inert = false;
    const failed = answer instanceof Error;
    // The top of the page tells of a worker that is gone, and marks all that is shown as old.
    if (failed && answer.status === 0 && !isNew) return;
    const content = failed ? answer.message : JSON.stringify(answer, timeless);
    if (!isNew && content === this.#content) return;
    [this.#question, this.#content] = [asked, content];
    const parts = failed ? el("p.error", {}, content) : render(answer, isNew);
    keepingPlace(this.target, () => this.target.replaceChildren(...[parts].flat().filter(Boolean)));
  }

  showHint(text) {
    return this.show(text, async () => text, hint);
  }
}
