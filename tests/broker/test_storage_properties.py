"""Seeded random submissions, results, receipts and restarts, in a store that is always short of space."""

import random
from collections import Counter
from contextlib import suppress

from broker.core import dispatch_gate
from broker.core.job_records import count_stored_bytes
from broker.core.lifecycle import has_ended
from broker.core.plan import get_owner_id
from broker.store.base import Table
from edgebroker.errors import Overloaded
from edgebroker.limits import MIB
from edgebroker.v1.jobs_pb2 import Job
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, NODE_FAULT, NOT_STARTED
from tests.broker.rig import OPERATOR, Rig


class Simulation:
    def __init__(self, seed):
        self.rng, self.rig = random.Random(seed), Rig(store_budget=MIB)
        self.rig.join()
        self.owners = [OPERATOR, self.rig.device("a", stored_bytes=300_000), self.rig.device("b")]
        self.rig.step()
        self.unread, self.coverage = {}, Counter()

    def submit_job(self):
        choose, owner = self.rng.choice, self.rng.choice(self.owners)
        spec = {"cores": choose([0.001, 1]), "retries": choose([0, 2]), "payload": bytes(choose([0, 40_000]))}
        with suppress(Overloaded):
            self.unread[self.rig.submit(owner, task="noop", **spec)] = owner

    def finish_job(self):
        if running := [*self.rig.node().jobs]:
            choose = self.rng.choice
            end = choose([EXITED] * 5 + [INTERRUPTED, NODE_FAULT, NOT_STARTED])
            self.rig.finish(choose(running), choose([0, 0, 1]), bytes(choose([0, 100, 90_000])), end=end)

    def cancel_job(self):
        if live := [*self.rig.core.jobs.live]:
            self.rig.cancel(self.rng.choice(live))

    def read_results(self):
        owner, live = self.rng.choice(self.owners), self.rig.core.jobs.live
        job_ids = [job_id for job_id, its in self.unread.items() if its is owner and job_id not in live]
        self.rig.deliver(owner, *job_ids)
        self.rig.wait(1)
        for job_id in job_ids:
            del self.unread[job_id]

    def advance_clock(self):
        self.rig.now += self.rng.choice([0, 0, 200])
        self.rig.wait(1)

    def restart_broker(self):
        self.rig.restart()
        self.rig.join()
        self.rig.step()

    def check_invariants(self):
        core, tables = self.rig.core, self.rig.store.tables
        jobs = {job.id: job for job in map(Job.FromString, tables[Table.JOBS].values())}
        assert not any(jobs[job_id].output_evicted for job_id in self.unread), "an unread result was evicted"
        output_sizes = {job_id: len(output) for job_id, output in tables[Table.OUTPUTS].items()}
        assert output_sizes == {job.id: job.output_bytes for job in jobs.values() if job.output_bytes}
        for owner in self.owners:
            unfinished = [
                job for job in jobs.values() if get_owner_id(job) == owner.id and not has_ended(job)
            ]
            expected_bytes = sum(count_stored_bytes(job) + job.payload_bytes for job in unfinished)
            assert core.accounts.get_usage(owner.id).unfinished_bytes == expected_bytes
        assert core.jobs.running_count == len(self.rig.node().jobs)
        self.coverage["blocked"] += any(core.jobs.gate.blocked.values())
        self.coverage["dense"] += any(dense.held for dense in core.jobs.gate.dense.values())
        self.coverage["evicted"] += any(job.output_evicted for job in jobs.values())


WEIGHTS = {
    Simulation.submit_job: 30,
    Simulation.finish_job: 25,
    Simulation.cancel_job: 2,
    Simulation.read_results: 2,
    Simulation.advance_clock: 4,
    Simulation.restart_broker: 1,
}


def test_every_job_ends_no_unread_result_is_evicted_and_no_byte_leaks(monkeypatch):
    monkeypatch.setattr(dispatch_gate, "DENSE_PAYLOAD_BYTES_PER_NODE", 100_000)
    coverage = Counter()
    for seed in range(15):
        print("seed", seed)
        simulation = Simulation(seed)
        rig = simulation.rig
        for event in simulation.rng.choices([*WEIGHTS], WEIGHTS.values(), k=300):
            event(simulation)
            simulation.check_invariants()
        for _ in range(2000):
            if not rig.core.jobs.live:
                break
            simulation.finish_job()
            simulation.read_results()
        assert not rig.core.jobs.live
        rig.expire_all()
        assert (rig.leftovers(), rig.core.accounts.stored_bytes, rig.core.jobs.gate.dense) == ({}, 0, {})
        coverage += simulation.coverage
    assert min(coverage[name] for name in ("blocked", "dense", "evicted")) > 100
