"""Upgrades a store that an earlier release wrote."""

from collections.abc import Awaitable, Callable

from broker.core.core import LEDGER_KEY
from broker.core.job_records import make_index_keys
from broker.core.plan import get_owner_id
from broker.store.base import Batch, Store, Stream, Table
from broker.store.records_pb2 import Ledger
from edgebroker.v1.jobs_pb2 import Job

STORE_FORMAT = 2
JOBS_PER_COMMIT = 2000


async def build_owner_index(store: Store) -> None:
    """Add every stored job to the owner index. This is safe to repeat."""
    last_id = 0
    while job_ids := await store.job_ids_after(last_id, JOBS_PER_COMMIT):
        batch = Batch()
        for job in map(Job.FromString, filter(None, await store.get(Table.JOBS, job_ids))):
            batch.owner_index_additions += make_index_keys(get_owner_id(job), [job.id])
        await store.commit(batch)
        last_id = job_ids[-1]


async def _migrate_from_format_1(store: Store, ledger: Ledger, last_batch: Batch) -> None:
    await build_owner_index(store)
    # Format 2 finds expired jobs from their records.
    last_batch.trims[Stream.EXPIRIES] = ledger.last_expiry + 1
    ledger.ClearField("last_expiry")


# By the format that each upgrades from. What the older release could not read goes into the last batch.
MIGRATIONS: dict[int, Callable[[Store, Ledger, Batch], Awaitable[None]]] = {1: _migrate_from_format_1}


async def migrate_store(store: Store, ledger: Ledger) -> None:
    """Upgrade `store` and `ledger` to STORE_FORMAT. An interrupted migration runs again at the next start."""
    while ledger.format < STORE_FORMAT:
        last_batch = Batch()
        await MIGRATIONS[ledger.format](store, ledger, last_batch)
        ledger.format += 1
        last_batch.writes[Table.CLUSTER][LEDGER_KEY] = ledger.SerializeToString()
        await store.commit(last_batch)
