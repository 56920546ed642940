"""The pure core, with a clock that the test moves and dictionaries for a store."""

import tomllib
from collections import defaultdict

import pytest

from agent_runtime.policy import load_policy
from broker.core.core import Core
from broker.core.models import BasePolicy
from broker.core.settings import Settings
from broker.identity import Identity
from broker.recovery import BrokerConfig, recover
from broker.retention import Retention
from broker.store.base import OWNER_INDEX, Stream, Table
from edgebroker.topology import parse_topology
from edgebroker.v1.fleet_pb2 import ADMIN, DEVICE, CreateCredentialRequest, Credential, Quota
from edgebroker.v1.history_pb2 import HistoryEntry
from edgebroker.v1.jobs_pb2 import Job, JobSpec, Output, SubmitJobRequest
from edgebroker.v1.nodes_pb2 import EXITED, AttemptId, AttemptResult, Hello, HostStatus, NodeStatus
from tests.cluster.harness import THREE_TIERS

TOPOLOGY = parse_topology(tomllib.loads(THREE_TIERS), "of the tests")
OPERATOR = Credential(name="admin", id="admin", role=ADMIN)
GIB = 1 << 30


def without_waiting(coroutine):
    with pytest.raises(StopIteration) as done:
        coroutine.send(None)
    return done.value.value


def status(cores=2, offered=None, **fields):
    host = HostStatus(
        millicores=cores * 1000,
        offered_millicores=(cores if offered is None else offered) * 1000,
        memory_bytes=GIB,
        offered_memory_bytes=GIB,
    )
    return NodeStatus(**{"hosts": [host], "tasks": ["noop", "shout"], **fields})


def job_request(request_id="", payload=b"", **spec):
    work = {} if spec.keys() & {"task", "reservation", "command"} else {"command": {"args": ["true"]}}
    spec = {"origin": "lab", "tolerance": "TOLERANT", **work, **spec}
    return SubmitJobRequest(request_id=request_id, payload=payload, spec=JobSpec(**spec))


class MemoryStore:
    description = "memory"

    def __init__(self):
        self.tables = defaultdict(dict)
        self.streams = defaultdict(dict)

    def apply(self, batch):
        for table, rows in batch.writes.items():
            for key, value in rows.items():
                self.tables[table][key] = value
                if value is None:
                    del self.tables[table][key]
        self.tables[OWNER_INDEX] |= dict.fromkeys(batch.owner_index_additions)
        for key in batch.owner_index_removals:
            del self.tables[OWNER_INDEX][key]
        for stream, (number, entry) in batch.appends.items():
            self.streams[stream][number] = entry
        for stream, first in batch.trims.items():
            self.streams[stream] = {n: entry for n, entry in self.streams[stream].items() if n >= first}

    async def get(self, table, keys):
        return list(map(self.tables[table].get, keys))

    async def items(self, table):
        return dict(self.tables[table])

    async def job_ids_after(self, job_id, limit):
        return sorted(key for key in self.tables[Table.JOBS] if key > job_id)[:limit]


class Rig:
    def __init__(self, policy="nearest", **settings):
        self.now = 1_000_000.0
        self.store = MemoryStore()
        self._base, self._settings = BasePolicy(load_policy(policy)), Settings(**settings)
        self.restart()
        self.step()

    def restart(self, topology=TOPOLOGY):
        """A crash: what was not committed is gone."""
        config = BrokerConfig(Identity("", "", "", "secret"), self._base, self._settings, topology, ())
        self.core: Core = without_waiting(recover(self.store, config, lambda: self.now))
        self.retention = Retention(self.core, self.store, lambda: self.now)

    def step(self):
        while without_waiting(self.retention.evict_delivered_results({})):
            pass
        changes = self.core.step(self.now)
        self.store.apply(changes.batch)
        return changes

    def wait(self, seconds, silent=()):
        """The broker stays awake, and hears every connected node but the silent ones."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 1)
            for name, node in self.core.roster.nodes.items():
                if node.connected and name not in silent:
                    self.core.membership.hear(node, self.now)
            self.step()

    def node(self, name="a"):
        return self.core.roster.nodes[name]

    def join(self, name="a", site="lab", process="first", held=(), **offer):
        attempts = [AttemptId(job_id=job_id, attempt=attempt) for job_id, attempt in held]
        hello = Hello(process_id=process, store_id=self.core.ledger.store_id, held=attempts)
        node = self.core.membership.attach(name, site, hello, self.now)
        self.core.membership.report(node, status(**offer), self.now)

    def admit(self, request, sender=OPERATOR):
        (outcome,) = self.admit_together([request], sender)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def admit_together(self, requests, sender=OPERATOR):
        return self.core.intake.submit(requests, sender, self.store.tables[Table.REQUESTS], self.now)

    def submit(self, sender=OPERATOR, **request):
        job_id = self.admit(job_request(**request), sender)
        self.step()
        return job_id

    def finish(self, job_id, exit_code=0, stdout=b"", node=None, **fields):
        job = self.job(job_id)
        fields = {"attempt": job.attempts, "end": EXITED, "output": Output(stdout=stdout), **fields}
        result = AttemptResult(job_id=job_id, exit_code=exit_code, **fields)
        self.core.membership.finish(self.node(node or job.host), [result], self.now)
        return self.step()

    def cancel(self, job_id):
        self.core.jobs.cancel(self.core.jobs.live[job_id], self.now)
        return self.step()

    def device(self, name="camera", **quota):
        request = CreateCredentialRequest(name=name, role=DEVICE, site="lab", quota=Quota(**quota))
        return self.core.credentials.create(request, f"token of {name}", TOPOLOGY, self.now)

    def expire_all(self):
        """Move store time, and no other, past the retention of every finished job."""
        self.core.results.tick(self.core.get_store_time(self.now))
        self.step()
        self.core.ledger.store_time_offset -= self._settings.retention + 1
        self.core.results.tick(self.core.get_store_time(self.now))
        self.delete_expired_jobs()

    def delete_expired_jobs(self):
        while without_waiting(self.retention.delete_expired_jobs()):
            pass
        self.step()

    def report_start(self, job_id):
        self.core.jobs.record_start(self.core.jobs.live[job_id], self.now, self.now)
        self.step()

    def deliver(self, owner, *job_ids):
        self.core.record_deliveries(owner.id, job_ids, self.now)
        self.step()

    def job(self, job_id):
        """As stored."""
        return Job.FromString(self.store.tables[Table.JOBS][job_id])

    def free_cores(self, host="a"):
        return float(self.store.tables[Table.FREE_CORES][host.encode()])

    def history(self):
        return list(map(HistoryEntry.FromString, self.store.streams[Stream.HISTORY].values()))

    def leftovers(self):
        """What the store still holds of any job."""
        tables = (Table.JOBS, Table.UNFINISHED, Table.PAYLOADS, Table.OUTPUTS, Table.REQUESTS, Table.USAGE)
        tables += (Table.ATTEMPT_OUTPUTS, Table.DELIVERIES, Table.DELIVERY_LOGS, OWNER_INDEX)
        held = {table: self.store.tables[table] for table in tables}
        return {name: rows for name, rows in held.items() if rows}
