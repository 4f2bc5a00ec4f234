// A line chart of recent values. A null value leaves a gap.

import { fill, svg } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 160;
const MARGIN = { top: 10, right: 8, bottom: 22, left: 56 };
const SHORTEST_SPAN_SECONDS = 30;

/** Each point has a `time`, and a value under the `key` of each series. */
export function drawChart(container, points, { title, series, format, idleTop, seconds }) {
  const width = container.clientWidth;
  const end = points.at(-1)?.time ?? Date.now() / 1000;
  const span = Math.min(seconds, Math.max(end - (points[0]?.time ?? end), SHORTEST_SPAN_SECONDS));
  const highest = Math.max(0, ...series.flatMap(({ key }) => points.map((point) => point[key])));
  const top = roundedUp(highest || idleTop);
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => right - ((end - time) / span) * (right - left);
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const grid = [0, top / 2, top].map((value) => [
    svg("line.grid", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const times = [
    [span, "start"],
    [span / 2, "middle"],
    [0, "end"],
  ].map(([ago, anchor]) =>
    svg("text", { x: x(end - ago), y: HEIGHT - 4, "text-anchor": anchor }, clock(end - ago)),
  );
  const lines = series.map(({ key, tone, isFilled }) => {
    const place = (point) => `${x(point.time)},${y(point[key])}`;
    const strokes = unbrokenRuns(points, key).map((run) => {
      const path = `M${run.map(place).join("L")}`;
      const area = `${path}V${bottom}H${x(run[0].time)}Z`;
      return [isFilled && svg("path.area", { d: area }), svg("path.line", { d: path })];
    });
    const dots = points
      .filter((point) => point[key])
      .map((point) => {
        const tip = svg("title", `${clock(point.time)}  ${key} ${format(point[key])}`);
        return svg("circle", { cx: x(point.time), cy: y(point[key]), r: 2.5 }, tip);
      });
    return svg(`g.series.${tone}`, strokes, dots);
  });
  fill(
    container,
    svg("svg", { width, height: HEIGHT, role: "img", "aria-label": title }, grid, times, lines),
  );
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value || step === 10);
}

function unbrokenRuns(points, key) {
  const runs = [[]];
  for (const point of points) {
    if (point[key] === null) runs.push([]);
    else runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}
