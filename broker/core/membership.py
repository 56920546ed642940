"""What happens to jobs as nodes join, report, fall silent, drain and leave."""

from collections.abc import Iterable

from broker.core.changes import Pending
from broker.core.jobs import Jobs
from broker.core.plan import LiveJob
from broker.core.roster import Node, Roster, check_status, host_name
from broker.core.settings import FORGET_NODE_AFTER_SECONDS, SILENT_AFTER_SECONDS, Settings
from broker.store.records_pb2 import NodeRecord
from edgebroker.errors import Conflict, InvalidInput, WrongState
from edgebroker.v1.fleet_pb2 import DRAIN_REQUEUE, Drain
from edgebroker.v1.nodes_pb2 import AttemptResult, AttemptStart, Hello, NodeStatus, Stop


class Membership:
    def __init__(
        self,
        settings: Settings,
        store_id: str,
        roster: Roster,
        jobs: Jobs,
        pending: Pending,
    ) -> None:
        self._settings = settings
        self._store_id = store_id
        self._roster = roster
        self._jobs = jobs
        self._pending = pending

    def attach(self, name: str, site: str, hello: Hello, now: float, credential_id: str = "") -> Node:
        """Attach a node. `credential_id` defaults to `name`; a node of another credential is replaced."""
        if not 0 < len(hello.process_id) <= 128:
            raise InvalidInput("a node's first message must be a Hello with a process_id")
        if site not in self._roster.topology.sites:
            raise WrongState(
                f"this node's site, {site!r}, is no longer in the topology; give it a new credential"
            )
        node = self._roster.nodes.get(name)
        if node and (
            node.record.site != site or (node.record.credential_id or name) != (credential_id or name)
        ):
            self._remove(node, now)
            node = None
        node = node or Node(NodeRecord(name=name, site=site, credential_id=credential_id), now)
        same_process = node.record.process_id == hello.process_id
        if node.connected and not same_process and now - node.silent_since < SILENT_AFTER_SECONDS:
            raise Conflict(
                f"another node is running as {name!r}; give each machine its own credential",
                "NODE_NAME_TAKEN",
            )
        node.record.process_id = hello.process_id
        node.connected, node.reported, node.online = True, False, False
        self.hear(node, now)
        self._roster.publish(node)
        held = hello.held if hello.store_id == self._store_id else ()
        self._reconcile(node, {(attempt.job_id, attempt.attempt) for attempt in held}, same_process, now)
        return node

    def _reconcile(self, node: Node, held: set[tuple[int, int]], same_process: bool, now: float) -> None:
        orders = self._pending.changes.orders[node.record.name]
        for job in [job for job in node.jobs.values() if not job.plan.reservation_ttl]:
            attempt = job.record.attempts
            if (job.id, attempt) in held:
                held.remove((job.id, attempt))
                if job.record.cancel_requested or _is_evicted(job, node):
                    self._jobs.ask_to_stop(job)
            elif not same_process:
                self._jobs.lose(job, f"node {node.record.name} restarted while it had the job", now)
            elif job.record.cancel_requested or _is_evicted(job, node):
                self._jobs.interrupt(job, f"node {node.record.name} was drained", now)
            else:
                orders.attempts.append((job, attempt, job.record.host))
        orders.stops += (
            Stop(job_id=job_id, attempt=attempt, superseded=True) for job_id, attempt in sorted(held)
        )

    def hear(self, node: Node, now: float) -> None:
        node.silent_since = node.record.last_heard_at = now
        self._set_online(node, node.reported)

    def report(self, node: Node, status: NodeStatus, now: float) -> None:
        check_status(status)
        hosts = {host_name(node.record.name, host.name) for host in status.hosts}
        if node.offers.keys() - hosts:
            for job in [job for job in node.jobs.values() if job.record.host not in hosts]:
                self._supersede(node, job, f"host {job.record.host} was removed", now)
        node.record.status.CopyFrom(status)
        node.reported = node.online = True
        self._roster.publish(node)

    def record_starts(self, node: Node, starts: Iterable[AttemptStart], now: float) -> None:
        for start in starts:
            job = node.jobs.get(start.job_id)
            if job is not None and job.record.attempts == start.attempt:
                self._jobs.record_start(job, start.started_at, now)

    def finish(self, node: Node, results: Iterable[AttemptResult], now: float) -> None:
        orders = self._pending.changes.orders[node.record.name]
        awaited: dict[LiveJob, AttemptResult] = {}
        for result in results:
            job_id, attempt = result.job_id, result.attempt
            job = node.jobs.get(job_id)
            if job is not None and job.record.attempts == attempt and not job.plan.reservation_ttl:
                awaited.setdefault(job, result)
            orders.acknowledged_job_ids.append(job_id)
            orders.acknowledged_attempts.append(attempt)
        self._jobs.finish(awaited.items(), now)

    def detach(self, node: Node) -> None:
        node.connected = node.reported = False
        self._set_online(node, False)

    def _set_online(self, node: Node, online: bool) -> None:
        if node.online != online:
            node.online = online
            self._roster.publish(node)

    def drain(self, node: Node, drain: Drain) -> None:
        if drain not in Drain.values():
            raise InvalidInput("unknown kind of drain")
        node.record.drain = drain
        self._roster.publish(node)
        for job in node.jobs.values():
            if _is_evicted(job, node):
                self._jobs.ask_to_stop(job)

    def forget(self, node: Node, now: float) -> None:
        if node.connected:
            raise WrongState(
                f"node {node.record.name} is connected; stop it, or revoke its credential, first"
            )
        self._remove(node, now)

    def _remove(self, node: Node, now: float) -> None:
        for job in list(node.jobs.values()):
            self._jobs.lose(job, f"node {node.record.name} was removed", now)
        node.connected = node.reported = node.online = False
        self._roster.remove(node)

    def _supersede(self, node: Node, job: LiveJob, why: str, now: float) -> None:
        stop = Stop(job_id=job.id, attempt=job.record.attempts, superseded=True)
        self._pending.changes.orders[node.record.name].stops.append(stop)
        self._jobs.lose(job, why, now)

    def count_silence_afresh(self, now: float) -> None:
        """The broker was not listening, so it cannot know who was silent."""
        for node in self._roster.nodes.values():
            node.silent_since = now
            for job in node.jobs.values():
                if job.plan.reservation_ttl:
                    self._jobs.renew(job, now)

    def judge_silence(self, now: float) -> None:
        timeout = self._settings.node_timeout
        for node in [
            node for node in self._roster.nodes.values() if now - node.silent_since >= SILENT_AFTER_SECONDS
        ]:
            self._set_online(node, False)
            if now - node.silent_since < timeout:
                continue
            for job in list(node.jobs.values()):
                self._supersede(node, job, f"node {node.record.name} was silent for {timeout:g} s", now)
            if not node.connected and now - node.record.last_heard_at > FORGET_NODE_AFTER_SECONDS:
                self._remove(node, now)


def _is_evicted(job: LiveJob, node: Node) -> bool:
    return (
        node.record.drain == DRAIN_REQUEUE and not job.plan.spec.at_most_once and not job.plan.reservation_ttl
    )
