// The events that rate or remove an item, and those that take that back.
//
// Of two events with the same timestamp the later one wins. So a change that keeps the old rating's
// timestamp can be undone exactly, and its undo loses to whatever the real user has done since.

import { get } from "./api.js";
import { count, exact } from "./format.js";

const isStatement = ({ type }) => type === "rate" || type === "like";

/** The user's rating or like of an item, and the behaviour that an `unrate` would erase with it. */
async function stored(user, item) {
  const { interactions, stale } = await get("interactions", { user, fresh: true, wait: 5 });
  if (stale) throw new Error("the worker is behind the log, so it cannot tell what this would replace");
  const rows = interactions.filter((row) => row.item === item && row.type !== "impression");
  return { statement: rows.find(isStatement), behavior: rows.filter((row) => !isStatement(row)) };
}

function named(behavior) {
  const byType = Map.groupBy(behavior, ({ type }) => type);
  return [...byType].map(([type, rows]) => count(rows.length, `${type} event`)).join(" and ");
}

/** An undo that sends a rating or like again as it was. */
function restoring(user, { item, type, rating, timestamp }) {
  return () => ({ event: { type, user, item, timestamp, ...(type === "rate" && { rating }) } });
}

/** An undo that removes a new rating, whose timestamp only the worker knows. */
function withdrawing(user, item, value) {
  return async () => {
    const { statement } = await stored(user, item);
    if (statement?.rating !== value) throw new Error("that rating has changed since");
    return { event: { type: "unrate", user, item, timestamp: statement.timestamp } };
  };
}

/** A change has its `event` and what to say when it is `done`. It may have an `undo`, and a `warning`. */
export async function rating(user, { id: item, title, isKnown }, value) {
  const { statement, behavior } = await stored(user, item);
  const name = `“${title || item}”`;
  const event = { user, item, rating: value, timestamp: statement?.timestamp };
  const was = statement?.type === "rate" ? ` It was ${exact(statement.rating)}.` : "";
  const done = `Rated ${name} ${value} as user ${user}.${was}`;
  if (statement) return { event, done, undo: restoring(user, statement) };
  if (behavior.length) {
    const warning = `This overrides user ${user}'s ${named(behavior)} on ${name}, and cannot be undone.`;
    return { event, done, warning, action: "Rate it" };
  }
  const undo = withdrawing(user, item, value);
  if (isKnown) return { event, done, undo };
  const warning = `No item is known as ${name}. Rating it makes a new item, which other users may be shown.`;
  return { event, done, undo, warning, action: "Make a new item" };
}

export async function removal(user, { id: item, title }) {
  const { statement, behavior } = await stored(user, item);
  const name = `“${title || item}”`;
  const event = { type: "unrate", user, item };
  const done = `Removed ${name} from user ${user}'s history.`;
  if (behavior.length) {
    const warning = `This erases user ${user}'s ${named(behavior)} on ${name}, and cannot be undone.`;
    return { event, done, warning, action: "Remove it" };
  }
  if (!statement) throw new Error(`${name} is no longer in this history`);
  return { event: { ...event, timestamp: statement.timestamp }, done, undo: restoring(user, statement) };
}
