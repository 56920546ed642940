"""Scores the trained agents, and the product's policies, on the same traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent_runtime.policy import ModelPolicy, Policy, load_policy
from edgebroker.domain import to_millicores
from edgebroker.errors import InvalidInput
from edgebroker.trace import TraceJob, load_trace
from trainer.bound import loss_bound
from trainer.reproduce.placement.episodes import MAX_JOBS, PLAYING, Episodes
from trainer.reproduce.placement.networks import AGENTS, Extended, Network
from trainer.reproduce.placement.onnx_file import to_onnx
from trainer.reproduce.placement.ppo import STEP, act
from trainer.reproduce.placement.runs import EXTENDED, Form, Run, Runs
from trainer.reproduce.placement.setups import EDGE_CORES, FLEETS, HOME, LOADS, ORIGINS, Jobs, Load
from trainer.simulator import SlotRatios, simulate
from trainer.workloads import JOB, Workload

HEURISTIC, SHIPPED, SERVED, BOUND = "heuristic", "shipped model", f"{EXTENDED}, served", "bound"
POLICIES = {HEURISTIC: "nearest", "thrifty": "thrifty", SHIPPED: "default"}
REWARD, LOSS, PLACED, QOS, OVERDUE = range(5)
# Of a trace that is given. Each slot is a step, whether or not a job waits.
MAX_SECONDS = 3600

# By policy: a row of REWARD to OVERDUE for each seed, or one row if it has no seed.
Scores = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Trial:
    """The agents of `load`, on these traces of each fleet. `as_trained`: like those that they learned on."""

    title: str
    load: Load
    traces: dict[str, list[Jobs]]
    as_trained: bool = False


def trials(form: Form, given: dict[str, list[Jobs]]) -> Iterator[Trial]:
    for load in LOADS:
        agents = f"Agents of the {load.name} load"
        if load.repeated:
            own = {fleet: [load.trace(fleet)] for fleet in FLEETS}
            yield Trial(f"{agents}, on the trace that they learned", load, own, as_trained=True)
        unseen = {fleet: load.unseen(fleet, form.traces) for fleet in FLEETS}
        yield Trial(f"{agents}, on {form.traces} unseen traces", load, unseen, as_trained=not load.repeated)
        if given:
            yield Trial(f"{agents}, on the given traces", load, given)


def score(runs: Runs, trial: Trial, fleet: str) -> Scores:
    topology, traces = FLEETS[fleet], trial.traces[fleet]
    listed = [Workload(topology, [], jobs).trace() for jobs in traces]
    # Agents draw their actions at random, so they play a lone trace many times.
    repeated = traces * max(1, runs.form.traces // len(traces))

    def networks(agent: str, learned_on: str) -> list[Network]:
        return [runs.network(Run(trial.load, agent, learned_on, seed)) for seed in runs.form.seeds]

    rows = {name: [_simulate(load_policy(policy), fleet, listed)] for name, policy in POLICIES.items()}
    for agent in AGENTS:
        rows[agent] = [play(network, fleet, repeated) for network in networks(agent, fleet)]
        if fleet != HOME:
            rows[f"{agent}, not retrained"] = [play(each, fleet, repeated) for each in networks(agent, HOME)]
    models = [to_onnx(network) for network in networks(EXTENDED, fleet) if isinstance(network, Extended)]
    rows[SERVED] = [_simulate(ModelPolicy(model, SERVED), fleet, listed) for model in models]
    rows[BOUND] = [np.full(OVERDUE + 1, np.nan)]
    rows[BOUND][0][LOSS] = np.mean([loss_bound(topology, jobs) for jobs in listed])
    return {name: np.array(values) for name, values in rows.items()}


def play(network: Network, fleet: str, traces: Sequence[Jobs]) -> NDArray[np.float64]:
    """In the paper's environment, as in training but without dropout."""
    episodes, steps = Episodes(FLEETS[fleet], len(traces)), np.zeros(len(traces), STEP)
    rng = np.random.default_rng(0)
    for number, jobs in enumerate(traces):
        episodes.start(number, jobs)
    while PLAYING in episodes.status:
        act(network, episodes, steps, rng)
    return _means([episodes.outcome(number) for number in range(len(traces))])


def _simulate(policy: Policy, fleet: str, traces: Sequence[list[TraceJob]]) -> NDArray[np.float64]:
    schedules = [simulate(FLEETS[fleet], jobs, policy, slot=1.0) for jobs in traces]
    return _means([(schedule.slot_ratios(), schedule.score().loss) for schedule in schedules])


def _means(outcomes: Sequence[tuple[SlotRatios, float]]) -> NDArray[np.float64]:
    rows = [
        (
            sums.reward,
            loss,
            sums.placed / sums.waiting_slots,
            sums.qos / max(1, sums.placing_slots),
            sums.overdue / sums.waiting_slots,
        )
        for sums, loss in outcomes
    ]
    return np.asarray(np.mean(rows, axis=0))


def read_traces(folder: Path) -> dict[str, list[Jobs]]:
    """Each trace goes to the fleets with the fewest origins that have all of its own."""
    paths = [path for path in sorted(folder.glob("*.[cC][sS][vV]")) if path.name != "reference.csv"]
    if not paths:
        raise InvalidInput(f"{folder} holds no CSV trace; give --traces a folder of them")
    origins = {fleet: {list(FLEETS[fleet].sites)[site] for site in ORIGINS[fleet]} for fleet in FLEETS}
    traces: dict[str, list[Jobs]] = {}
    for path in paths:
        jobs = sorted(load_trace(path, FLEETS["C"]), key=lambda job: job.arrival)
        able = [names for names in origins.values() if names >= {job.origin for job in jobs}]
        if not able:
            known = ", ".join(sorted(set().union(*origins.values())))
            raise InvalidInput(f"{path} has an origin that is not a far-edge site; use only {known}")
        if len(jobs) > MAX_JOBS or any(job.cores > EDGE_CORES or job.arrival > MAX_SECONDS for job in jobs):
            raise InvalidInput(
                f"{path} is too large for an episode; keep to {MAX_JOBS} jobs, "
                f"of at most {EDGE_CORES} cores, that arrive within {MAX_SECONDS} s"
            )
        for fleet in FLEETS:
            if origins[fleet] == min(able, key=len):
                traces.setdefault(fleet, []).append(_as_table(jobs, list(FLEETS[fleet].sites)))
    return traces


def _as_table(jobs: Sequence[TraceJob], sites: list[str]) -> Jobs:
    table = np.zeros(len(jobs), JOB)
    for name in ("arrival", "duration", "deadline", "tolerance"):
        table[name] = [getattr(job, name) for job in jobs]
    table["origin"] = [sites.index(job.origin) for job in jobs]
    table["millicores"] = [to_millicores(job.cores) for job in jobs]
    return table
