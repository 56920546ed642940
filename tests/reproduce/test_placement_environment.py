"""The paper's formulation, held to the product's simulator."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from agent_runtime import padded
from agent_runtime.policy import load_policy
from edgebroker.domain import QOS
from edgebroker.topology import load_topology
from trainer.reproduce.placement.environment import PaperEnv
from trainer.reproduce.placement.episodes import PATIENCE
from trainer.reproduce.placement.scoring import read_traces
from trainer.reproduce.placement.setups import CONTENDED, FLEETS, LOADS, PAPER
from trainer.simulator import Run, Schedule, simulate
from trainer.workloads import JOB, Workload

UCD, DCU, DUBLIN, ROTTERDAM, AAU = range(1, 6)


def trace_of(fleet, jobs):
    return Workload(FLEETS[fleet], [], jobs).trace()


def environment_with(fleet, *jobs):
    """Each job is (cores, tolerance, deadline), and arrives at ucd at once for a run of 3 s."""
    table = np.zeros(len(jobs), JOB)
    cores, table["tolerance"], table["deadline"] = np.transpose(jobs)
    table["millicores"], table["duration"] = 1000 * cores, 3
    environment = PaperEnv(fleet, lambda rng: table)
    return environment, environment.reset(seed=0)[0]


def action(*sites):
    return np.array([*sites, *[padded.WAIT] * (padded.JOBS - len(sites))])


def rows(observation):
    hosts, jobs = np.split(observation, [padded.FIRST_JOB])
    return (
        [row for row in part.tolist() if any(row)] for part in (hosts.reshape(-1, 3), jobs.reshape(-1, 4))
    )


def played(fleet, jobs, choose):
    """The episode's reward and loss, and its schedule. `choose` acts on the queue and the time."""
    environment = PaperEnv(fleet, lambda rng: jobs)
    environment.reset(seed=0)
    record, total, ended = environment.episodes.records[0], 0.0, False
    while not ended:
        queue = record["queue"][: environment.episodes.shown[0]]
        _, reward, ended, cut_off, info = environment.step(choose(queue, record["state"]["now"]))
        total += reward
        assert not cut_off
    names, runs = list(FLEETS[fleet].sites), []
    for job, start, host in zip(
        trace_of(fleet, jobs), record["starts"], record["state"]["jobs"]["host"], strict=False
    ):
        site = names[record["state"]["hosts"]["site"][host]]
        qos = QOS[job.tolerance][FLEETS[fleet].sites[site].tier]
        runs.append(Run(job, start, start + job.duration, site, host, qos, "model"))
    schedule = Schedule(runs, 1.0, 0)
    assert environment.episodes.outcome(0)[0] == pytest.approx(schedule.slot_ratios())
    return total, info["loss"], schedule


@pytest.mark.parametrize("fleet", FLEETS)
def test_it_passes_the_checker_of_gymnasium(fleet):
    check_env(PaperEnv(fleet, CONTENDED.training(fleet)), skip_render_check=True)


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("load", LOADS)
def test_the_simulator_scores_an_episode_alike(fleet, load):
    rng = np.random.default_rng(0)
    for jobs in load.unseen(fleet, 3):
        reward, loss, schedule = played(
            fleet, jobs, lambda *_: rng.integers(padded.ACTIONS, size=padded.JOBS)
        )
        assert (reward, loss) == pytest.approx((schedule.slot_reward(), schedule.score().loss), abs=1e-5)
        assert all(run.site in FLEETS[fleet].reachable(run.job.origin) for run in schedule.runs)


@pytest.mark.parametrize("fleet", FLEETS)
def test_the_choices_of_the_heuristic_give_its_schedule(fleet):
    """Where the heuristic also takes the oldest job first, it must fill the same hosts in the same slots."""
    jobs = CONTENDED.unseen(fleet, 1)[0]
    jobs["tolerance"], jobs["deadline"], jobs["duration"] = 2, 1, jobs["duration"] - 0.5
    expected, names = (
        simulate(FLEETS[fleet], trace_of(fleet, jobs), load_policy("nearest"), 1.0),
        [None, *FLEETS[fleet].sites],
    )

    def choose(queue, now):
        runs = [expected.runs[index] for index in queue]
        return action(*(names.index(run.site) if run.start <= now else padded.WAIT for run in runs))

    reward, loss, schedule = played(fleet, jobs, choose)
    first_host = dict(
        zip(names[1:], np.cumsum([0, *(site.hosts for site in FLEETS[fleet].sites.values())]), strict=False)
    )
    assert [(run.start, run.site, run.host - first_host[run.site]) for run in schedule.runs] == [
        (run.start, run.site, run.host) for run in expected.runs
    ]
    assert (reward, loss) == pytest.approx((expected.slot_reward(), expected.score().loss), abs=1e-5)


def test_an_observation_is_the_papers_tuples_and_zeros():
    environment, observation = environment_with("A", (4, 2, 3), (16, 0, 0), (1, 1, 5))
    hosts, jobs = rows(observation)
    assert hosts == [[UCD, 1, 6]] * 3 + [[DCU, 1, 6]] * 2 + [[DUBLIN, 2, 16]] * 8
    assert jobs == [[4, UCD, 3, 3], [16, UCD, 1, 0], [1, UCD, 2, 5]]

    observation, reward, *_ = environment.step(action(DUBLIN))
    hosts, jobs = rows(observation)
    assert (hosts[5], jobs) == ([DUBLIN, 2, 12], [[16, UCD, 1, 0], [1, UCD, 2, 4]])
    assert reward == pytest.approx((1 / 3 + 0.5 - 1 / 3) / 3)


@pytest.mark.parametrize("site", [UCD, DCU, AAU], ids=["no room", "out of reach", "no such site"])
def test_an_infeasible_action_is_a_no_op(site):
    cores = 7 if site == UCD else 1
    environment, before = environment_with("B", (cores, 0, 0))
    after, reward, ended, *_ = environment.step(action(site, ROTTERDAM))
    assert (after.tolist(), reward, ended) == (before.tolist(), pytest.approx(-1 / 3), False)


def test_jobs_past_the_padded_size_wait_their_turn():
    environment, _ = environment_with("B", *[(1, 0, 5)] * 60)
    observation, reward, *_ = environment.step(np.full(padded.JOBS, ROTTERDAM))
    assert (len(list(rows(observation))[1]), reward) == (10, pytest.approx((50 / 60 + 1) / 3))


def test_an_agent_that_waits_for_ever_is_cut_off_and_its_jobs_are_late():
    environment, _ = environment_with("B", (8, 2, 0))
    *earlier, last = (environment.step(action())[2:] for _ in range(PATIENCE + 1))
    assert (earlier[-1], last) == ((False, False, {}), (False, True, {"loss": 1.5}))


def test_workloads_are_as_the_paper_describes():
    traces = PAPER.unseen("C", 40)
    jobs = np.concatenate(traces)
    assert set(jobs["duration"]) == {3, 4, 5}
    assert set(jobs["deadline"]) == set(range(6))
    assert set(jobs["millicores"]) == set(range(1000, 17_000, 1000))
    assert set(jobs["origin"] + 1) == {UCD, DCU, AAU}
    assert jobs["millicores"].sum() / (40 * 50) == pytest.approx(10_500, rel=0.04)
    assert np.mean([trace["arrival"][-1] + 1 for trace in traces]) == pytest.approx(50 / 2.5, rel=0.06)
    assert PAPER.trace("A").tolist() == PAPER.trace("B").tolist() != PAPER.trace("C").tolist()


def test_the_fleets_score_the_authors_traces_as_the_reference_fleets_do(workloads):
    traces = read_traces(workloads / "paper")
    for fleet in FLEETS:
        (jobs,) = (trace_of(fleet, table) for table in traces[fleet])
        ours, reference = (
            simulate(topology, jobs, load_policy("nearest"), 1.0)
            for topology in (FLEETS[fleet], load_topology(workloads / "paper" / f"env-{fleet.lower()}.toml"))
        )
        assert ours == reference
