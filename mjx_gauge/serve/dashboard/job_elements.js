// Text and controls for one job, shared by the table, the panel and the page that waits for a report.

import { html } from "./dom.js";
import { cancelJob, isOpen, restoreJob } from "./state.js";

export const formatJobLabel = (job) => `${job.experiment_name || "(no name)"}, step ${job.step}`;

export function renderStatus(job) {
  if (job.status === "finished" && job.contract_suspect) return html("span", { class: "bad" }, "contract suspect");
  if (job.stage !== "running") return html("span", { class: job.status }, job.stage ?? job.status);
  return html("span", {},
    html("progress", { value: job.progress, "aria-label": "Progress" }), `${Math.floor(job.progress * 100)}%`);
}

// The link opens one job's report, or the comparison of several.
export function renderReportLink(jobs, attributes, text) {
  const query = new URLSearchParams(jobs.map((job) => ["job", job.task_id]));
  return html("a", { href: `loading.html?${query}`, target: "_blank", ...attributes }, text);
}

// Cancel for an open job, Undo for a cancelled one, otherwise null.
export function renderCancelToggle(job, id) {
  if (!isOpen(job) && job.status !== "cancelled") return null;
  const [text, label, action] = isOpen(job) ? ["Cancel", "Cancel", cancelJob] : ["Undo", "Undo cancelling", restoreJob];
  const onclick = (event) => {
    if (event.detail <= 1) action(job); // the second click of a double click would reverse the first
  };
  return html("button", { id, onclick, "aria-label": `${label} job ${job.number}` }, text);
}
