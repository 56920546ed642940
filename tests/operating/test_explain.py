import json
import random

import pytest

from agent_runtime.explaining import Witness, preview
from agent_runtime.placer import Placer
from agent_runtime.policy import load_policy
from agent_runtime.types import Demand
from edgebroker.errors import InvalidInput, NotFound
from edgebroker.topology import load_topology
from tests.cluster.harness import Cluster, wait_for
from trainer.demo import DATA
from trainer.simulator import described_hosts


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("fleet")) as cluster:
        cluster.broker()
        cluster.node("near", site="lab", cores=2)
        cluster.node("far", site="cloud", cores=1)
        yield cluster


def test_it_says_why_a_job_waits_and_then_why_it_ran_there(fleet):
    client = fleet.client()
    assert "would have started at lab" in client.dry_run(["true"], origin="lab", cores=2).summary
    blocker = client.submit(["sleep", "600"], origin="lab", cores=2)
    assert client.get(blocker.id).state == "running"
    waiter = client.submit(["true"], origin="lab", cores=2, tolerance="critical", deadline=0)

    waiting = client.explain(waiter.id)
    assert "no site that it reaches has room" in waiting.summary
    assert [(site.site, site.qos, site.free_cores, site.obstacle) for site in waiting.sites] == [
        ("lab", 1, 0, "its cores are taken"),
        ("edge", 0.5, 0, "it has no hosts"),
        ("cloud", 0, 1, "no online host is large enough"),
    ]
    running = client.explain(blocker.id)
    assert (running.reason, running.sites[0].free_cores, running.sites[0].has_room) == ("quiet", 2, True)

    spilled = client.submit(["true"], origin="lab", tolerance="tolerant").result()
    scored = client.explain(spilled.id)
    assert "It ran at cloud, on far" in scored.summary
    assert scored.policy == client.status().policy
    assert scored.hold_score is not None
    assert [(site.has_room, site.score is not None) for site in scored.sites] == [
        (False, True),
        (False, False),
        (True, True),
    ]
    table = fleet.run("explain", waiter.id).stdout
    assert "no: its cores are taken" in table

    waiter.cancel()
    blocker.cancel()
    wait_for(blocker.done)
    assert client.explain(waiter.id).summary == "It ended while it was queued: it was cancelled."


def test_a_dry_run_stores_nothing_and_refuses_what_submit_would(fleet):
    client = fleet.client()
    before = len(list(client.jobs()))
    shown = fleet.run("submit", "--dry-run", "--json", "--origin", "lab", "--", "true")
    assert [site["site"] for site in json.loads(shown.stdout)["sites"]] == ["lab", "edge", "cloud"]
    with pytest.raises(InvalidInput, match="at most 2"):
        client.dry_run(["true"], origin="lab", cores=3)
    assert len(list(client.jobs())) == before


def test_a_device_cannot_ask_about_another_devices_job(fleet):
    job = fleet.client().submit(task="noop", origin="lab").result()
    with pytest.raises(NotFound):
        fleet.client(fleet.credential("camera", "device", site="lab")).explain(job.id)


@pytest.mark.parametrize("policy", ["default", "thrifty", "nearest"])
def test_explaining_changes_no_decision_and_agrees_with_each(policy):
    topology = load_topology(DATA / "fleet.toml")
    sites = list(topology.sites)

    def run(explained):
        placer, draw, started = Placer(topology, load_policy(policy)), random.Random(3), []
        for offer in described_hosts(topology):
            placer.set_host(offer)
        for number in range(300):
            now = number / 10
            for _, job_id, _ in [start for start in started if start[0] == number - 60]:
                placer.release(job_id, now)
            origin = draw.choice(["north", "south"])
            demand = Demand(number, origin, draw.choice([1000, 4000, 6000]), draw.randrange(3), now, 2.0)
            placer.enqueue(demand)
            alone = placer.waiting == 1
            if explained:
                seen = preview(placer.state, placer.policy, demand, sites.index(origin), 0.0, alone, now)
            witness = Witness(placer.state)
            placements = placer.decide(now, witness.after_step)
            started += [(number, placement.demand.id, placement.host) for placement in placements]
            for placement, view in zip(placements, witness.views, strict=True):
                chosen = next(site for site in view.sites if sites[site.site] == placement.site)
                assert chosen.has_room
                assert chosen.free_millicores >= placement.demand.millicores
                if placement.reason == "model":
                    assert chosen.score == max(site.score for site in view.sites if site.has_room)
                if explained and alone:
                    assert (sites[seen.site], seen.reason) == (placement.site, placement.reason)
        return started

    assert run(explained=True) == run(explained=False)
