"""The Fleet service: nodes and credentials, for an operator."""

from collections import Counter

from broker.core.core import Core
from broker.core.credentials import get_credential_name
from broker.core.roster import Node
from broker.identity import new_token
from broker.rpc.access import current
from broker.rpc.status import Context
from broker.rpc.task_checks import TaskChecker, send_welcomes
from edgebroker.domain import MILLICORES_PER_CORE
from edgebroker.limits import BATCH_BYTES
from edgebroker.topology import topology_from_json
from edgebroker.v1 import fleet_pb2 as pb

MAX_PAGE_NODES = 1000
MAX_LISTED_OWNERS = 100


def state_of(node: Node) -> str:
    if not node.online:
        return "offline"
    if node.record.status.unhealthy:
        return "unhealthy"
    if node.record.drain:
        return "draining" if node.jobs else "drained"
    return "paused" if node.record.status.paused else "online"


def describe(node: Node, core: Core) -> pb.Node:
    record, status = node.record, node.record.status
    running = Counter(job.record.host for job in node.jobs.values())
    hosts = (
        pb.Host(
            name=name,
            cores=offer.millicores / MILLICORES_PER_CORE,
            free_cores=core.roster.free_cores(name),
            memory_bytes=offer.memory,
            running_jobs=running[name],
        )
        for name, offer in node.offers.items()
    )
    return pb.Node(
        name=record.name,
        site=record.site,
        tier=core.topology.sites[record.site].tier.label,
        state=state_of(node),
        message=status.unhealthy or status.paused,
        hosts=hosts,
        labels=status.labels,
        tasks=status.tasks,
        tasks_only=status.tasks_only,
        last_heard_at=record.last_heard_at,
    )


class FleetService:
    def __init__(self) -> None:
        self._task_checker = TaskChecker()

    async def GetFleet(self, _request: pb.GetFleetRequest, _: Context) -> pb.FleetSummary:
        core = current()[0].core
        running = core.jobs.running_count
        return pb.FleetSummary(
            topology_json=core.topology.model_dump_json(),
            policy=core.models.find("").version,
            fallbacks=core.placer.fallbacks,
            queued_jobs=len(core.jobs.live) - running,
            running_jobs=running,
            blocked_owners=sorted(map(get_credential_name, core.jobs.gate.blocked))[:MAX_LISTED_OWNERS],
            stored_bytes=core.accounts.stored_bytes,
            budget_bytes=core.accounts.budget,
            budget_is_reduced=core.accounts.budget < core.settings.store_budget,
        )

    async def SetTopology(self, request: pb.SetTopologyRequest, context: Context) -> pb.FleetSummary:
        term, _call = current()
        topology = topology_from_json(request.topology_json, "in the request")
        unchecked = [] if request.force else await self._task_checker.check_tasks(term, topology)
        tasks = term.core.topology.tasks
        term.core.set_topology(topology, term.clock())
        if topology.tasks != tasks:
            send_welcomes(term)
        await term.commit()
        summary = await self.GetFleet(pb.GetFleetRequest(), context)
        summary.unchecked_tasks.extend(unchecked)
        return summary

    async def ListNodes(self, request: pb.ListNodesRequest, _: Context) -> pb.ListNodesResponse:
        core = current()[0].core
        size = min(request.page_size or MAX_PAGE_NODES, MAX_PAGE_NODES)
        page, page_bytes = pb.ListNodesResponse(), 0
        for name in sorted(name for name in core.roster.nodes if name > request.page_token):
            if len(page.nodes) == size or page_bytes >= BATCH_BYTES:
                page.next_page_token = page.nodes[-1].name
                break
            page.nodes.append(describe(core.roster.nodes[name], core))
            page_bytes += page.nodes[-1].ByteSize()
        return page

    async def SetDrain(self, request: pb.SetDrainRequest, _: Context) -> pb.Node:
        term, _call = current()
        node = term.core.roster.find(request.node)
        term.core.membership.drain(node, request.drain)
        await term.commit()
        return describe(node, term.core)

    async def ForgetNode(self, request: pb.ForgetNodeRequest, _: Context) -> pb.Node:
        term, _call = current()
        node = term.core.roster.find(request.node)
        description = describe(node, term.core)
        term.core.membership.forget(node, term.clock())
        await term.commit()
        return description

    async def CreateCredential(
        self, request: pb.CreateCredentialRequest, _: Context
    ) -> pb.CreateCredentialResponse:
        term, _call = current()
        token = new_token()
        credential = term.core.credentials.create(request, token, term.core.topology, term.clock())
        await term.commit()
        return pb.CreateCredentialResponse(credential=credential, token=token, addresses=term.addresses)

    async def RotateCredential(
        self, request: pb.RotateCredentialRequest, _: Context
    ) -> pb.CreateCredentialResponse:
        term, _call = current()
        token = new_token()
        credential = await _enforced(term.core.credentials.rotate(request, token, term.clock()))
        return pb.CreateCredentialResponse(credential=credential, token=token, addresses=term.addresses)

    async def ListCredentials(
        self, _request: pb.ListCredentialsRequest, _: Context
    ) -> pb.ListCredentialsResponse:
        return pb.ListCredentialsResponse(credentials=current()[0].core.credentials.all())

    async def ExpireCredential(self, request: pb.ExpireCredentialRequest, _: Context) -> pb.Credential:
        term, _call = current()
        return await _enforced(
            term.core.credentials.expire(request.name, request.after_seconds, term.clock())
        )

    async def RevokeCredential(self, request: pb.RevokeCredentialRequest, _: Context) -> pb.Credential:
        return await _enforced(current()[0].core.credentials.revoke(request.name))


async def _enforced(credential: pb.Credential) -> pb.Credential:
    term, call = current()
    term.calls.end_those_without_a_credential(term.clock(), spare=call)
    await term.commit()
    return credential
