// Loss, QoS, lateness and the queue over time.

import { html, svg } from "./dom.js";
import { NOTHING, counted, number, percent, time } from "./parts.js";

const SHORTEST_SPAN = 30;

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

// Unbroken runs of points: a time with no jobs is a gap, not a zero.
function runs(points, key) {
  const found = [[]];
  for (const point of points) point[key] === null ? found.push([]) : found.at(-1).push(point);
  return found.filter((run) => run.length);
}

function plot(series, keys, least, format) {
  const points = series.points.map((point, index) => ({ ...point, since: series.points[index - 1]?.time ?? series.from }));
  const end = series.whole.time;
  const start = Math.min(series.from, end - SHORTEST_SPAN);
  const top = roundUp(Math.max(least, ...points.flatMap((point) => keys.map((key) => point[key]))));
  const x = (when) => ((100 * (when - start)) / (end - start)).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const lines = keys.flatMap((key) =>
    runs(points, key).map((run) => {
      const path = `M${x(run[0].since)},${y(run[0][key])}${run.map((point) => `L${x(point.time)},${y(point[key])}`).join("")}`;
      return svg(`g.${key}`, svg("path.area", { d: `${path}V100H${x(run[0].since)}Z` }), svg("path.line", { d: path }));
    }),
  );
  const hints = points.map((point) => {
    const from = x(point.since);
    const values = keys.map((key) => `${key} ${point[key] === null ? NOTHING : format(point[key])}`);
    const area = { x: from, width: Math.max(0, x(point.time) - from), height: 100 };
    return svg("rect.hint", area, svg("title", `${time(point.time)}: ${values.join(", ")}`));
  });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${keys.join(" and ")} over time` };
  return html(
    "div.plot",
    html("div.scale", html("span", format(top)), html("span", format(0))),
    svg("svg", frame, svg("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }), lines, hints),
    html("div.times", html("span", time(start)), html("span", "now")),
  );
}

function card(title, meaning, figure, chart) {
  return html("div.card.chart", html("h3", title, html("span.muted", meaning)), html("p.figure", figure), chart);
}

export function charts(series) {
  const { whole } = series;
  const figure = (value, format) => (value === null ? NOTHING : format(value));
  const precise = (value) => value.toFixed(3);
  const gauge = (key) => html("span", number(whole[key]), html(`small.dot.${key}`, key));
  return [
    card("Loss", "QoS lost + late", figure(whole.loss, precise), plot(series, ["loss"], 0.1, number)),
    card("QoS", `of ${counted(whole.started, "start")}`, figure(whole.qos, precise), plot(series, ["qos"], 1, number)),
    card("Late", "past their deadline", figure(whole.late, (share) => percent(share, 1)), plot(series, ["late"], 0.1, percent)),
    card("Jobs", "now", [gauge("running"), gauge("queued")], plot(series, ["running", "queued"], 4, number)),
  ];
}
