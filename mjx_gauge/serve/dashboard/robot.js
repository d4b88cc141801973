// The live view of the server's robot, its stop button and its queue of trials.

import { requestJson } from "./api.js";
import { byId, html, preserveFocus, renderIfChanged, svg } from "./dom.js";

const STATE_INTERVAL_MS = 250;
const TRIALS_INTERVAL_MS = 2000;
const TIMEOUT_MS = 3000;
const DOUBLE_CLICK_MS = 500;

const pollErrors = new Map(); // by route, so that one poll's success does not hide the other's failure
let isSubmitting = false;

async function post(route, body) {
  byId("action-error").textContent = "";
  try {
    await requestJson(route, { method: "POST", body, signal: body ? null : AbortSignal.timeout(TIMEOUT_MS) });
  } catch (error) {
    const advice = route === "robot/stop" ? " The robot may still be moving: press B on its remote." : "";
    byId("action-error").textContent = error.message + advice;
  }
  await refresh("trials", renderTrials);
}

async function refresh(route, render) {
  try {
    const content = await requestJson(route, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    preserveFocus(() => render(content));
    pollErrors.delete(route);
  } catch (error) {
    pollErrors.set(route, `This page is out of date: ${error.message}`);
  }
  const [text] = pollErrors.values();
  renderIfChanged(byId("poll-error"), text ?? null, () => text);
}

async function poll(route, render, interval) {
  await refresh(route, render);
  setTimeout(poll, interval, route, render, interval);
}

// Each submission moves the robot, so a double click must not queue two trials.
async function submitTrial(event) {
  event.preventDefault();
  if (isSubmitting) return;
  isSubmitting = true;
  const minimumDelay = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  await Promise.all([post("trials", new FormData(event.target)), minimumDelay]);
  isSubmitting = false;
}

function renderRobot({ network, plan, warning, pause_reason: pauseReason, trial, state, max_temperature: maxTemperature }) {
  const format = (value, digits) => value?.toFixed(digits) ?? "-";
  const progress = trial?.episode == null ? "" : `, episode ${Math.min(trial.episode + 1, plan.episodes)} of ${plan.episodes}`;
  const status = pauseReason ? `Paused. ${pauseReason}` : trial ? `Trial running: ${trial.stage}${progress}.` : "Idle.";
  renderIfChanged(byId("robot-status"), status, () => status);
  byId("setup").textContent = `Go2 on ${network}`;
  byId("warning").textContent = warning;
  byId("confirmation").hidden = !pauseReason;
  byId("body-state").textContent = state
    ? `tilt ${format(state.tilt, 2)} rad, battery ${format(state.battery, 0)} %`
    : "The robot does not answer.";
  byId("motors").tBodies[0].replaceChildren(
    ...(state?.motors ?? []).map(({ joint, position, torque, temperature }) =>
      html("tr", {}, html("td", {}, joint),
        html("td", { class: "number" }, format(position, 2)),
        html("td", { class: "number" }, format(torque, 1)),
        html("td", { class: temperature > maxTemperature ? "number bad" : "number" }, temperature))),
  );
  renderIfChanged(byId("floor"), trial?.pose ?? null, () => trial?.pose && drawFloor(plan.area, trial.pose));
}

// Seen from above, in meters, with x to the right.
function drawFloor([length, width], [x, y, heading]) {
  const bounds = { x: -length / 2, y: -width / 2, width: length, height: width };
  const label = `The robot is at ${x.toFixed(1)} m, ${y.toFixed(1)} m from the center`;
  return svg("svg", { viewBox: Object.values(bounds).join(" "), role: "img", "aria-label": label },
    svg("rect", bounds),
    svg("polygon", {
      points: "0.35,0 0.2,0.15 -0.35,0.15 -0.35,-0.15 0.2,-0.15",
      transform: `translate(${x} ${-y}) rotate(${(-heading * 180) / Math.PI})`,
    }));
}

function renderTrials(trials) {
  renderIfChanged(byId("trials"), trials, () =>
    trials.map(({ task_id: id, summary, ...trial }) =>
      html("li", {},
        html("b", {}, `${trial.number}. ${trial.experiment_name || trial.model_path}`),
        html("span", { class: trial.status }, trial.error ?? trial.status),
        summary && html("span", {}, `${summary.successes.measured} of ${summary.episodes} succeeded`),
        trial.has_report && html("a", { id: `report-${id}`, href: `trials/${id}/trial.html`, target: "_blank" }, "Report"),
        !trial.ended && html("button", { id: `cancel-${id}`, onclick: () => post(`trials/${id}/cancel`) }, "Cancel"))),
  );
}

byId("stop").onclick = () => post("robot/stop");
byId("confirm").onclick = () => post("robot/confirm");
byId("submit").onsubmit = submitTrial;
poll("robot", renderRobot, STATE_INTERVAL_MS);
poll("trials", renderTrials, TRIALS_INTERVAL_MS);
