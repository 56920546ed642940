"""Rebuilds the core from the store at the start of a term."""

import contextlib
import hashlib
import logging
import secrets
import time
import uuid
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from agent_runtime.policy import Policy
from broker.clock import Clock
from broker.core.core import LEDGER_KEY, LOADED_TABLES, TOPOLOGY_KEY, Core, Setup
from broker.core.models import INDEX_KEY, BasePolicy, wanted_at_start
from broker.core.settings import Settings
from broker.high_water_mark import HighWaterMark
from broker.identity import FILE_NAME, Identity
from broker.model_loading import load_stored
from broker.rollback import ID_SKIP_RANGE, Continuation, choose_continuation, compute_id_floor
from broker.store.base import Store, StoreDamaged, Table
from broker.store.migrations import STORE_FORMAT, migrate_store
from broker.store.records_pb2 import Ledger, ModelIndex
from edgebroker.domain import Tier
from edgebroker.errors import InvalidInput, Unavailable
from edgebroker.topology import Site, Topology, topology_from_json

log = logging.getLogger(__name__)

RESTORED_MESSAGE = "the store was restored from an earlier copy, and the job may have run after that copy"
JOBS_AT_ONCE = 2000
ONE_MACHINE = Topology(sites={"local": Site(tier=Tier.FAR_EDGE)})


@dataclass(frozen=True)
class BrokerConfig:
    identity: Identity
    base: BasePolicy
    settings: Settings
    # None keeps the one in the store.
    topology: Topology | None
    # Where other machines reach the brokers.
    addresses: tuple[str, ...]
    mark: HighWaterMark | None = None


async def read_ledger(store: Store) -> Ledger | None:
    """Return None for an empty store."""
    (stored,) = await store.get(Table.CLUSTER, [LEDGER_KEY])
    if stored is None:
        if not (await store.job_ids_after(0, 1) or await store.items(Table.CREDENTIALS)):
            return None
        # Another broker may have made its first commits meanwhile.
        (stored,) = await store.get(Table.CLUSTER, [LEDGER_KEY])
        if stored is None:
            raise StoreDamaged(store.description, "has data but no ledger")
    with contextlib.suppress(DecodeError):
        if (ledger := Ledger.FromString(stored)).format:
            return ledger
    raise StoreDamaged(store.description, "is corrupt (its ledger cannot be parsed)")


async def _read_usable_ledger(
    store: Store, identity: Identity | None, mark: HighWaterMark | None
) -> Ledger | None:
    """Return the ledger, or None for a new store. Raise InvalidInput if this broker may not use the store."""
    ledger, description = await read_ledger(store), store.description
    if ledger is None:
        if mark and mark.expects_data():
            raise StoreDamaged(description, "is empty, but this cluster has stored data there")
        return None
    if ledger.restore_in_progress:
        raise StoreDamaged(description, "holds a restore that did not finish")
    if ledger.format > STORE_FORMAT:
        raise InvalidInput(
            f"{description} has format {ledger.format}, and this release reads up to {STORE_FORMAT}; "
            "upgrade edgebroker"
        )
    if identity is None or ledger.ca_sha256 != identity.ca_sha256:
        problem = (
            "belongs to a cluster with another CA" if identity else f"has data, but {FILE_NAME} is missing"
        )
        raise InvalidInput(
            f"{description} {problem}; copy that cluster's {FILE_NAME} into this broker's state directory, "
            "or name an empty store"
        )
    return ledger


async def check_store(store: Store, identity: Identity | None, mark: HighWaterMark | None = None) -> None:
    """So that a standby learns of a mismatch now, and not when it is needed."""
    try:
        await _read_usable_ledger(store, identity, mark)
    except Unavailable:
        # The address is right, so this is an outage to wait out, and not a mistake.
        if not await store.can_fail_over():
            raise


def _advance_job_ids(ledger: Ledger, highest_known_id: int) -> None:
    random_skip = secrets.SystemRandom().randrange(*ID_SKIP_RANGE)
    ledger.last_job_id = compute_id_floor(max(ledger.last_job_id, highest_known_id), time.time(), random_skip)


async def open_ledger(store: Store, identity: Identity, mark: HighWaterMark | None) -> Ledger:
    """Return the ledger for a new term. `is_restored` is set if the store's attempts must be abandoned."""
    ledger = await _read_usable_ledger(store, identity, mark)
    position = mark.read_position() if mark else None
    if ledger is None:
        ledger = Ledger(format=STORE_FORMAT, store_id=uuid.uuid4().hex, ca_sha256=identity.ca_sha256)
        continuation = Continuation.SKIP_IDS if mark and mark.has_history() else Continuation.RESUME
        cause = "is empty, and this cluster has used another store before"
    else:
        continuation = choose_continuation(ledger, position, bool(mark and mark.is_beside_store))
        cause = "may be a copy, because its state directory is new or was copied"
    if continuation is Continuation.NEW_HISTORY:
        ledger.store_id, ledger.is_restored = uuid.uuid4().hex, True
        cause = "is an earlier copy: unfinished at-most-once jobs are lost, and other running jobs restart"
    if continuation is not Continuation.RESUME:
        _advance_job_ids(ledger, position.last_job_id if position else 0)
        log.warning(
            "the store %s %s; job ids continue after %d", store.description, cause, ledger.last_job_id
        )
    ledger.has_high_water_mark = mark is not None
    return ledger


def choose_topology(given: Topology | None, stored: bytes | None, ledger: Ledger) -> Topology:
    """A file counts when it differs from that of the last start, so a restart undoes no later change."""
    if given is not None:
        sha256 = hashlib.sha256(given.model_dump_json().encode()).digest()
        if sha256 != ledger.started_topology_sha256:
            ledger.started_topology_sha256 = sha256
            return given
    return topology_from_json(stored, "in the store") if stored else ONE_MACHINE


async def _load_models(store: Store, base: BasePolicy, index: ModelIndex) -> dict[str, Policy]:
    loaded = {}
    for version in wanted_at_start(index):
        # One that cannot be loaded is rolled back, and says so.
        with contextlib.suppress(InvalidInput):
            loaded[version] = await load_stored(store, base, version)
    return loaded


async def recover(store: Store, config: BrokerConfig, clock: Clock) -> Core:
    ledger = await open_ledger(store, config.identity, config.mark)
    await migrate_store(store, ledger)
    topology, models = await store.get(Table.CLUSTER, [TOPOLOGY_KEY, INDEX_KEY])
    index = ModelIndex.FromString(models or b"")
    setup = Setup(
        choose_topology(config.topology, topology, ledger),
        config.base,
        config.settings,
        config.identity.admin_token,
        index,
        await _load_models(store, config.base, index),
    )
    core = Core(setup, ledger, {table: await store.items(table) for table in LOADED_TABLES}, clock())
    unfinished = sorted(await store.items(Table.UNFINISHED))
    # In pieces, so that the lease is renewed meanwhile.
    for start in range(0, len(unfinished), JOBS_AT_ONCE):
        records = await store.get(Table.JOBS, unfinished[start : start + JOBS_AT_ONCE])
        if None in records:
            raise StoreDamaged(store.description, "has lost the record of an unfinished job")
        core.restore(filter(None, records), clock())
    if ledger.is_restored:
        # The first commit stores both changes together.
        core.jobs.abandon_attempts(RESTORED_MESSAGE, clock())
        ledger.is_restored = False
    core.await_nodes(clock())
    return core
