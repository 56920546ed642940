// Numbers as people read them, and the small pieces that several views share.

import { html, svg } from "./dom.js";

export const NOTHING = "–";
const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const number = (value) => numbers.format(value);
export const cores = (value) => number(value >= 10 ? Math.round(value) : value);
export const counted = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const time = (seconds) => clock.format(seconds * 1000);
export const date = (seconds) => calendar.format(seconds * 1000);

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 120) return `${number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${number((seconds / 3600).toFixed(1))} h`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const TONES = {
  good: ["succeeded", "online", "serving", "pinned"],
  busy: ["running", "probation"],
  warn: ["queued", "paused", "draining", "drained"],
  bad: ["failed", "lost", "unhealthy", "offline", "rolled-back"],
};

export function pill(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return html(`span.pill.${tone}`, state);
}

export const tolerance = (name) => html(`span.dot.${name}`, name);
export const empty = (text) => html("p.empty", text);
export const within = (share) => Math.min(1, Math.max(0, share || 0));

export function bar(share) {
  return svg("svg.bar", { "aria-hidden": true }, svg("rect.fill", { width: percent(within(share), 1), height: "100%" }));
}

// A column's heading may end in classes, as in "Cores.number.optional".
export function table(columns, rows) {
  const parsed = columns.map((column) => column.split("."));
  const cell = (tag, index, content) => html([tag, ...parsed[index].slice(1)].join("."), content);
  return html(
    "table",
    html("thead", html("tr", parsed.map(([heading], index) => cell("th", index, heading)))),
    html("tbody", rows.map((row) => html("tr", row.map((content, index) => cell("td", index, content))))),
  );
}
