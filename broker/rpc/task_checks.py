"""Asks the connected nodes to load the new and changed tasks of a topology, before it is applied."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from broker.rpc.nodes import build_task_definition, welcome
from broker.term import Term
from edgebroker.errors import Overloaded, WrongState
from edgebroker.topology import Topology
from edgebroker.v1.nodes_pb2 import NodeStatus

# Less than a client's timeout for one call. A longer import continues on the node during the next call.
CHECK_TIMEOUT_SECONDS = 10.0
POLL_SECONDS = 0.05
RETRY_SECONDS = 0.1


@dataclass
class CheckOutcome:
    """The tasks that no node has loaded so far."""

    # For each task that failed, one node's name and error.
    errors: dict[str, str] = field(default_factory=dict)
    pending: list[str] = field(default_factory=list)
    # No suitable node is connected.
    unchecked: list[str] = field(default_factory=list)


def evaluate_checks(tasks: list[str], check_id: str, statuses: Mapping[str, NodeStatus]) -> CheckOutcome:
    """Classify `tasks` from the statuses of the nodes that were asked, by node name."""
    outcome = CheckOutcome()
    for task in tasks:
        results = {
            name: status.candidate_results.tasks[task]
            for name, status in statuses.items()
            if status.candidate_results.check_id == check_id and task in status.candidate_results.tasks
        }
        if any(not result.error for result in results.values()):
            continue
        # A node of the wrong kind counts only if it runs the task today, and would stop doing so.
        errors = [
            f"node {name}: {result.error}"
            for name, result in sorted(results.items())
            if not result.wrong_kind or task in statuses[name].tasks
        ]
        if len(results) < len(statuses):
            outcome.pending.append(task)
        elif errors:
            outcome.errors[task] = errors[0]
        else:
            outcome.unchecked.append(task)
    return outcome


def send_welcomes(term: Term) -> None:
    """Send every node the tasks in service."""
    for name, (link, _) in term.links.items():
        link.welcome_again(welcome(term, term.core.roster.nodes[name].record.site))


class TaskChecker:
    def __init__(self) -> None:
        # A node checks the candidates of one topology at a time.
        self._lock = asyncio.Lock()

    async def check_tasks(self, term: Term, topology: Topology) -> list[str]:
        """Return the tasks that no node could check. Raise if one failed everywhere, or is still loading."""
        current = term.core.topology.tasks
        outcome = CheckOutcome(
            pending=[name for name, task in topology.tasks.items() if current.get(name) != task]
        )
        if not outcome.pending:
            return []
        tasks = outcome.pending
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS), self._lock:
                check_id = os.urandom(8).hex()
                links = _send_candidates(term, topology, tasks, check_id)
                while True:
                    outcome = evaluate_checks(tasks, check_id, _get_statuses(term, links))
                    if outcome.errors or not outcome.pending:
                        break
                    await asyncio.sleep(POLL_SECONDS)
        if outcome.errors:
            task, error = next(iter(outcome.errors.items()))
            raise WrongState(
                f"no connected node can load the task {task} ({error}); the topology is unchanged. Correct "
                "the task or install it on a node, or apply it with --force",
                "TASK_NOT_LOADABLE",
            )
        if outcome.pending:
            raise Overloaded(
                f"nodes are still loading the task {outcome.pending[0]}; the topology is unchanged. Apply it "
                "again, or with --force",
                "TASK_CHECK_PENDING",
                RETRY_SECONDS,
            )
        return outcome.unchecked


def _send_candidates(term: Term, topology: Topology, tasks: list[str], check_id: str) -> dict[str, object]:
    """Return the streams that were asked, by node name."""
    definitions = {name: build_task_definition(topology.tasks[name]) for name in tasks}
    for name, (link, _) in term.links.items():
        message = welcome(term, term.core.roster.nodes[name].record.site)
        message.check_id = check_id
        for task, definition in definitions.items():
            message.candidate_tasks[task].CopyFrom(definition)
        link.welcome_again(message)
    return {name: link for name, (link, _) in term.links.items()}


def _get_statuses(term: Term, asked_links: Mapping[str, object]) -> dict[str, NodeStatus]:
    """Return the statuses of the asked nodes whose answers count: healthy, and of a release that checks."""
    statuses = {}
    for name, (link, _) in term.links.items():
        node = term.core.roster.nodes.get(name)
        if node is None or asked_links.get(name) is not link:
            continue
        status = node.record.status
        if not node.reported:
            # It has just joined, and its first status will have the answer.
            statuses[name] = NodeStatus()
        elif node.online and not status.unhealthy and status.HasField("candidate_results"):
            statuses[name] = status
    return statuses
