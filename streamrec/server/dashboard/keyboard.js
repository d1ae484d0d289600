// A list is one stop for Tab. The arrow keys move among its rows, and along a row's controls.

const ROW = "[data-key]";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const rowsOf = (list) => [...list.querySelectorAll(ROW)];
const controlsOf = (row) => [...row.querySelectorAll("button, summary")];
const nearest = (all, at) => all[Math.min(Math.max(at, 0), all.length - 1)];

function makeTabStop(list, stop) {
  for (const control of rowsOf(list).flatMap(controlsOf)) control.tabIndex = control === stop ? 0 : -1;
}

/** Where the focus is, if it is in a row of this list. */
function placeIn(list) {
  const row = document.activeElement.closest(ROW);
  if (!list.contains(row)) return null;
  const column = controlsOf(row).indexOf(document.activeElement);
  return { key: row.dataset.key, row: rowsOf(list).indexOf(row), column };
}

export function navigable(list) {
  list.tabIndex = -1;
  list.addEventListener("focusin", ({ target }) => placeIn(list) && makeTabStop(list, target));
  list.addEventListener("keydown", (event) => {
    const [place, move] = [placeIn(list), MOVES[event.key]];
    if (!place || !move || event.altKey || event.metaKey) return;
    event.preventDefault();
    nearest(controlsOf(nearest(rowsOf(list), place.row + move[0])), place.column + move[1]).focus();
  });
}

/** Replaces a list's rows, and keeps the focus and whatever was unfolded. */
export function keepingPlace(list, replace) {
  const place = placeIn(list);
  const keyOf = (details) => details.closest(ROW)?.dataset.key;
  const unfolded = [...list.querySelectorAll("details[open]")].map(keyOf);
  replace();
  for (const details of list.querySelectorAll("details")) details.open = unfolded.includes(keyOf(details));
  const rows = rowsOf(list);
  if (rows.length) makeTabStop(list, controlsOf(rows[0])[0]);
  if (!place) return;
  // Where another item has taken the row, its name gets the focus: a second Enter must not change it.
  const same = rows.find(({ dataset }) => dataset.key === place.key);
  const row = same ?? nearest(rows, place.row);
  (row ? nearest(controlsOf(row), same ? place.column : 0) : list).focus({ preventScroll: true });
}
