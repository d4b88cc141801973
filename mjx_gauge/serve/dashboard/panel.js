// The panel of the job that the URL's fragment names.

import { waitForArtifact } from "./api.js";
import { byId, html, renderIfChanged, showElapsedTime } from "./dom.js";
import { translateFieldNames } from "./form.js";
import { formatJobLabel, renderCancelToggle, renderReportLink, renderStatus } from "./job_elements.js";
import { deleteJob, isOpen } from "./state.js";

let requestedVideoRoute = null;

function stopVideo() {
  requestedVideoRoute = null;
  byId("video").hidden = true;
  byId("video").pause();
  byId("video-note").textContent = "";
}

async function playVideo(route, name) {
  const [player, note, video] = [byId("player"), byId("video-note"), byId("video")];
  stopVideo();
  requestedVideoRoute = route;
  const text = `Rendering ${name}. The episode is simulated again, which can take a minute…`;
  const rendering = showElapsedTime(note, text, waitForArtifact(route));
  player.scrollIntoView({ block: "nearest" });
  const failure = await rendering.catch((error) => error);
  if (requestedVideoRoute !== route) return;
  note.textContent = failure?.message ?? name;
  if (!failure) Object.assign(video, { src: route, hidden: false });
  player.scrollIntoView({ block: "nearest" });
}

byId("video").onerror = () => (byId("video-note").textContent = "This browser could not load or decode the video.");

function renderResult(job) {
  const renderEpisode = ({ name, status, quality }, index) => {
    const onclick = () => playVideo(`jobs/${job.task_id}/videos/${index}`, name);
    const statusClass = status === "fell" || status === "diverged" ? "bad" : "pending";
    return html("li", { class: "episode" },
      html("button", { onclick, "aria-label": `Watch ${name}` }, "Watch"),
      html("span", {}, `${name} `,
        html("span", { class: `unbroken ${statusClass}` }, `${status}, quality ${quality.toFixed(3)}`)));
  };
  return [
    html("h3", {}, "Scores"),
    html("div", { class: "scores" },
      Object.entries(job.scores).map(([name, score]) => html("div", {}, name, html("b", {}, score.toFixed(3))))),
    job.contract_suspect && html("p", { class: "bad" },
      "Contract suspect. ", (job.contract_faults ?? []).map(({ message }) => `${message} `), "Run mjx-gauge check."),
    html("h3", {}, "Worst episodes"),
    html("ul", {}, job.episodes.map(renderEpisode)),
  ];
}

function renderDetails(job) {
  const checks = job.preflight ?? [];
  const renderCheck = ({ passed, text }) =>
    html("li", {},
      html("span", { class: passed ? "good" : "bad" }, passed ? "passed " : "failed "), translateFieldNames(text));
  const isFinished = job.status === "finished";
  const confirmDeletion = () => {
    if (confirm(`Delete job ${job.number}, its policy and its result?`)) deleteJob(job);
  };
  return [
    html("p", {}, `${job.model_path}, protocol ${job.protocol} v${job.protocol_version}, engine ${job.engine}. `,
      html("small", {}, `Submitted ${new Date(job.submitted * 1000).toLocaleString()}`)),
    html("p", { class: "actions" },
      renderCancelToggle(job, "job-toggle"),
      html("span", { id: "job-status" }),
      isFinished && [renderReportLink([job], {}, "Open the report"),
        html("a", { href: `jobs/${job.task_id}/results.json`, download: "" }, "Download results.json")],
      !isOpen(job) && html("button", { id: "job-delete", onclick: confirmDeletion }, "Delete")),
    job.status === "error" && checks.every((check) => check.passed) &&
      html("p", { class: "bad" }, translateFieldNames(job.error)),
    checks.length > 0 && [html("h3", {}, "Pre-flight"), html("ul", { id: "preflight" }, checks.map(renderCheck))],
    isFinished && renderResult(job),
  ];
}

export function renderPanel({ openedId, openedJob: job }) {
  const title = job ? `Job ${job.number}: ${formatJobLabel(job)}` : "No such job";
  byId("job").hidden = !openedId;
  renderIfChanged(byId("job-title"), [openedId, title], () => {
    stopVideo();
    document.title = openedId ? `${title} - mjx-gauge` : "mjx-gauge";
    return title;
  });
  renderIfChanged(byId("job-facts"), [openedId, job?.status, job?.preflight], () =>
    job ? renderDetails(job) : html("p", {}, "This job has been deleted, or its link is from another server."));
  if (job) renderIfChanged(byId("job-status"), [job.stage, job.progress], () => renderStatus(job));
}

export function focusPanel() {
  byId("job").scrollIntoView({ block: "start" });
  byId("job-title").focus({ preventScroll: true });
}
