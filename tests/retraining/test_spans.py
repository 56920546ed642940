"""From history to the virtual environment."""

import numpy as np

from edgebroker.topology import parse_topology
from edgebroker.v1.history_pb2 import Arrival, HistoryEntry, HostChange, Outcome, Snapshot, Transition
from edgebroker.v1.jobs_pb2 import CANCELLED, CRITICAL, QUEUED, SUCCEEDED
from tests.retraining.support import FLEET, shipped_network
from trainer.flow.playing import play_steered
from trainer.service.episodes import cut, split
from trainer.service.spans import read_spans


def host(offered=4000, site="north", name="laptop", **more):
    return HostChange(
        name=name, site=site, millicores=4000, offered_millicores=offered, **{"online": True} | more
    )


def snapshot(time, fleet=FLEET, hosts=None):
    return HistoryEntry(
        time=time, snapshot=Snapshot(topology_json=fleet.model_dump_json(), hosts=hosts or [host()])
    )


def arrives(number, time, started=True, **more):
    fields = {"origin": "north", "millicores": 4000, "tolerance": CRITICAL, "deadline_seconds": 5} | more
    transitions = [Transition(job_id=number, site="north", qos=1)] if started else []
    return HistoryEntry(
        time=time, arrivals=[Arrival(job_id=number, time=time, **fields)], transitions=transitions
    )


def ends(number, time, run_seconds=None, state=SUCCEEDED):
    return HistoryEntry(
        time=time, outcomes=[Outcome(job_id=number, time=time, state=state, run_seconds=run_seconds)]
    )


def runs(number, time, **more):
    return [arrives(number, time, **more), ends(number, time + 1, 1)]


def workloads(*spans, jobs=1000):
    entries = [(number, entry) for number, span in enumerate(spans) for entry in span]
    return [logged.played.workload for logged in read_spans(entries, jobs)]


def test_run_times_are_the_true_ones_or_the_best_that_is_known():
    (span,) = workloads(
        [
            snapshot(100),
            *(arrives(1, 100, scenario="iot"), ends(1, 101, state=QUEUED), arrives(1, 101, attempts=1)),
            ends(1, 104, 3),
            *(arrives(2, 105), ends(2, 107, state=CANCELLED)),
            *(arrives(3, 108, started=False), ends(3, 109, state=CANCELLED)),
            arrives(4, 110),
            arrives(5, 130, started=False),
        ]
    )
    assert span.jobs[["arrival", "duration"]].tolist() == [(0, 3), (5, 2), (10, 20), (30, 3)]
    assert span.jobs[["origin", "tolerance", "scenario"]][0].tolist() == (2, 2, 2)


def test_a_replay_meets_the_capacity_that_the_hosts_had():
    asleep, awake = (HistoryEntry(time=time, hosts=[host(online=time > 20)]) for time in (10, 40))
    (span,) = workloads([snapshot(0), *runs(1, 0), asleep, *runs(2, 15), awake, *runs(3, 50)])
    assert play_steered(cut(span, 0, 3), shipped_network()).start.tolist() == [0, 40, 50]
    assert play_steered(cut(span, 1, 2), shipped_network()).start.tolist() == [40]


def test_no_span_crosses_a_gap_or_starts_without_a_snapshot():
    spans = workloads([snapshot(0), *runs(1, 0), *runs(2, 2)], [*runs(3, 50), snapshot(60), *runs(4, 61)])
    assert [len(span.jobs) for span in spans] == [2, 1]


def test_only_the_latest_jobs_of_the_present_fleet_count():
    other = parse_topology({"sites": {"north": {"tier": "far-edge"}}}, "test")
    history = [snapshot(0), *runs(1, 0), snapshot(5, other), *runs(2, 6), *runs(3, 8), *runs(4, 12)]
    assert [len(span.jobs) for span in workloads(history)] == [3]
    assert workloads(history, jobs=2)[0].jobs["arrival"].tolist() == [0, 4]


def test_a_fleet_too_large_for_the_simulator_is_replayed_by_its_busiest_origins():
    sites = {f"s{number}": {"tier": "far-edge", "links": ["cloud"]} for number in range(200)}
    fleet = parse_topology({"sites": sites | {"cloud": {"tier": "cloud"}}}, "test")
    hosts = [
        host(site=site, name=f"{site}-{n}")
        for site in fleet.sites
        for n in range(2000 if site == "cloud" else 1)
    ]
    (span,) = workloads([snapshot(0, fleet, hosts), *runs(1, 0, origin="s199")])
    assert (len(span.topology.sites), len(span.hosts)) == (64, 1024)
    assert play_steered(cut(span, 0, 1), shipped_network()).loss.tolist() == [0]


def test_the_trial_is_on_jobs_later_than_any_that_were_trained_on():
    (span,) = workloads([snapshot(0), *(entry for n in range(100) for entry in runs(n, 2 * n))])
    data = split([cut(span, 0, 60), cut(span, 60, 100)], 0.15, 0.3)
    parts = [
        np.concatenate([w.jobs["arrival"] for w in part])
        for part in (data.training, data.validation, data.test)
    ]
    assert [len(part) for part in parts] == [55, 15, 30]
    assert np.concatenate(parts).tolist() == span.jobs["arrival"].tolist()
