// The overview's lists: the queue, jobs, nodes, scenario shares and models.

import { html, svg } from "./dom.js";
import { NOTHING, bar, cores, counted, date, duration, empty, number, percent, pill, size, table, tolerance, within } from "./parts.js";

const jobLink = (job) => html("a.clip", { href: `#job=${job.id}`, title: job.title }, html("span.id", job.id), html("bdi", job.title));

export function waited(job, now) {
  const waiting = job.state === "queued" || (job.state === "running" && job.start_pending);
  if (!waiting && !job.first_start) return NOTHING;
  const seconds = waiting ? now - job.queued_at : job.first_start.wait_seconds;
  const late = waiting ? seconds > job.deadline_seconds : job.first_start.late;
  return late ? html("span.overdue", { title: `Its deadline is ${duration(job.deadline_seconds)}` }, duration(seconds)) : duration(seconds);
}

export function ran(job, now) {
  if (job.state === "running") return job.start_pending ? NOTHING : duration(now - job.started_at);
  return job.run_seconds ? duration(job.run_seconds) : NOTHING;
}

export function summary(fleet) {
  const total = (key) => fleet.tiers.reduce((sum, tier) => sum + tier[key], 0);
  const store = fleet.store_is_full ? "the store is full" : `store ${size(fleet.stored_bytes)} of ${size(fleet.budget_bytes)}`;
  return `${counted(total("site_count"), "site")} · ${counted(total("hosts"), "host")} · ${cores(total("free_cores"))} of ${cores(total("offered_cores"))} cores free · ${store}`;
}

export function queue(fleet) {
  const counts = Object.entries(fleet.waiting).reverse();
  const rows = fleet.queue.map((job) => [jobLink(job), html("span.clip.short", job.origin), waited(job, fleet.now)]);
  return [
    html("div.counts", counts.map(([name, count]) => html("div", html("p.figure", number(count)), tolerance(name)))),
    rows.length ? table(["Oldest.grow", "From", "Waited.number"], rows) : empty("No job is waiting."),
    fleet.queued > rows.length && html("p.muted.foot", `and ${number(fleet.queued - rows.length)} more`),
  ];
}

export function jobs({ jobs, now }) {
  if (!jobs.length) return empty("None lately.");
  return table(
    ["Job.grow", "State", "Tolerance.optional", "Route.optional", "Cores.number.optional", "QoS.number.optional", "Waited.number", "Ran.number.optional"],
    jobs.map((job) => [
      jobLink(job),
      pill(job.state),
      tolerance(job.tolerance),
      html("span.clip.medium", job.origin, job.site && job.site !== job.origin && ` → ${job.site}`),
      number(job.cores),
      job.first_start ? number(job.first_start.qos) : NOTHING,
      waited(job, now),
      ran(job, now),
    ]),
  );
}

function hostCells(node) {
  const cells = node.hosts.map(([name, free, total]) => {
    const taken = percent(within(1 - free / total));
    return svg("svg.host", svg("title", `${name}: ${number(free)} of ${number(total)} cores free`), svg("rect", { width: "100%", height: taken }));
  });
  const more = node.host_count - cells.length;
  return html(`div.hosts.${node.state === "online" ? node.tier : "plain"}`, cells, more > 0 && html("span.muted", `+${number(more)}`));
}

export function nodes({ nodes, found, page, pages }) {
  if (!found) return empty(["No such node. Start one with ", html("code", "edgebroker node"), "."]);
  const turn = (label, to) => html("button", { "data-page": to }, (to < 0 || to >= pages) && { disabled: "" }, label);
  const rows = nodes.map((node) => {
    const notes = [node.message, ...node.labels].filter(Boolean).join(" · ");
    return [
      [html("strong.clip", { title: node.name }, node.name), notes && html("bdi.muted.clip", { title: notes }, notes)],
      pill(node.state),
      html("span.clip.short", { title: node.site }, node.site),
      hostCells(node),
      `${cores(node.free_cores)} of ${cores(node.cores)}`,
      number(node.running),
    ];
  });
  return [
    table(["Node.grow", "State", "Site.optional", "Hosts.optional", "Free cores.number", "Jobs.number.optional"], rows),
    pages > 1 && html("div.between.foot", html("span.muted", `${counted(found, "node")}, page ${page + 1} of ${pages}`), html("div", turn("Previous", page - 1), " ", turn("Next", page + 1))),
  ];
}

function layerRow(layer, reach) {
  const at = (weight) => (weight + reach) / (2 * reach);
  const bounds = `${layer.low.toFixed(2)} to ${layer.high.toFixed(2)}`;
  const gauge = svg(
    "svg.gauge",
    { role: "img", "aria-label": `bounds ${bounds}` },
    svg("title", `Bounds: ${bounds}`),
    svg("line", { x1: 0, x2: "100%", y1: 6, y2: 6 }),
    svg("line", { x1: "50%", x2: "50%", y1: 0, y2: 12 }),
    svg("rect", { x: percent(at(layer.low), 1), width: percent(at(layer.high) - at(layer.low), 1), y: 1, height: 10, rx: 3 }),
    svg("circle", { cx: percent(at(layer.weight), 1), cy: 6, r: 3.5 }),
  );
  const figure = (text) => html("span.number", text);
  return html(`div.layer.${layer.tolerance}`, tolerance(layer.tolerance), bar(layer.share), figure(percent(layer.share)), gauge, figure(layer.weight.toFixed(1)));
}

export function scenarios({ scenarios }) {
  const widest = Math.max(...scenarios.flatMap(({ layers }) => layers.flatMap((layer) => [-layer.low, layer.high])));
  const scenario = ({ name, importance, wanted_share, layers }) => {
    const share = percent(layers.reduce((sum, layer) => sum + layer.share, 0));
    const wish = wanted_share ? ` · wants ${percent(wanted_share)}` : importance === "normal" ? "" : ` · ${importance} importance`;
    return html(
      "div.scenario",
      html("div.between", html("strong.clip", { title: name }, name), html("span.muted", share, wish)),
      layers.map((layer) => layerRow(layer, widest || 1)).reverse(),
    );
  };
  return [
    html("div.layer.heading", html("span"), html("span", "Near cores in use"), html("span", "Flow weight")),
    html("div.scroll", scenarios.map(scenario)),
    html("p.muted.foot", widest ? `A dot is a weight, and its band the bounds, on a scale of ±${number(widest)}.` : "No scenario has a share or an importance, so no flow weights are set.", " Jobs that name no scenario are not listed."),
  ];
}

function losses(pairs) {
  const worst = Math.max(...pairs.map(([, loss]) => Number(loss) || 0));
  return pairs.map(([name, loss]) => html("div.trial", html("bdi.clip", name), bar(loss / worst), html("span.number", Number(loss).toFixed(3))));
}

function model({ version, state, pushed_by, pushed_at, message, evidence, probation }) {
  return html(
    "div.model",
    html("div.between", html("strong.clip", { title: version }, version), pill(state)),
    html("p.muted", pushed_by ? `From ${pushed_by}, ${date(pushed_at)}` : "The broker started with it."),
    message && html("p.warning", message),
    evidence?.summary && html("p", evidence.summary),
    evidence?.trials.length > 0 && [
      html("p.muted", `Trained on ${number(evidence.training_jobs)}; loss on ${counted(evidence.test_jobs, "replayed job")}:`),
      losses(evidence.trials.map((trial) => [trial.policy, trial.loss])),
    ],
    probation?.windows > 1 && [
      html("p.muted", `Live loss on ${counted(probation.jobs, "job")}, in ${probation.windows} windows:`),
      losses([["this model", probation.loss], ["previous", probation.previous_loss]]),
    ],
  );
}

export function models(fleet) {
  return [
    fleet.fallbacks > 0 && html("p.warning", `The model has given way to the thrifty rule ${counted(fleet.fallbacks, "time")}.`),
    html("div.scroll", fleet.models.map(model)),
  ];
}
