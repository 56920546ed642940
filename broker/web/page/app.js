// Signs in, follows the address, and refreshes the view that is open.

import { charts } from "./charts.js";
import { byId, html, show } from "./dom.js";
import { Output, jobPage } from "./job.js";
import * as panels from "./panels.js";
import { drawLinks, sites } from "./sites.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 15_000;
const TOKEN_PATTERN = /^[!-~]{1,256}$/;

const settings = { window: "5m", show: "recent", site: "", find: "", page: 0 };
let jobId = null;
let output = new Output();
let timer = 0;
let round = new AbortController();

class Refusal extends Error {
  constructor(status, message, reason) {
    super(message);
    this.reason = reason;
    this.status = status;
  }
}

async function get(view, parameters, signal) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`api/${view}?${new URLSearchParams(parameters)}`, { headers, signal });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error, answer.reason);
  return answer;
}

function open(view) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
  byId("go").hidden = byId("status").hidden = view === "sign-in";
}

function report(status, tone, problem = "") {
  byId("status").className = `pill ${tone}`;
  show(byId("status"), status);
  show(byId("problem"), problem);
  byId("problem").hidden = !problem;
  document.body.classList.toggle("stale", tone !== "good");
}

async function showOverview(signal) {
  const [fleet, series, jobs, nodes] = await Promise.all([
    get("fleet", { site: settings.site }, signal),
    get("series", { window: settings.window }, signal),
    get("jobs", { show: settings.show }, signal),
    get("nodes", { find: settings.find, page: settings.page }, signal),
  ]);
  const parts = {
    summary: panels.summary(fleet),
    charts: charts(series),
    sites: sites(fleet),
    queue: panels.queue(fleet),
    jobs: panels.jobs(jobs),
    scenarios: panels.scenarios(fleet),
    nodes: panels.nodes(nodes),
    models: panels.models(fleet),
  };
  for (const [id, content] of Object.entries(parts)) show(byId(id), content);
  for (const tab of document.querySelectorAll(".tabs button")) {
    tab.setAttribute("aria-pressed", settings[tab.parentNode.dataset.setting] === tab.value);
  }
  open("overview");
  drawLinks();
}

async function showJob(signal) {
  const job = await get("job", { id: jobId }, signal);
  // Once all of an ended job's output is here, there is no more to ask for.
  if (!output.complete) {
    try {
      output.add(await get("output", { id: jobId, ...output.position() }, signal));
      output.complete = job.ended_at > 0;
    } catch (error) {
      if (error.status !== 409) throw error;
      output.complete = error.reason === "RESULT_EVICTED";
      output.problem = output.complete
        ? "Its output was delivered, and later evicted to free storage."
        : `Its output cannot be read just now: ${job.host} is not answering.`;
    }
  }
  show(byId("job"), jobPage(job, output));
  open("job");
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function signOut(why) {
  sessionStorage.removeItem("token");
  output = new Output();
  for (const id of ["summary", "charts", "sites", "links", "queue", "jobs", "scenarios", "nodes", "models", "job"]) show(byId(id));
  open("sign-in");
  report("", "good", why);
}

function explainFailure(error) {
  if (error.status === 401 || error.status === 403) return signOut(sentence(error.message));
  if (error.status === 400 || error.status === 404) {
    show(byId("job"), html("a", { href: "#" }, "← Overview"));
    open("job");
    return report("live", "good", sentence(error.message));
  }
  byId("sign-in").hidden = true;
  byId("go").hidden = byId("status").hidden = false;
  if (error.status === 503) report("not leading", "warn", `${sentence(error.message)} The page resumes when it leads; meanwhile, try another broker's.`);
  else if (error.status) report("failing", "bad", sentence(error.message));
  else report("no answer", "bad", "The broker is not answering. The page keeps trying.");
}

async function refresh() {
  clearTimeout(timer);
  round.abort();
  if (!sessionStorage.getItem("token")) return open("sign-in");
  const { signal } = (round = new AbortController());
  try {
    await (jobId === null ? showOverview : showJob)(AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]));
    report("live", "good");
  } catch (error) {
    if (signal.aborted) return;
    explainFailure(error);
  }
  // A tab that nobody sees costs the broker nothing.
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

function signIn(token) {
  if (TOKEN_PATTERN.test(token)) sessionStorage.setItem("token", token);
  else signOut("That holds no token. Use the admin.toml that the broker wrote, or another admin credential.");
  refresh();
}

function followAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  jobId = fragment.get("job");
  output = new Output();
  document.title = jobId === null ? "edgebroker" : `Job ${jobId} · edgebroker`;
  show(byId("summary"));
  scrollTo(0, 0);
  if (token === null) return refresh();
  // A browser never sends the fragment. This takes the token out of the address bar too.
  fragment.delete("token");
  history.replaceState(null, "", `#${fragment}`);
  signIn(token);
}

function change(changes) {
  Object.assign(settings, changes);
  refresh();
}

byId("overview").addEventListener("click", ({ target }) => {
  if (target.matches(".tabs button")) change({ [target.parentNode.dataset.setting]: target.value });
  if (target.dataset.page) change({ page: target.dataset.page });
});
byId("overview").addEventListener("input", ({ target }) => change({ [target.dataset.setting]: target.value.trim(), page: 0 }));
byId("sites").addEventListener("mouseover", drawLinks);
byId("sites").addEventListener("mouseleave", drawLinks);
byId("sign-out").addEventListener("click", () => {
  signOut();
  refresh();
});
byId("go").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `job=${event.target.elements.id.value.trim()}`;
  event.target.reset();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(event.target.elements.token.value.trim());
  event.target.reset();
});
byId("sign-in").addEventListener("change", async ({ target }) => {
  if (!target.files?.length) return;
  const text = await target.files[0].slice(0, 1 << 20).text();
  target.form.reset();
  signIn(/^\s*token\s*=\s*["'](.*?)["']/m.exec(text)?.[1] ?? "");
});
addEventListener("hashchange", followAddress);
addEventListener("resize", drawLinks);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
followAddress();
