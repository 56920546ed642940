"""What an operator asks of a cluster: its nodes and its credentials. Each call needs an admin credential."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebroker.credential import ADDRESS_RULE, Credential, is_address
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS, MIB
from edgebroker.sdk.backup import BackupInfo, download_backup
from edgebroker.sdk.connection import Connection
from edgebroker.sdk.spec import Duration, convert_cores, is_unlimited, seconds, size, suggest_size_unit, text
from edgebroker.v1 import fleet_pb2
from edgebroker.v1.fleet_pb2_grpc import FleetStub

ROLES = ("admin", "device", "node", "trainer", "monitor")
MAX_QUOTA = 1_000_000_000
MAX_LIFETIME_SECONDS = 100 * MAX_SECONDS
DEFAULT_OVERLAP = "1h"


@dataclass(frozen=True)
class Status:
    policy: str
    fallbacks: int
    queued_jobs: int
    running_jobs: int
    stored_bytes: int
    budget_bytes: int
    topology: dict[str, Any]
    blocked_owners: list[str]
    budget_is_reduced: bool = False


@dataclass(frozen=True)
class Host:
    name: str
    cores: float
    free_cores: float
    memory_bytes: int | None
    running_jobs: int


@dataclass(frozen=True)
class Node:
    name: str
    site: str
    tier: str
    state: str
    message: str | None
    hosts: list[Host]
    labels: dict[str, str]
    tasks: list[str]
    tasks_only: bool
    last_heard_at: float | None


@dataclass(frozen=True)
class CredentialInfo:
    """A credential as the broker knows it, which is without its token."""

    name: str
    role: str
    site: str | None
    created_at: float
    expires_at: float | None
    revoked: bool
    quota_jobs: int | None
    quota_cores: float | None
    quota_rate: float | None
    quota_bytes: int | None
    # Owns its jobs and its node. A rotation keeps it, and a reused name gets a new one.
    id: str


def _node(node: fleet_pb2.Node) -> Node:
    return Node(
        name=node.name,
        site=node.site,
        tier=node.tier,
        state=node.state,
        message=node.message or None,
        hosts=[
            Host(host.name, host.cores, host.free_cores, host.memory_bytes or None, host.running_jobs)
            for host in node.hosts
        ],
        labels=dict(node.labels),
        tasks=list(node.tasks),
        tasks_only=node.tasks_only,
        last_heard_at=node.last_heard_at or None,
    )


def _credential_info(credential: fleet_pb2.Credential) -> CredentialInfo:
    return CredentialInfo(
        name=credential.name,
        role=fleet_pb2.Role.Name(credential.role).lower(),
        site=credential.site or None,
        created_at=credential.created_at,
        expires_at=credential.expires_at or None,
        revoked=credential.revoked,
        quota_jobs=credential.quota.jobs or None,
        quota_cores=credential.quota.cores or None,
        quota_rate=credential.quota.rate or None,
        quota_bytes=credential.quota.stored_bytes or None,
        id=credential.id or credential.name,
    )


def _check_addresses(addresses: Sequence[str]) -> None:
    for address in addresses:
        if not is_address(address):
            raise InvalidInput(f"{address!r} is not an address; {ADDRESS_RULE}")


def _convert_lifetime(expires: Duration | None) -> float:
    """Return `lifetime_seconds`. On the wire 0 means never, which is the opposite of what 0 would ask for."""
    if expires is None or is_unlimited(expires):
        return 0.0
    if not (lifetime := seconds(expires, MAX_LIFETIME_SECONDS)):
        raise InvalidInput("a credential must last some time; give no expiry for one that never expires")
    return lifetime


def _convert_quota_bytes(quota_bytes: int | str) -> int:
    byte_count = size(quota_bytes)
    if isinstance(quota_bytes, str) and not quota_bytes.strip()[-1].isalpha() and 0 < byte_count < MIB:
        raise InvalidInput(f"quota_bytes: {quota_bytes!r} is under 1MiB; {suggest_size_unit(quota_bytes)}")
    return byte_count


class FleetCalls:
    _connection: Connection

    def status(self) -> Status:
        fleet = self._connection.call(lambda link: link.stub(FleetStub).GetFleet, fleet_pb2.GetFleetRequest())
        return Status(
            policy=fleet.policy,
            fallbacks=fleet.fallbacks,
            queued_jobs=fleet.queued_jobs,
            running_jobs=fleet.running_jobs,
            stored_bytes=fleet.stored_bytes,
            budget_bytes=fleet.budget_bytes,
            budget_is_reduced=fleet.budget_is_reduced,
            topology=json.loads(fleet.topology_json),
            blocked_owners=list(fleet.blocked_owners),
        )

    def apply_topology(self, file: str | os.PathLike[str], *, force: bool = False) -> list[str]:
        """Replace the sites, links, tasks and scenarios with those of a topology file.

        Unless `force` is set, raise WrongState if no connected node can load a new or changed task.
        Return the names of the tasks that were applied unchecked, because no suitable node is connected.
        """
        from edgebroker.topology import load_topology

        topology_json = load_topology(Path(file)).model_dump_json()
        request = fleet_pb2.SetTopologyRequest(topology_json=topology_json, force=force)
        return [
            *self._connection.call(lambda link: link.stub(FleetStub).SetTopology, request).unchecked_tasks
        ]

    def backup(self, file: str | os.PathLike[str]) -> BackupInfo:
        """Write the store and the cluster's identity to one private file, for `edgebroker restore`."""
        return download_backup(self._connection, file)

    def nodes(self) -> list[Node]:
        """Every node, by name."""
        nodes: list[Node] = []
        request = fleet_pb2.ListNodesRequest()
        while True:
            page = self._connection.call(lambda link: link.stub(FleetStub).ListNodes, request)
            nodes += map(_node, page.nodes)
            if not page.next_page_token:
                return nodes
            request.page_token = page.next_page_token

    def drain(self, node: str, *, let_finish: bool = False) -> Node:
        """Gives the node no new work. Its jobs are queued again, unless they are left to finish."""
        return self._set_drain(node, fleet_pb2.DRAIN_LET_FINISH if let_finish else fleet_pb2.DRAIN_REQUEUE)

    def undrain(self, node: str) -> Node:
        return self._set_drain(node, fleet_pb2.DRAIN_NONE)

    def _set_drain(self, node: str, drain: "fleet_pb2.Drain") -> Node:
        request = fleet_pb2.SetDrainRequest(node=text(node), drain=drain)
        return _node(self._connection.call(lambda link: link.stub(FleetStub).SetDrain, request))

    def forget(self, node: str) -> Node:
        """Removes a node that is offline for good."""
        request = fleet_pb2.ForgetNodeRequest(node=text(node))
        return _node(self._connection.call(lambda link: link.stub(FleetStub).ForgetNode, request))

    def create_credential(
        self,
        name: str,
        role: str,
        *,
        site: str | None = None,
        expires: Duration | None = None,
        addresses: Sequence[str] = (),
        quota_jobs: int | None = None,
        quota_cores: float | str | None = None,
        quota_rate: float | None = None,
        quota_bytes: int | str | None = None,
    ) -> Credential:
        """The result holds the only copy of its token: `save` it, or hand it to a Client."""
        if role.lower() not in ROLES:
            raise InvalidInput(f"unknown role {role!r}; use one of {', '.join(ROLES)}")
        _check_addresses(addresses)
        stored_bytes = None if quota_bytes is None else _convert_quota_bytes(quota_bytes)
        cores = convert_cores(quota_cores, MAX_QUOTA) if isinstance(quota_cores, str) else quota_cores
        quotas = (quota_jobs, cores, quota_rate)
        if stored_bytes == 0 or not all(quota is None or 0 < quota <= MAX_QUOTA for quota in quotas):
            raise InvalidInput(
                f"a quota must be above 0 and at most {MAX_QUOTA}; leave it out for the default"
            )
        request = fleet_pb2.CreateCredentialRequest(
            name=text(name),
            role=role.upper(),
            site=text(site or ""),
            lifetime_seconds=_convert_lifetime(expires),
            quota=fleet_pb2.Quota(
                jobs=quota_jobs or 0,
                cores=cores or 0,
                rate=quota_rate or 0,
                stored_bytes=stored_bytes or 0,
            ),
        )
        created = self._connection.call(lambda link: link.stub(FleetStub).CreateCredential, request)
        return self._build_credential(name, created, addresses)

    def rotate_credential(
        self,
        name: str,
        *,
        overlap: Duration = DEFAULT_OVERLAP,
        expires: Duration | None = None,
        addresses: Sequence[str] = (),
    ) -> Credential:
        """Return the credential with a new token. The current token stays valid for `overlap`.

        Its jobs, results, quota and node stay, and so does its expiry unless `expires` is given.
        An expired or revoked credential becomes valid again.
        """
        _check_addresses(addresses)
        # Here 0 leaves the expiry unchanged, so "never" becomes the longest lifetime.
        lifetime = 0.0 if expires is None else _convert_lifetime(expires) or MAX_LIFETIME_SECONDS
        request = fleet_pb2.RotateCredentialRequest(
            name=text(name), overlap_seconds=seconds(overlap), lifetime_seconds=lifetime
        )
        rotated = self._connection.call(lambda link: link.stub(FleetStub).RotateCredential, request)
        return self._build_credential(name, rotated, addresses)

    def _build_credential(
        self, name: str, created: fleet_pb2.CreateCredentialResponse, addresses: Sequence[str]
    ) -> Credential:
        own = self._connection.credential
        return Credential(tuple(addresses or created.addresses or own.addresses), own.ca, created.token, name)

    def credentials(self) -> list[CredentialInfo]:
        request = fleet_pb2.ListCredentialsRequest()
        listed = self._connection.call(lambda link: link.stub(FleetStub).ListCredentials, request)
        return [_credential_info(credential) for credential in listed.credentials]

    def expire_credential(self, name: str, after: Duration = 0) -> CredentialInfo:
        request = fleet_pb2.ExpireCredentialRequest(
            name=text(name), after_seconds=seconds(after, MAX_LIFETIME_SECONDS)
        )
        return _credential_info(
            self._connection.call(lambda link: link.stub(FleetStub).ExpireCredential, request)
        )

    def revoke_credential(self, name: str) -> CredentialInfo:
        request = fleet_pb2.RevokeCredentialRequest(name=text(name))
        return _credential_info(
            self._connection.call(lambda link: link.stub(FleetStub).RevokeCredential, request)
        )
