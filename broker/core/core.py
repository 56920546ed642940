"""Joins the parts of the core. Events change it at once; `step` yields what to store and then send."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from agent_runtime.explaining import Witness
from agent_runtime.placer import Placer
from agent_runtime.policy import Policy
from broker.core import explanations, history, probation
from broker.core.accounts import Accounts
from broker.core.changes import Changes, Pending
from broker.core.credentials import Credentials
from broker.core.estimates import Estimates
from broker.core.intake import Intake
from broker.core.jobs import Jobs
from broker.core.membership import Membership
from broker.core.models import BasePolicy, Models
from broker.core.plan import Plan, get_owner_id
from broker.core.results import Results
from broker.core.roster import Node, Roster
from broker.core.settings import ASLEEP_AFTER_SECONDS, REJOIN_SECONDS, TICK_SECONDS, Settings
from broker.core.specs import missing_from
from broker.store.base import Key, Table
from broker.store.records_pb2 import Ledger, ModelIndex, NodeRecord
from edgebroker.errors import InvalidInput, WrongState
from edgebroker.topology import Topology
from edgebroker.v1.jobs_pb2 import Job

LEDGER_KEY = b"ledger"
TOPOLOGY_KEY = b"topology"
# The small tables, which are read whole at the start of a term.
LOADED_TABLES = (Table.NODES, Table.CREDENTIALS, Table.USAGE, Table.RUN_TIMES, Table.DELIVERY_LOGS)


@dataclass(frozen=True)
class Setup:
    topology: Topology
    base: BasePolicy
    settings: Settings
    admin_token: str
    model_index: ModelIndex = field(default_factory=ModelIndex)
    loaded_models: Mapping[str, Policy] = field(default_factory=dict)


class Core:
    def __init__(
        self, setup: Setup, ledger: Ledger, tables: Mapping[Table, Mapping[Key, bytes]], now: float
    ) -> None:
        topology = setup.topology
        self.settings = setup.settings
        self.ledger = ledger
        if ledger.committed_at:
            ledger.store_time_offset += now - ledger.committed_at
        ledger.committed_at = now
        self._pending = pending = Pending()
        self._estimates = Estimates(tables[Table.RUN_TIMES])
        self.credentials = Credentials(tables[Table.CREDENTIALS].values(), setup.admin_token)
        self.accounts = Accounts(setup.settings, tables[Table.USAGE], self.credentials.get_byte_quota)
        self.results = Results(setup.settings.retention, tables[Table.DELIVERY_LOGS], self.accounts, pending)
        self.roster = Roster(topology, setup.base.policy, pending)
        self.jobs = Jobs(self.roster, self.accounts, self._estimates, ledger, pending)
        self.intake = Intake(self.roster, self.jobs, self.accounts, ledger, pending)
        self.membership = Membership(setup.settings, ledger.store_id, self.roster, self.jobs, pending)
        self._now = now
        self.models = Models(setup.base, setup.model_index, setup.loaded_models, self._read_tally, pending)
        self.placer.policy = self.models.policy
        self._rejoin_until = 0.0
        self._last_tick = float("-inf")
        self._last_snapshot = float("-inf")

        writes = pending.changes.batch.writes
        writes[Table.CLUSTER][TOPOLOGY_KEY] = topology.model_dump_json().encode()
        for data in tables[Table.NODES].values():
            node = Node(NodeRecord.FromString(data), now)
            if node.record.site in topology.sites:
                self.roster.publish(node)
            else:
                self.roster.discard(node.record)

    @property
    def topology(self) -> Topology:
        return self.roster.topology

    @property
    def placer(self) -> Placer:
        return self.roster.placer

    def _read_tally(self) -> probation.Reading:
        return probation.read(self.jobs.tally, self.placer.fallbacks, self._now)

    def set_topology(self, topology: Topology, now: float) -> None:
        if topology.model_dump_json() == self.topology.model_dump_json():
            return
        for job in self.jobs.live.values():
            if missing := missing_from(topology, job.record):
                raise WrongState(f"the new topology has no {missing}; let such jobs end, or cancel them")
        leaving = [node for node in self.roster.nodes.values() if node.record.site not in topology.sites]
        for node in leaving:
            if node.connected:
                raise WrongState(
                    f"the new topology has no site {node.record.site!r}, where node {node.record.name} is "
                    "connected; stop that node first"
                )
        for node in leaving:
            self.membership.forget(node, now)
        for node in self.roster.nodes.values():
            if node.connected:
                node.record.status.loading_tasks.extend(topology.tasks.keys() - self.topology.tasks.keys())
        fallbacks = self.placer.fallbacks
        self.roster.set_topology(topology, self.placer.policy)
        self.placer.fallbacks = fallbacks
        self.jobs.tell_new_placer()
        self.intake.forget_plans()
        self._pending.changes.batch.writes[Table.CLUSTER][TOPOLOGY_KEY] = topology.model_dump_json().encode()
        self._last_snapshot = float("-inf")

    def restore(self, records: Iterable[bytes], now: float) -> None:
        """Takes back unfinished jobs, oldest first, in any number of calls before the first `step`."""
        plans: dict[tuple[str, bytes], Plan] = {}
        for record in map(Job.FromString, records):
            key = (get_owner_id(record), record.spec.SerializeToString())
            plan = plans.get(key) or plans.setdefault(key, Plan(record.spec, record.owner, key[0]))
            if missing := missing_from(self.topology, record):
                raise InvalidInput(
                    f"the new topology has no {missing}; start with the earlier one, and let such jobs end "
                    "or cancel them"
                )
            self.jobs.restore(record, plan, now)

    def get_store_time(self, now: float) -> float:
        return now - self.ledger.store_time_offset

    def get_pending_writes(self, table: Table) -> Mapping[Key, bytes | None]:
        """Return the rows of `table` that the next commit is already known to write or delete."""
        return self._pending.changes.batch.writes[table]

    def record_deliveries(self, owner_id: str, job_ids: Iterable[int], now: float) -> None:
        """Record that the owner has received the results of those of `job_ids` that have ended."""
        live, last_job_id = self.jobs.live, self.ledger.last_job_id
        # A job that ends in the next commit is stored as unfinished, so nobody has its result yet.
        ending = self._pending.changes.ended
        ended = [
            job_id
            for job_id in job_ids
            if job_id <= last_job_id and job_id not in live and job_id not in ending
        ]
        if ended:
            self.results.record_deliveries(owner_id, ended, self.get_store_time(now))

    def await_nodes(self, now: float) -> None:
        """Holds placement while the nodes reconnect, or the first one back would get every waiting job."""
        self._rejoin_until = now + REJOIN_SECONDS

    def next_wake(self) -> float:
        placement = self._rejoin_until or self.placer.next_wake()
        times = (self._last_tick + TICK_SECONDS, self.jobs.next_timer(), placement)
        return min(time for time in times if time is not None)

    def step(self, now: float) -> Changes:
        self._now = now
        if ticks := now - self._last_tick >= TICK_SECONDS:
            self._tick(now)
        self.placer.policy = self.models.policy
        if ticks:
            self.placer.steer(now)
        self.jobs.fire_timers(now)
        if self._rejoin_until and (
            now >= self._rejoin_until or all(node.online for node in self.roster.nodes.values())
        ):
            self._rejoin_until = 0.0
        self.jobs.apply_owner_bounds(self.jobs.live_by_owner if ticks else self.accounts.changed_owners)
        if not self._rejoin_until:
            self._place(now)
        return self._take(now)

    def _tick(self, now: float) -> None:
        if now - self._last_tick > ASLEEP_AFTER_SECONDS:
            self.membership.count_silence_afresh(now)
        self._last_tick = now
        self.membership.judge_silence(now)
        self.jobs.tally.pass_time(now)
        self.results.tick(self.get_store_time(now))
        self.models.judge(self.placer.state.time_unit)
        self._pending.changes.batch.writes[Table.RUN_TIMES] = self._estimates.take_writes()

    def _place(self, now: float) -> None:
        placer = self.placer
        waiting, free, witness = placer.waiting, placer.site_free_millicores(), Witness(placer.state)
        placements = placer.decide(now, witness.after_step)
        if not placements:
            return
        entry = self._pending.changes.history
        policy = entry.policy = placer.policy.version
        entry.waiting = waiting
        entry.site_free_millicores.extend(free)
        if placer.has_flow_control:
            entry.flow_weights.extend(flow.weight for flow in placer.state.flows)
        start = 0
        for _, repeats in groupby(witness.views, id):
            views, first = [*repeats], placements[start]
            weight = placer.flow_weight(first.demand.scenario, first.demand.tolerance)
            seen = explanations.record(views[0], self.roster.site_names, first.reason, policy, weight)
            self.jobs.start(placements[start : start + len(views)], policy, seen.SerializeToString(), now)
            start += len(views)

    def _take(self, now: float) -> Changes:
        self.roster.write_free_cores()
        changes = self._pending.take()
        batch, entry = changes.batch, changes.history
        self.results.note_usage_changes()
        batch.writes[Table.USAGE] = self.accounts.take_writes()
        batch.writes[Table.CREDENTIALS] = self.credentials.take_writes()
        batch.writes[Table.JOBS].update(
            {job.id: job.record.SerializeToString() for job in changes.jobs.values()}
        )
        eventful = entry.arrivals or entry.outcomes or entry.transitions or entry.hosts
        if eventful or self._last_snapshot < 0:
            entry.time = now
            if now - self._last_snapshot >= history.SNAPSHOT_EVERY_SECONDS:
                self._last_snapshot = now
                entry.snapshot.CopyFrom(
                    history.snapshot(self.topology, self.roster.offers(), self.jobs.live.values())
                )
            history.append_entry(entry, self.ledger, self.settings.history_budget, batch)
        # An idle broker stores the time too, or a restart would count its idle time as downtime.
        if batch or now - self.ledger.committed_at >= self.settings.retention_resolution:
            self.ledger.committed_at = now
            batch.writes[Table.CLUSTER][LEDGER_KEY] = self.ledger.SerializeToString()
        return changes
