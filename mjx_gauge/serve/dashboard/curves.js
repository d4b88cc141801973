// Score against training step, one chart for each experiment.

import { byId, html, renderIfChanged, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [360, 190, 40, 350, 10, 162];

export function describeSuite({ suite, engine }) {
  const formatCount = (items, noun) => `${items.length} ${noun}${items.length === 1 ? "" : "s"}`;
  const sizes = ["terrain", "friction", "seed"].map((noun) => formatCount(suite[`${noun}s`], noun));
  return `protocol ${suite.protocol} v${suite.protocol_version ?? 1}, engine ${engine}, ${sizes.join(", ")}`;
}

// Two contracts or robots can have one name, so the start of each content hash is shown.
function describeContract({ contract_name, content_hashes }) {
  if (!content_hashes) return "";
  const [contract, robot] = [content_hashes.contract, content_hashes.robot ?? "unknown"].map((hash) => hash.slice(0, 7));
  return `contract ${contract_name} (${contract}), robot ${robot}, `;
}

function renderChart(curve, score) {
  const { points } = curve;
  const values = points.map((point) => point.scores[score]);
  const [first, last] = [points[0].step, points.at(-1).step];
  const low = Math.floor(Math.min(...values) * 10) / 10;
  const high = Math.max(Math.ceil(Math.max(...values) * 10) / 10, low + 0.1);
  const x = (step) => LEFT + (RIGHT - LEFT) * (last > first ? (step - first) / (last - first) : 0.5);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * (value - low)) / (high - low);
  const bestIndex = values.indexOf(Math.max(...values));
  const best = points[bestIndex];
  // Every job has a point. The line joins the latest job of each step.
  const vertices = new Map(points.map((point, index) => [point.step, `${x(point.step)},${y(values[index])}`]));

  const renderGridLine = (value) => [
    svg("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, value.toFixed(2)),
  ];
  const renderStepLabel = (step, anchor) =>
    svg("text", { x: x(step), y: HEIGHT - 8, "text-anchor": anchor }, `step ${step}`);
  const renderPoint = ({ step, task_id, number }, index) =>
    svg("a", { href: `#${task_id}`, tabindex: -1 }, // the table has the same links
      svg("circle", { cx: x(step), cy: y(values[index]), r: points.length > 60 ? 2 : 4 }),
      svg("title", {}, `Job ${number}, step ${step}: ${values[index].toFixed(3)}`));

  return html("figure", {},
    html("figcaption", {},
      html("b", {}, curve.experiment_name || "(no name)"),
      `: best ${values[bestIndex].toFixed(3)} at step ${best.step}, `,
      html("a", { id: `best-${best.task_id}`, class: "unbroken", href: `#${best.task_id}` }, `job ${best.number}`),
      html("br"),
      html("small", {}, describeContract(curve), describeSuite(curve))),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
      [low, (low + high) / 2, high].flatMap(renderGridLine),
      last > first ? [renderStepLabel(first, "start"), renderStepLabel(last, "end")] : renderStepLabel(first, "middle"),
      svg("polyline", { points: [...vertices.values()].join(" ") }),
      points.map(renderPoint)));
}

export function renderCurves({ curves }) {
  const select = byId("score");
  const score = select.value;
  const names = [...new Set(["benchmark", ...curves.flatMap((curve) => Object.keys(curve.points[0].scores))])];
  renderIfChanged(select, names, () => names.map((name) => new Option(name, name, false, name === score)));
  const shown = curves.filter((curve) => select.value in curve.points[0].scores);
  const ids = shown.map((curve) => curve.points.map((point) => point.number));
  renderIfChanged(byId("curves"), [select.value, ids], () =>
    shown.length ? shown.map((curve) => renderChart(curve, select.value)) : html("small", {}, "No job has finished yet."));
}
