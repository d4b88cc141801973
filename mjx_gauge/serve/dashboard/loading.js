// Shows the progress of rendering one job's report or several jobs' comparison, then opens it.

import { requestJson, waitForArtifact } from "./api.js";
import { byId, showElapsedTime } from "./dom.js";
import { formatJobLabel } from "./job_elements.js";

const ids = new URLSearchParams(location.search).getAll("job");
try {
  const jobRoute = `jobs/${encodeURIComponent(ids[0])}`;
  const [route, subject] = ids.length === 1
    ? [`${jobRoute}/report`, `the report of ${formatJobLabel(await requestJson(jobRoute))}`]
    : [`compare${location.search}`, `the comparison of ${ids.length} jobs`];
  await showElapsedTime(byId("progress"), `Rendering ${subject}…`, waitForArtifact(route));
  location.replace(route);
} catch (error) {
  byId("progress").textContent = "";
  byId("error").textContent = error.message;
}
