// The page's copy of the server's state, and the actions that change it. `updates` emits "change" after each change.

import { pollJson, request } from "./api.js";

const [PAGE_SIZE, MAX_JOBS] = [200, 10000];

export const updates = new EventTarget();
export const state = {
  server: null, // GET /server
  counts: {},
  jobs: [], // in display order
  hasMoreJobs: false,
  curves: [],
  openedId: "",
  openedJob: null, // null if `openedId` names no job
  checkedJobs: new Map(), // to compare, by id, in the order of selection
  pollError: null,
  lastPollTime: null,
  actionError: "",
};

// Jobs cancelled from this page keep their row's position, so that no other job's button moves under the pointer.
const pinnedIds = new Set();
// For the same reason, jobs that leave the queue keep their position while the pointer is over the table.
let [queuedIds, isPointerOverTable] = [new Set(), false];
let [limit, curvesRevision, pollCount, pendingActionCount, actionQueue] = [PAGE_SIZE, null, 0, 0, Promise.resolve()];

export const isOpen = (job) => job.status === "pending" || job.status === "processing";

function notifyChange(changes) {
  Object.assign(state, changes);
  updates.dispatchEvent(new Event("change"));
}

function sortJobs(jobs) {
  const keepsPosition = (job) =>
    (job.status === "cancelled" && pinnedIds.has(job.task_id)) || (isPointerOverTable && queuedIds.has(job.task_id));
  queuedIds = new Set(jobs.filter((job) => isOpen(job) || keepsPosition(job)).map((job) => job.task_id));
  const isQueued = (job) => queuedIds.has(job.task_id);
  return jobs.toSorted((a, b) => isQueued(b) - isQueued(a) || (isQueued(a) ? 1 : -1) * (a.number - b.number));
}

async function fetchJob(id) {
  if (!/^[\w-]+$/.test(id)) return null;
  return pollJson(`jobs/${id}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
}

async function fetchState() {
  const openedId = location.hash.slice(1);
  const server = state.pollError || !state.server ? await pollJson("server") : state.server; // it may have restarted
  const { counts, jobs, results_revision: revision } = await pollJson(`jobs?limit=${limit}`);
  const findJob = (id) => jobs.find((job) => job.task_id === id);
  const hasMoreJobs = jobs.length === limit && limit < MAX_JOBS;
  if (hasMoreJobs) {
    const unlistedIds = [...pinnedIds].filter((id) => !findJob(id));
    jobs.push(...(await Promise.all(unlistedIds.map(fetchJob))).filter(Boolean));
  }
  const openedJob = findJob(openedId) ?? (await fetchJob(openedId));
  const curves = revision === curvesRevision ? state.curves : await pollJson("experiments");
  return [revision, { server, counts, jobs, hasMoreJobs, curves, openedId, openedJob }];
}

export async function refresh() {
  if (pendingActionCount) return; // the last action refreshes
  const pollIndex = ++pollCount;
  const outcome = await fetchState().catch((error) => error);
  if (pollIndex !== pollCount) return; // a later poll or an action has made the response stale
  if (outcome instanceof Error) return notifyChange({ pollError: outcome });
  const [revision, changes] = outcome;
  curvesRevision = revision;
  const finishedIds = new Set(changes.curves.flatMap((curve) => curve.points.map((point) => point.task_id)));
  for (const id of state.checkedJobs.keys()) if (!finishedIds.has(id)) state.checkedJobs.delete(id);
  notifyChange({ ...changes, jobs: sortJobs(changes.jobs), pollError: null, lastPollTime: new Date() });
}

// Show `status` for `job` before the server has answered, and revert it if the request fails. Requests stay in order.
function runAction(job, verb, route, method, status) {
  const setStatus = (value) => {
    const apply = (other) => (other?.task_id === job.task_id ? { ...other, status: value, stage: null } : other);
    return { jobs: state.jobs.map(apply), openedJob: apply(state.openedJob) };
  };
  pollCount++;
  pendingActionCount++;
  notifyChange({ ...setStatus(status), actionError: "" });
  actionQueue = actionQueue.then(async () => {
    await request(route, { method }).catch((error) =>
      notifyChange({ ...setStatus(job.status), actionError: `Job ${job.number} was not ${verb}. ${error.message}` }));
    pendingActionCount--;
    refresh();
  });
}

export function cancelJob(job) {
  pinnedIds.add(job.task_id);
  runAction(job, "cancelled", `jobs/${job.task_id}/cancel`, "POST", "cancelled");
}

export const restoreJob = (job) => runAction(job, "restored", `jobs/${job.task_id}/restore`, "POST", "pending");

export const deleteJob = (job) => runAction(job, "deleted", `jobs/${job.task_id}`, "DELETE", "deleting");

export function setJobChecked(job, isChecked) {
  if (isChecked) state.checkedJobs.set(job.task_id, job);
  else state.checkedJobs.delete(job.task_id);
  notifyChange();
}

export function setPointerOverTable(isOver) {
  isPointerOverTable = isOver;
}

export const dismissActionError = () => notifyChange({ actionError: "" });

export function showMoreJobs() {
  limit += PAGE_SIZE;
  refresh();
}
