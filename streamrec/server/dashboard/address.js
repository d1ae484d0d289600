// The address holds the view. Controls only change the address, and the panels follow it.

const current = () => new URLSearchParams(location.hash.slice(1));

/** Null for what the address does not name. */
export const chosen = (name) => current().get(name);

function changed(values) {
  const address = current();
  for (const [name, value] of Object.entries(values)) {
    if (value === null) address.delete(name);
    else address.set(name, value);
  }
  return `#${address}`;
}

/** Goes to a view that the browser's Back leaves again. Null removes a name. */
export function choose(values) {
  const hash = changed(values);
  if (hash !== location.hash) history.pushState(null, "", hash);
  dispatchEvent(new Event("hashchange"));
}

/** Writes a default into the address, so that a reload or a link shows the same. */
export function assume(name, value) {
  if (chosen(name) === null && value !== undefined) history.replaceState(null, "", changed({ [name]: value }));
}
