"""Drives the core through seeded random orders of events, with model nodes behind lossy streams."""

import random
from collections import Counter, deque
from contextlib import suppress

import pytest

from broker.store.base import Table
from edgebroker.errors import Conflict, WrongState
from edgebroker.v1.fleet_pb2 import DRAIN_NONE, Drain
from edgebroker.v1.jobs_pb2 import CANCELLED, FAILED, LOST, QUEUED, RUNNING, SUCCEEDED, Job, Output
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, AttemptResult
from tests.broker.rig import GIB, TOPOLOGY, Rig, job_request, status

SITES = {"a": "lab", "b": "edge", "c": "cloud"}
CORES = 2
RUNS, EVENTS = 60, 400


class ModelNode:
    def __init__(self, name):
        self.name, self.process, self.connected = name, 0, False
        self.running, self.results = set(), {}
        self.inbox, self.outbox = deque(), deque()

    def end(self, key, end, exit_code=0):
        self.running.remove(key)
        output = Output(stdout=repr(key).encode())
        result = AttemptResult(job_id=key[0], attempt=key[1], end=end, exit_code=exit_code, output=output)
        self.results[key] = result
        self.outbox.append(result)

    def cut(self):
        self.connected = False
        self.inbox.clear()
        self.outbox.clear()


class World:
    def __init__(self, seed, policy):
        self.dice = random.Random(seed)
        self.rig = Rig(policy, node_timeout=10)
        self.nodes = [ModelNode(name) for name in SITES]
        self.requests, self.unanswered, self.acknowledged = [], [], {}
        self.ended, self.starts, self.old_results = {}, Counter(), []
        for node in self.nodes:
            self.connect(node)

    def submit(self, _node):
        choose = self.dice.choice
        kind = choose([{}, {"at_most_once": True}, {"retries": 2}, {"reservation": {"ttl_seconds": 8}}])
        kind |= {
            "cores": choose([0.25, 1, 1, CORES]),
            "memory_bytes": choose([0, 0, GIB * 2 // 3]),
            "tolerance": choose(["TOLERANT", "MODERATE", "CRITICAL"]),
            "queue_limit_seconds": choose([0, 0, 0, 5]),
        }
        count = choose([1, 1, 1, 3])
        for _ in range(count):
            payload = b"" if "reservation" in kind else choose([b"", b"payload"])
            self.requests.append(job_request(f"request {len(self.requests)}", payload, **kind))
        self._send(self.requests[-count:])

    def duplicate(self, _node):
        if self.requests:
            self._send([self.dice.choice(self.requests)] * self.dice.choice([1, 2]))

    def _send(self, requests):
        ids = self.rig.admit_together(requests)
        self.unanswered += zip([request.request_id for request in requests], ids, strict=True)

    def _act_on_a_job(self, *events):
        if live := list(self.rig.core.jobs.live.values()):
            with suppress(WrongState):
                self.dice.choice(events)(self.dice.choice(live), self.rig.now)

    def cancel(self, _node):
        self._act_on_a_job(self.rig.core.jobs.cancel)

    def renew_or_release(self, _node):
        self._act_on_a_job(self.rig.core.jobs.renew, self.rig.core.jobs.release)

    def commit(self, _node=None):
        changes = self.rig.step()
        for request_id, job_id in self.unanswered:
            assert self.acknowledged.setdefault(request_id, job_id) == job_id, "one request made two jobs"
        self.unanswered.clear()
        self._check(changes)
        for node in self.nodes:
            orders = changes.orders[node.name]
            if node.connected:
                attempts = [(job.id, number) for job, number, _ in orders.attempts if job.is_running(number)]
                acknowledged = zip(orders.acknowledged_job_ids, orders.acknowledged_attempts, strict=True)
                node.inbox.append((attempts, orders.stops, list(acknowledged)))

    def crash(self, _node):
        """Before a commit, or after one that nobody heard of."""
        self.unanswered.clear()
        for node in self.nodes:
            node.cut()
        if self.dice.random() < 0.5:
            self.commit()
        self.rig.now += self.dice.choice([0, 1, 1000])
        self.rig.restart()

    def pass_time(self, _node):
        for _ in range(self.dice.choice([1, 1, 3, 12])):
            self.rig.now += 1
            for node in self.nodes:
                if node.connected:
                    self.rig.core.membership.hear(self.rig.node(node.name), self.rig.now)
            self.commit()

    def connect(self, node):
        if not node.connected:
            with suppress(Conflict):
                held = [*node.running, *node.results]
                self.rig.join(node.name, SITES[node.name], str(node.process), held, cores=CORES)
                node.connected = True
                node.outbox = deque(node.results.values())

    def disconnect(self, node):
        """The broker may not notice."""
        if node.connected and self.dice.random() < 0.5:
            self.rig.core.membership.detach(self.rig.node(node.name))
        node.cut()

    def restart_node(self, node):
        self.disconnect(node)
        node.process += 1
        node.running.clear()
        if self.dice.random() < 0.3:
            node.results.clear()

    def deliver(self, node):
        while node.inbox:
            attempts, stops, acknowledged = node.inbox.popleft()
            for key in attempts:
                if key not in node.running and key not in node.results:
                    node.running.add(key)
                    self.starts[key] += 1
            for key in [(stop.job_id, stop.attempt) for stop in stops]:
                if key in node.running:
                    node.end(key, INTERRUPTED)
            for key in acknowledged:
                node.results.pop(key, None)

    def finish(self, node):
        if node.running:
            node.end(self.dice.choice(sorted(node.running)), EXITED, self.dice.choice([0, 0, 1]))

    def report_results(self, node):
        if node.connected and node.outbox:
            self.old_results.append((node, [*node.outbox, node.outbox[0]]))
            node.outbox.clear()
            self._hear(*self.old_results[-1])

    def late_message(self, _node):
        if self.old_results:
            self._hear(*self.dice.choice(self.old_results))

    def _hear(self, node, results):
        if node.connected:
            self.rig.core.membership.finish(self.rig.node(node.name), results, self.rig.now)

    def drain_or_load(self, node, drain=None, offered=None):
        if node.connected:
            membership, known = self.rig.core.membership, self.rig.node(node.name)
            membership.drain(
                known, self.dice.choice([*Drain.values(), DRAIN_NONE]) if drain is None else drain
            )
            membership.report(known, status(CORES, offered or self.dice.choice([1, CORES])), self.rig.now)

    def change_topology(self, _node):
        spare = {f"spare-{self.dice.randrange(3)}": TOPOLOGY.sites["cloud"]}
        self.rig.core.set_topology(
            TOPOLOGY.model_copy(update={"sites": spare | TOPOLOGY.sites}), self.rig.now
        )

    def _check(self, changes):
        rig, stored = self.rig, self.rig.store.tables[Table.JOBS]
        assert set(self.acknowledged.values()) <= stored.keys(), "an acknowledged job was lost"
        assert not changes.ended & self.ended.keys(), "a job has two results"
        self.ended |= {job_id: stored[job_id] for job_id in changes.ended}
        assert all(stored[job_id] == record for job_id, record in self.ended.items()), "an end state changed"
        unfinished = [rig.job(job_id) for job_id in stored.keys() - self.ended.keys()]
        assert all(job.state in (QUEUED, RUNNING) for job in unfinished)
        assert {job.id for job in unfinished} == rig.core.jobs.live.keys()
        started_on = {transition.host for transition in changes.history.transitions}
        for offer in rig.core.roster.offers():
            specs = [job.spec for job in unfinished if job.state == RUNNING and job.host == offer.name]
            reserved = sum(spec.cores for spec in specs) * 1000
            assert reserved <= (offer.offered_millicores if offer.name in started_on else offer.millicores)
            assert sum(spec.memory_bytes for spec in specs) <= offer.memory, "memory is overcommitted"
            free = max(0, offer.offered_millicores - reserved) if offer.online else 0
            assert rig.free_cores(offer.name) * 1000 == free, "a reserved core leaked"

    def settle(self):
        """With no more faults, every job must end."""
        for _ in range(300):
            for node in self.nodes:
                self.connect(node)
                self.drain_or_load(node, DRAIN_NONE, CORES)
                self.deliver(node)
                while node.running:
                    self.finish(node)
                self.report_results(node)
            self.pass_time(None)
            if not self.rig.core.jobs.live and all(node.connected for node in self.nodes):
                return
        pytest.fail(f"these jobs never ended: {list(self.rig.core.jobs.live)}")


ODDS = {
    World.submit: 10,
    World.duplicate: 3,
    World.cancel: 2,
    World.renew_or_release: 3,
    World.commit: 14,
    World.crash: 1,
    World.pass_time: 3,
    World.connect: 12,
    World.disconnect: 2,
    World.restart_node: 1,
    World.deliver: 14,
    World.finish: 12,
    World.report_results: 12,
    World.late_message: 4,
    World.drain_or_load: 2,
    World.change_topology: 1,
}


def play(seed, policy):
    world = World(seed, policy)
    for event in world.dice.choices(list(ODDS), ODDS.values(), k=EVENTS):
        event(world, world.dice.choice(world.nodes))
    world.settle()

    jobs = [Job.FromString(record) for record in world.ended.values()]
    assert len({job.request_id for job in jobs}) == len(jobs), "one request made two jobs"
    assert max(world.starts.values()) == 1, "one attempt started twice"
    for job in jobs:
        assert job.attempts <= 1 or not job.spec.at_most_once
        assert job.state != CANCELLED or job.cancel_requested
        if job.state == SUCCEEDED and not job.spec.HasField("reservation"):
            output = Output.FromString(world.rig.store.tables[Table.OUTPUTS][job.id])
            assert output.stdout == repr((job.id, job.attempts)).encode(), "the result is another attempt's"
    assert [world.rig.free_cores(name) for name in SITES] == [CORES] * len(SITES)
    world.rig.expire_all()
    assert (world.rig.leftovers(), world.rig.core.accounts.stored_bytes) == ({}, 0)
    return jobs


@pytest.mark.parametrize("policy", ["default", "thrifty"])
def test_no_order_of_events_loses_a_job_doubles_a_result_or_leaks_a_core(policy):
    jobs = []
    for seed in range(RUNS):
        print("seed", seed)
        jobs += play(seed, policy)
    # The runs must have been eventful enough to prove something.
    states = Counter(job.state for job in jobs)
    assert min(states[state] for state in (SUCCEEDED, FAILED, CANCELLED, LOST)) >= RUNS
    assert sum(job.losses > 0 and job.state == SUCCEEDED for job in jobs) >= RUNS / 2
