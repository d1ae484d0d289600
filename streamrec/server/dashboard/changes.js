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

function restoring(user, { item, type, rating, timestamp }) {
  return { type, user, item, timestamp, ...(type === "rate" && { rating }) };
}

/** A change has its `event`, what to say when it is `done`, and an `undo` or else a `warning`. */
export async function rating(user, { id: item, title, isKnown }, value) {
  const { statement, behavior } = await stored(user, item);
  const timestamp = statement?.timestamp ?? Date.now() / 1000;
  const was = statement?.type === "rate" ? ` It was ${exact(statement.rating)}.` : "";
  const change = {
    action: "Rate it",
    event: { user, item, rating: value, timestamp },
    done: `User ${user} now rates “${title || item}” ${value}.${was}`,
    undo: statement ? restoring(user, statement) : { type: "unrate", user, item, timestamp },
  };
  if (behavior.length && !statement) {
    const warning = `The rating will override user ${user}'s ${named(behavior)} on “${title || item}”. This cannot be undone.`;
    return { ...change, warning, undo: null };
  }
  if (isKnown === false) {
    const warning = `No item is known by the id or title “${item}”. Rating it makes a new item, which other users may then be shown.`;
    return { ...change, warning, action: "Make a new item" };
  }
  return change;
}

export async function removal(user, { id: item, title }) {
  const { statement, behavior } = await stored(user, item);
  const change = {
    action: "Remove it",
    event: { type: "unrate", user, item },
    done: `Removed “${title || item}” from user ${user}'s history.`,
  };
  if (behavior.length) {
    const warning = `This erases user ${user}'s ${named(behavior)} on “${title || item}”, and cannot be undone.`;
    return { ...change, warning };
  }
  if (!statement) throw new Error(`“${title || item}” is no longer in this history`);
  return { ...change, event: { ...change.event, timestamp: statement.timestamp }, undo: restoring(user, statement) };
}
