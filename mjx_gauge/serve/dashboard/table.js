// The table of jobs, and the selection of jobs to compare.

import { byId, html, renderIfChanged } from "./dom.js";
import { translateFieldNames } from "./form.js";
import { renderCancelToggle, renderReportLink, renderStatus } from "./job_elements.js";
import { setJobChecked } from "./state.js";

function renderCells(job) {
  const { task_id: id, number } = job;
  const isFinished = job.status === "finished";
  const renderTruncatedCell = (name, text, title) => html("td", { class: `${name} truncated`, title }, text);
  const onchange = (event) => setJobChecked(job, event.target.checked);
  return [
    html("td", { class: "selection" },
      isFinished && html("input", { id: `check-${id}`, type: "checkbox", "aria-label": `Compare job ${number}`, onchange })),
    html("td", { class: "job" }, html("a", { id: `open-${id}`, href: `#${id}` }, `Job ${number}`)),
    renderTruncatedCell("experiment", job.experiment_name, job.experiment_name),
    html("td", { class: "step number" }, job.step),
    renderTruncatedCell("policy", job.model_path.split(/[\\/]/).findLast(Boolean), job.model_path),
    html("td", { class: "status", title: translateFieldNames(job.error ?? "") }),
    html("td", { class: "score number" }, job.scores?.benchmark.toFixed(3)),
    html("td", { class: "action" },
      renderCancelToggle(job, `toggle-${id}`),
      isFinished && renderReportLink([job], { id: `report-${id}`, "aria-label": `Report of job ${number}` }, "Report")),
  ];
}

function renderComparisonPrompt(jobs) {
  if (jobs.length < 2) return html("small", {}, "Select two or more finished jobs to compare them.");
  return [
    renderReportLink(jobs, { id: "compare", class: "primary" }, `Compare ${jobs.length} jobs`),
    html("small", {}, `The baseline is job ${jobs[0].number}, which was selected first.`),
  ];
}

export function renderTable({ jobs, counts, hasMoreJobs, openedId, checkedJobs }) {
  const summary = Object.entries(counts).filter(([, count]) => count).map(([name, count]) => `${count} ${name}`);
  renderIfChanged(byId("counts"), summary, () => summary.join(", ") || "none yet");
  byId("more").hidden = !hasMoreJobs;
  renderIfChanged(byId("comparison"), [...checkedJobs.keys()], () => renderComparisonPrompt([...checkedJobs.values()]));

  const body = byId("jobs").tBodies[0];
  const rows = new Map([...body.rows].map((row) => [row.dataset.id, row]));
  jobs.forEach((job, index) => {
    const id = job.task_id;
    const row = rows.get(id) ?? html("tr", { "data-id": id, "data-focus-fallback": `open-${id}` });
    if (body.rows[index] !== row) body.insertBefore(row, body.rows[index] ?? null);
    row.setAttribute("aria-current", id === openedId);
    renderIfChanged(row, job.status, () => renderCells(job));
    renderIfChanged(row.querySelector(".status"), [job.stage, job.progress], () => renderStatus(job));
    if (job.status === "finished") byId(`check-${id}`).checked = checkedJobs.has(id);
  });
  while (body.rows.length > jobs.length) body.lastElementChild.remove();
}
