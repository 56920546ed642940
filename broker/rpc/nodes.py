"""The Nodes service: one stream for each node exporter."""

import asyncio
import logging
from collections.abc import AsyncIterator

from broker.core.roster import Node
from broker.core.settings import HEARTBEAT_SECONDS
from broker.core.specs import resolve_site, tasks_of
from broker.links import Link
from broker.rpc.access import current
from broker.rpc.deferred_results import DeferredResults
from broker.rpc.status import Context
from broker.term import Term
from edgebroker import limits
from edgebroker.errors import InvalidInput, Unavailable
from edgebroker.topology import Task
from edgebroker.v1.nodes_pb2 import BrokerMessage, NodeMessage, TaskDefinition, Welcome

log = logging.getLogger(__name__)

# A Hello that names 20,000 attempts takes 7 s at 256 kbit/s.
HELLO_SECONDS = 60.0
MAX_UNACKNOWLEDGED_RESULTS = 20_000


def build_task_definition(task: Task) -> TaskDefinition:
    return TaskDefinition(
        command=task.command, python=task.python, image=task.image, shared_workers=task.shared_workers
    )


def welcome(term: Term, site: str) -> Welcome:
    tasks = {name: build_task_definition(task) for name, task in tasks_of(term.core.topology).items()}
    return Welcome(
        store_id=term.core.ledger.store_id, heartbeat_seconds=HEARTBEAT_SECONDS, tasks=tasks, site=site
    )


class NodesService:
    async def Attach(self, messages: AsyncIterator[NodeMessage], context: Context) -> None:
        term, call = current()
        name = call.caller.name
        site = call.caller.site or resolve_site(term.core.topology, "", "a node's own credential")
        try:
            async with asyncio.timeout(HELLO_SECONDS):
                first = await anext(messages)
        except (TimeoutError, StopAsyncIteration):
            raise InvalidInput("a node's first message must be a Hello") from None
        node = term.core.membership.attach(name, site, first.hello, term.clock(), call.caller.id)
        if earlier := term.links.get(name):
            earlier[1].interrupt(Unavailable("this node has a newer stream"))
        link = Link(term.store, term.clock)
        attached = term.links[name] = (link, call)
        log.info("node %s joined at %s", name, site)
        try:
            # Once this is stored, a later broker knows which process has the attempts that follow.
            await term.commit()
            await context.write(BrokerMessage(welcome=welcome(term, site), broker_time=term.clock()))
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(_send(link, context))
                await _receive(term, node, link, messages)
                sending.cancel()
        finally:
            if term.links.get(name) is attached:
                log.info("node %s left", name)
                del term.links[name]
                term.core.membership.detach(node)
                term.wake()


async def _send(link: Link, context: Context) -> None:
    async for message in link.messages():
        await context.write(message)


async def _receive(term: Term, node: Node, link: Link, messages: AsyncIterator[NodeMessage]) -> None:
    membership, deferred = term.core.membership, DeferredResults(term.store, node.record.name)
    async for message in messages:
        now, was_online = term.clock(), node.online
        membership.hear(node, now)
        # The status first: a node that is shutting down must not be given back the jobs that it stopped.
        if message.HasField("status"):
            membership.report(node, message.status, now)
        for reply in message.output_replies:
            link.receive_output(reply)
        membership.record_starts(node, message.starts, now)
        if results := deferred.accept_results(message):
            link.unacknowledged += len(results)
            membership.finish(node, results, now)
        if results or message.starts or message.HasField("status") or not was_online:
            term.wake()
        if results and message.ByteSize() >= limits.BATCH_BYTES // 8:
            # Output waits in memory until it is committed, so read no more until then.
            await term.commit()
        while link.unacknowledged > MAX_UNACKNOWLEDGED_RESULTS:
            await asyncio.sleep(0.05)
