// Polls the server and renders the page.

import { describeSuite, renderCurves } from "./curves.js";
import { byId, html, preserveFocus, renderIfChanged } from "./dom.js";
import { renderForm } from "./form.js";
import { focusPanel, renderPanel } from "./panel.js";
import { dismissActionError, refresh, setPointerOverTable, showMoreJobs, state, updates } from "./state.js";
import { renderTable } from "./table.js";

const POLL_INTERVAL_MS = 1000;
let focusedJobId = "";

function renderAlerts({ pollError, lastPollTime, actionError }) {
  const cause = pollError?.status ? pollError.message : "The connection to the server is lost. Its jobs are kept.";
  const age = lastPollTime ? ` This page shows the state at ${lastPollTime.toLocaleTimeString()}.` : "";
  const pollText = pollError ? `${cause}${age} Retrying…` : "";
  renderIfChanged(byId("poll-error"), pollText, () => pollText || null);
  renderIfChanged(byId("action-error"), actionError, () =>
    actionError ? [`${actionError} `, html("button", { onclick: dismissActionError }, "Dismiss")] : null);
}

function renderPage() {
  preserveFocus(() => {
    renderAlerts(state);
    if (!state.server) return;
    renderIfChanged(byId("setup"), state.server.suite, () => `New jobs: ${describeSuite(state.server)}`);
    byId("robot-link").hidden = !state.server.has_robot;
    renderForm(state);
    renderPanel(state);
    renderTable(state);
    renderCurves(state);
  });
  if (state.openedId && state.openedId !== focusedJobId) focusPanel();
  focusedJobId = state.openedId;
}

updates.addEventListener("change", renderPage);
byId("score").onchange = renderPage;
byId("more").onclick = showMoreJobs;
// After a tap, a touch screen sends mouseenter too, and no mouseleave until a tap elsewhere.
byId("jobs").onmouseenter = () => setPointerOverTable(true);
byId("jobs").onmouseleave = () => setPointerOverTable(false);
onhashchange = refresh;
// A link to the job that is already open causes no hashchange.
onclick = (event) => {
  if (event.target.closest("a")?.getAttribute("href") === `#${state.openedId}`) {
    event.preventDefault();
    focusPanel();
  }
};
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
}
