// One job's page: what it is, why it waits or ran where it did, and what it wrote.

import { html } from "./dom.js";
import { ran, waited } from "./panels.js";
import { NOTHING, date, duration, empty, number, pill, size, table, tolerance } from "./parts.js";

const KEPT_BYTES = 64 * 1024;
const STREAMS = { stdout: "Standard output", stderr: "Standard error", value: "Returned value" };
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

// The end of each stream of a job's latest attempt, gathered a piece at a time.
export class Output {
  attempt = 0;
  streams = {};
  problem = "";

  position() {
    return { attempt: this.attempt, stdout: this.streams.stdout?.end ?? 0, stderr: this.streams.stderr?.end ?? 0 };
  }

  add(piece) {
    if (piece.attempt !== this.attempt) this.streams = {};
    this.attempt = piece.attempt;
    this.problem = "";
    for (const name of Object.keys(STREAMS)) {
      const { base64, end, truncated } = piece[name];
      this.streams[name] = { bytes: ((this.streams[name]?.bytes ?? "") + atob(base64)).slice(-KEPT_BYTES), end, truncated };
    }
  }
}

function stream(name, { bytes, end, truncated }, id) {
  const text = new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)));
  return [
    html("h3", STREAMS[name]),
    end > bytes.length && html("p.muted", `The last ${size(bytes.length)} of ${size(end)}. For all of it: `, html("code", `edgebroker logs ${id}`)),
    html(`div.output.${name}`, html("pre", text.replace(TERMINAL_CODES, ""))),
    truncated && html("p.warning", name === "value" ? `Only its first ${size(end)} are shown.` : "It wrote more than its node keeps; the rest is gone."),
  ];
}

function why({ summary, choice, reason, policy }, job) {
  const score = (value) => (value === undefined ? NOTHING : Number(value).toFixed(2));
  const rows = (choice?.sites ?? []).map((option) => [
    [
      html(option.site === job.site ? "strong.clip.chosen" : "span.clip", option.site),
      html("span.muted.wrap", option.has_room ? "has room" : option.obstacle || "no room"),
    ],
    html(`span.dot.${option.tier || "removed"}`, option.tier),
    number(option.qos),
    number(option.free_cores),
    score(option.score),
  ]);
  if (choice?.hold_score !== undefined) rows.push([html("span.muted", "hold it back"), "", "", "", score(choice.hold_score)]);
  return [
    html("p.lead", summary),
    rows.length > 0 && table(["Site.grow", "Tier.optional", "QoS.number", "Free cores.number", "Score.number"], rows),
    job.sites_left_out > 0 && html("p.muted.foot", `For ${number(job.sites_left_out)} more sites: `, html("code", `edgebroker explain ${job.id}`)),
    policy && html("p.muted.foot", reason && `Decided by: ${reason} · `, `Policy: ${policy} · Flow weight: ${score(choice?.flow_weight)}`),
  ];
}

function facts(job) {
  const all = {
    Runs: html("code", job.work),
    Image: job.image,
    Owner: job.owner,
    Origin: job.origin,
    Host: job.host && `${job.host}, at ${job.site}`,
    Tolerance: tolerance(job.tolerance),
    Scenario: job.scenario,
    Cores: number(job.cores),
    Memory: job.memory_bytes > 0 && size(job.memory_bytes),
    Labels: job.labels.join(", "),
    Variables: job.variables,
    Deadline: duration(job.deadline_seconds),
    Waited: waited(job, job.now),
    Ran: job.attempts > 0 && ran(job, job.now),
    QoS: job.first_start && number(job.first_start.qos),
    Attempts: number(job.attempts),
    "Exit code": job.exit_code !== null && String(job.exit_code),
    Submitted: date(job.submitted_at),
    Ended: job.ended_at > 0 && date(job.ended_at),
  };
  return html("dl", Object.entries(all).map(([name, value]) => value && [html("dt", name), html("dd", value)]));
}

export function jobPage(job, output) {
  const card = (selector, title, ...content) => html(selector, html("header", html("h2", title)), content);
  const streams = Object.entries(output.streams).filter(([, kept]) => kept.end > 0);
  return [
    html(
      "section.whole",
      html("a", { href: "#" }, "← Overview"),
      html("h1", html("span.id", job.id), html("bdi.clip", { title: job.title }, job.title), pill(job.state)),
      job.message && html("p.warning.wrap", job.message),
    ),
    html(
      "div.wide.stack",
      card("section.card", job.state === "queued" ? "Why it waits" : job.host ? "Why it ran there" : "Why it did not run", why(job.explanation, job)),
      card(
        "section.card",
        "Output",
        streams.map(([name, kept]) => stream(name, kept, job.id)),
        output.problem ? html("p.warning", output.problem) : !streams.length && empty(job.ended_at ? "It wrote nothing." : "Nothing yet."),
      ),
    ),
    card("section.card.own-height", "Details", facts(job)),
  ];
}
