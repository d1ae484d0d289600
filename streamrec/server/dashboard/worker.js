// What the panels need to know of the worker: its settings, and what this page's key may do.

import { get } from "./api.js";

export const worker = {
  readOnly: true,
  /** The declared or inferred range of ratings, if there is one. */
  scale: null,
  pipelines: {},
  experiments: {},
  components: [],
  /** A few to try. */
  users: [],
};

/** Only a restart changes these. */
export async function readInstallation() {
  const [access, { components }] = await Promise.all([get("access"), get("plugins")]);
  Object.assign(worker, { readOnly: access.read_only, components });
}

/** SIGHUP changes these too. */
export async function readPipelines() {
  const { pipelines, experiments } = await get("overview", { n: 0 });
  Object.assign(worker, { pipelines, experiments });
}

export async function findUsers() {
  worker.users = (await get("overview")).users;
}

/** The names of the components of one kind. The read-only key may choose none. */
export function installed(kind) {
  const allowed = worker.readOnly ? [] : worker.components;
  return allowed.filter((each) => each.kind === kind).map(({ name }) => name).sort();
}
