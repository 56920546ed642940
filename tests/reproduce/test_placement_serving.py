"""A PPO-X model behind the product's policy interface."""

import json
from functools import cache

import numpy as np
import onnx
import pytest
import tomli_w

from agent_runtime import padded
from agent_runtime.explaining import preview
from agent_runtime.policy import ModelPolicy, Policy
from agent_runtime.vetting import vet
from edgebroker.domain import Tier
from edgebroker.errors import InvalidInput
from edgebroker.topology import Site, Topology
from tests.agent_runtime.support import decide, host, job, placer_with
from tests.cluster.harness import wait_for
from trainer.reproduce.placement.environment import PaperEnv
from trainer.reproduce.placement.networks import Extended
from trainer.reproduce.placement.onnx_file import to_onnx
from trainer.reproduce.placement.setups import CONTENDED, FLEETS
from trainer.service.trial import model_player
from trainer.simulator import simulate
from trainer.workloads import Workload

# The first two sites of the topologies that the tests share.
CLOUD, EDGE = 1, 2


@cache
def favouring(*actions):
    """An untrained PPO-X that prefers these actions, in this order."""
    network = Extended(np.random.default_rng(0))
    network.actor[-1].bias.value.reshape(padded.JOBS, -1)[:, actions] = 20 * np.arange(len(actions), 0, -1)
    return to_onnx(network)


def placer(*actions, hosts=2):
    fleet = [host("cloud0", 64), host("edge0", 4), *(host(f"far{number}", 4) for number in range(hosts))]
    return placer_with(ModelPolicy(favouring(*actions), "a test"), *fleet, start_when_quiet=False)


class Watching(Policy):
    """Holds every job."""

    def __init__(self):
        super().__init__("watching", is_padded=True)
        self.seen = []

    def logits(self, observation):
        self.seen.append(observation.tolist())
        return [[1.0] + [0.0] * padded.SITES] * padded.JOBS


def test_a_served_model_sees_what_it_would_in_training():
    jobs, policy = CONTENDED.unseen("C", 1)[0][:40], Watching()
    jobs["arrival"] = 0
    simulate(FLEETS["C"], Workload(FLEETS["C"], [], jobs).trace(), policy, 1.0)
    assert policy.seen[0] == PaperEnv("C", lambda rng: jobs).reset(seed=0)[0].tolist()


def test_each_job_follows_its_own_row():
    policy = Watching()
    policy.logits = lambda seen: np.eye(padded.ACTIONS)[
        np.where(seen[padded.FIRST_JOB :: 4] == 2, EDGE, CLOUD)
    ]
    served = placer_with(policy, host("cloud0", 64), host("edge0", 64), start_when_quiet=False)
    started = decide(served, 0, *(job(number, cores) for number, cores in enumerate([3, 2, 1, 2])))
    assert [started[number][0] for number in range(4)] == ["cloud0", "edge0", "cloud0", "edge0"]


def test_the_oldest_job_takes_its_best_site_with_room():
    started = decide(placer(EDGE, CLOUD), 0, job(1, cores=3), job(2, cores=2))
    assert started == {1: ("edge0", "model"), 2: ("cloud0", "model")}


def test_the_guard_rails_overrule_a_model_that_waits():
    served = placer(padded.WAIT, EDGE)
    assert decide(served, 0, job(1, deadline=2), job(2, cores=2, deadline=60)) == {}
    assert decide(served, served.next_wake()) == {1: ("edge0", "due")}
    assert decide(served, served.next_wake()) == {2: ("edge0", "hold-limit")}


@pytest.mark.parametrize(
    ("hosts", "jobs", "reason"), [(38, 50, "model"), (39, 50, "fallback"), (38, 51, "fallback")]
)
def test_past_the_padded_size_the_rule_decides_and_is_counted(hosts, jobs, reason):
    served = placer(CLOUD, hosts=hosts)
    started = decide(served, 0, *map(job, range(jobs)))
    assert [why for _, why in started.values()] == [reason] * jobs
    assert served.fallbacks == (reason == "fallback")


@pytest.mark.parametrize(("sites", "reason"), [(6, "model"), (7, "fallback")])
def test_a_seventh_site_is_past_the_padded_size(sites, reason):
    topology = Topology(sites={name: Site(tier=Tier.EDGE) for name in "abcdefg"[:sites]})
    served = placer_with(
        ModelPolicy(favouring(6), ""), host("f0", 4), topology=topology, start_when_quiet=False
    )
    assert decide(served, 0, job(1, origin="f")) == {1: ("f0", reason)}


@pytest.mark.parametrize(("waiting", "reason"), [(0, "model"), (49, "model"), (50, "fallback")])
def test_a_job_that_is_not_submitted_can_be_explained(waiting, reason):
    served = placer(EDGE)
    for number in range(1, 1 + waiting):
        served.enqueue(job(number))
    seen = preview(served.state, served.policy, job(0, arrival=1.0), 2, 0.0, False, 1.0)
    assert (seen.site + 1, seen.reason) == (EDGE, reason)


def test_vetting_refuses_a_padded_model_with_no_sound_answer():
    vet(favouring(EDGE))
    model = onnx.load_from_string(favouring(EDGE))
    bias = model.graph.initializer[-2]
    bias.raw_data = np.full(bias.dims, np.nan, np.float32).tobytes()
    with pytest.raises(InvalidInput, match="NaN"):
        vet(model.SerializeToString())


def test_retraining_refuses_it_in_one_line():
    with pytest.raises(InvalidInput, match="the serving model has another architecture"):
        model_player(favouring(EDGE), "the serving model")


def test_a_live_broker_serves_it_and_falls_back_past_its_size(cluster):
    dublin = 1 + list(FLEETS["B"].sites).index("dublin")
    cluster.broker(topology=tomli_w.dumps(FLEETS["B"].model_dump(mode="json", exclude_defaults=True)))
    for site in ("ucd", "dublin", "rotterdam"):
        cluster.node(site, site=site, cores=8)
    path, client = cluster.dir / "ppo-x.onnx", cluster.client()
    path.write_bytes(favouring(dublin))
    version = ModelPolicy(favouring(dublin), "").version
    assert cluster.run("models", "push", path).returncode == 0
    assert cluster.run("models", "pin", version).returncode == 0
    wait_for(lambda: client.status().policy == version)

    def run(count):
        """No rule would send these to the edge."""
        jobs = cluster.dir / "jobs.jsonl"
        line = {"command": ["true"], "origin": "ucd", "tolerance": "critical", "cores": 0.01}
        jobs.write_text(f"{json.dumps(line)}\n" * count)
        results = [client.wait(int(id_)) for id_ in cluster.run("submit", "--from", jobs).stdout.split()]
        assert [result.ok for result in results] == [True] * count
        explained = client.explain(results[0].id)
        return results[0].site, explained.reason, explained.policy, client.status().fallbacks > 0

    assert run(10) == ("dublin", "model", version, False)
    assert run(60) == ("ucd", "fallback", version, True)
