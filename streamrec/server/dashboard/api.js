// Calls to the worker. Paths are relative, so the dashboard works under a proxy's prefix too.

const KEY = "streamrec-key";
const TIMEOUT_MS = 60_000;

class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

async function call(path, body) {
  // With this header, the worker does not count the page's own queries among its users'.
  const headers = { "streamrec-dashboard": "1" };
  if (body) headers["content-type"] = "application/json";
  if (key.get()) {
    // A header holds bytes, and the worker reads them as UTF-8.
    headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key.get()))}`;
  }
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Refused(0, "the worker cannot be reached");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Refused(response.status, reply.error ?? `the answer had status ${response.status}`);
}

/** Parameters that are empty are left out, and a list repeats its name. */
export async function get(route, parameters = {}) {
  const pairs = Object.entries(parameters)
    .flatMap(([name, value]) => [value].flat().map((each) => [name, each]))
    .filter(([, value]) => value !== "" && value != null);
  return (await call(`v1/${route}?${new URLSearchParams(pairs)}`)).json();
}

export async function send(event) {
  return (await call("v1/events", event)).json();
}

/** A function that sums the samples of the metric with a name, where their labels pass a test. */
export async function metrics() {
  const text = await (await call("metrics")).text();
  const samples = [...text.matchAll(/^streamrec_(\w+)(.*) (\S+)$/gm)];
  return (name, passes = () => true) =>
    samples
      .filter(([, found, labels]) => found === name && passes(labels))
      .reduce((sum, [, , , value]) => sum + Number(value), 0);
}
