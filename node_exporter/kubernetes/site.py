"""Runs a node for a Kubernetes cluster."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus

import uvloop

from edgebroker.credential import Credential
from edgebroker.errors import EdgebrokerError, InvalidInput, PermissionDenied, Unavailable
from edgebroker.v1.jobs_pb2 import JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.jobs.attempt import Attempt
from node_exporter.jobs.catalog import Catalog
from node_exporter.jobs.driver import Driver
from node_exporter.jobs.holdings import Holdings
from node_exporter.journal import Journal
from node_exporter.kubernetes.api import Api, ApiError, connect
from node_exporter.kubernetes.capacity import ClusterCapacity, Load, Machine
from node_exporter.kubernetes.driver import KubernetesDriver
from node_exporter.kubernetes.manifests import OWNER_LABEL, Ticket, fingerprint
from node_exporter.kubernetes.mirror import Mirror
from node_exporter.node import Backend, Node, until
from node_exporter.outbox import Outbox
from node_exporter.settings import ClusterSettings, Settings
from node_exporter.state_dir import StateDir

log = logging.getLogger(__name__)

HOLDING_RESOURCES = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
LAST_WRITES_SECONDS = 5.0


class _HoldingsWithAdopted(Holdings):
    def __init__(
        self,
        adopter: KubernetesDriver,
        tickets: Iterable[Ticket],
        driver: Driver,
        catalog: Catalog,
        outbox: Outbox,
        tasks_only: bool,
    ) -> None:
        super().__init__(driver, catalog, outbox, tasks_only)
        # Their Jobs exist, so they need no real plan.
        plan = adopter.plan(TaskDefinition(), JobSpec(), "", "", "")
        for ticket in tickets:
            self.unfinished[ticket.key] = Attempt(ticket.key, plan, b"", self._on_end, self._on_output)
            adopter.adopt(ticket, self.unfinished[ticket.key])


def _cannot_start(api: Api, error: ApiError) -> EdgebrokerError:
    if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return PermissionDenied(
            f"Kubernetes refused this node ({error}); check its login and --namespace, "
            "and apply deploy/kubernetes/site.yaml"
        )
    if error.status == HTTPStatus.BAD_REQUEST:
        return InvalidInput(f"bad --node-selector: {error}")
    return Unavailable(
        f"cannot use Kubernetes at {api.server} ({error}); check that `kubectl get nodes` works"
    )


async def _serve(
    api: Api,
    tasks: asyncio.TaskGroup,
    settings: Settings,
    cluster: ClusterSettings,
    credential: Credential,
    outbox: Outbox,
) -> None:
    # Fleets that share a namespace have different CAs, and so never touch each other's Jobs.
    owner = fingerprint(credential.ca.strip(), credential.name)
    capacity = ClusterCapacity()
    driver = KubernetesDriver(api, owner, cluster.patience, capacity, outbox, tasks.create_task)
    load_of = partial(Load.of, own_labels={OWNER_LABEL: owner})
    driver.mirrors[:0] = [
        Mirror(
            api, "/api/v1/nodes", {"labelSelector": cluster.node_selector}, Machine.of, capacity.on_machine
        ),
        Mirror(api, "/api/v1/pods", {"fieldSelector": HOLDING_RESOURCES}, load_of, capacity.on_load),
    ]
    try:
        for mirror in driver.mirrors:
            await mirror.load()
            tasks.create_task(mirror.follow())
        earlier = await driver.find_earlier()
    except ApiError as error:
        raise _cannot_start(api, error) from None
    log.info(
        "jobs run in namespace %s at %s, on %d hosts; adopted %d",
        cluster.namespace,
        api.server,
        len(capacity.hosts()),
        len(earlier),
    )

    def why_paused() -> str:
        is_usable = any(machine.is_schedulable for machine in capacity.machines.values())
        return "" if is_usable else "no Kubernetes node is schedulable"

    make_holdings = partial(_HoldingsWithAdopted, driver, earlier)
    backend = Backend(
        capacity,
        why_paused,
        driver.attach_node,
        make_holdings,
        jobs_outlive_node=True,
        task_image=cluster.task_image,
    )
    await Node(settings, credential, outbox, backend).run()
    driver.tick()
    await until(lambda: not driver.is_writing, LAST_WRITES_SECONDS)
    log.info("stopped; jobs keep running, and the next start adopts them")


class _Stopped(Exception):
    """Ends the task group, with every watch and run in it."""


async def _main(
    settings: Settings, cluster: ClusterSettings, credential: Credential, state: StateDir
) -> None:
    outbox = Outbox(Journal(state.journal))
    async with connect(cluster.namespace) as api:
        try:
            async with asyncio.TaskGroup() as tasks:
                await _serve(api, tasks, settings, cluster, credential, outbox)
                raise _Stopped
        except* _Stopped:
            pass
        except* EdgebrokerError as failures:
            raise failures.exceptions[0] from None


def run(settings: Settings, cluster: ClusterSettings, credential: Credential, state: StateDir) -> None:
    uvloop.run(_main(settings, cluster, credential, state))
