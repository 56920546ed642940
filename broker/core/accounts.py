"""What each credential, and the fleet as a whole, is using, and whether there is room for more."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from broker.core.plan import Plan
from broker.core.settings import Settings
from broker.store.base import Key
from edgebroker.domain import MILLICORES_PER_CORE
from edgebroker.errors import Overloaded, PermissionDenied
from edgebroker.limits import ADMISSION_SHARE
from edgebroker.units import format_size
from edgebroker.v1.fleet_pb2 import Quota

BURST_SECONDS = 5.0
STORE_FULL_RETRY_SECONDS = 2.0
FREE_STORAGE_HINT = "read the results, or delete them with `edgebroker purge`"
# Delivered results are evicted from an owner past this fraction of its limit, and from an owner past an
# equal share while the store is past this fraction of its budget.
OWNER_EVICTION_FRACTION = 0.75
STORE_EVICTION_FRACTION = 0.5
# An eviction frees this much more of the owner's limit, so that not every commit needs one.
EVICTION_SLACK_FRACTION = 0.002
# Each full owner leaves only a fifth of the free budget, so ten of them would leave nothing. An owner may
# therefore always use this share of what the others leave of the budget times OVERCOMMIT_FACTOR.
MIN_STORAGE_SHARE = 1 / 32
OVERCOMMIT_FACTOR = 1.25


@dataclass(slots=True)
class RateLimit:
    # When all that was allowed so far will have been paid for.
    paid_until: float = 0.0

    def take(self, rate: float, now: float, count: int = 1) -> float:
        """0 if so many more are allowed now; otherwise how long to wait."""
        last = max(self.paid_until, now) + (count - 1) / rate
        if last - now >= BURST_SECONDS:
            return last - now - BURST_SECONDS + 1 / rate
        self.paid_until = last + 1 / rate
        return 0.0


@dataclass(slots=True)
class Usage:
    jobs: int = 0
    millicores: int = 0
    spec_memory: int = 0
    stored_bytes: int = 0
    # The part of stored_bytes that belongs to queued and running jobs.
    unfinished_bytes: int = 0
    # The part of stored_bytes that reduces other owners' limits. Jobs that were already running may take
    # an owner past its limit, and that excess must not stop anyone else.
    budgeted_bytes: int = 0


_NO_USAGE = Usage()


def compute_owner_limit(capacity: int, total_usage: int, own_usage: int) -> int:
    """Return one owner's limit on a shared resource: most, but never all, of what the others leave."""
    return math.ceil(ADMISSION_SHARE * max(capacity - total_usage + own_usage, 0))


def compute_storage_share(budget: int, total_bytes: int, own_bytes: int) -> int:
    """Return one owner's limit on stored bytes, apart from its quota."""
    minimum_bytes = math.ceil(MIN_STORAGE_SHARE * (OVERCOMMIT_FACTOR * budget - total_bytes + own_bytes))
    return max(compute_owner_limit(budget, total_bytes, own_bytes), minimum_bytes)


class Accounts:
    def __init__(
        self, settings: Settings, stored: Mapping[Key, bytes], get_byte_quota: Callable[[str], int]
    ) -> None:
        """`get_byte_quota` returns the stored-bytes quota of an owner id, or 0 if it has none."""
        self._settings = settings
        self._get_byte_quota = get_byte_quota
        self._owners: defaultdict[str, Usage] = defaultdict(Usage)
        self._rates: defaultdict[str, RateLimit] = defaultdict(RateLimit)
        self._unfinished = 0
        self._spec_memory = 0
        self._budgeted_bytes = 0
        # Owners whose stored bytes have changed since the last commit.
        self.changed_owners: set[str] = set()
        self.stored_bytes = 0
        # The configured budget, or less if the store's disk or memory cannot hold that.
        self.budget = settings.store_budget
        self.store_is_full = False
        # Smallest first, so that an owner past its limit displaces nobody.
        for owner_id, size in sorted(stored.items(), key=lambda row: int(row[1])):
            assert isinstance(owner_id, bytes)
            self.charge(owner_id.decode(), int(size))
        self.changed_owners.clear()

    def set_free_bytes(self, free_bytes: int) -> None:
        """Shrink the budget to what the store can hold, given `free_bytes` from Store.get_free_bytes."""
        self.store_is_full = free_bytes <= 0
        self.budget = min(self._settings.store_budget, max(self._budgeted_bytes + free_bytes, 0))

    @property
    def is_under_pressure(self) -> bool:
        return self.stored_bytes > STORE_EVICTION_FRACTION * self.budget

    def get_usage(self, owner_id: str) -> Usage:
        return self._owners.get(owner_id, _NO_USAGE)

    def get_storage_limit(self, owner_id: str) -> int:
        limit = compute_storage_share(
            self.budget, self._budgeted_bytes, self.get_usage(owner_id).budgeted_bytes
        )
        return min(limit, self._get_byte_quota(owner_id) or limit)

    def is_storage_full(self, owner_id: str, limit_fraction: float = 1.0) -> bool:
        """Return whether the owner's queued jobs must wait for its results to be read, purged or expired.

        Only finished jobs can be deleted. An owner whose bytes are mostly unfinished jobs is never full,
        because running those is the only way to free them.
        """
        usage, limit = self.get_usage(owner_id), limit_fraction * self.get_storage_limit(owner_id)
        return usage.stored_bytes >= limit and usage.stored_bytes - usage.unfinished_bytes > limit / 4

    def count_excess_bytes(self, owner_id: str, incoming_bytes: int) -> int:
        """Return how many bytes of the owner's delivered results to evict before `incoming_bytes` arrive."""
        size, limit = self.get_usage(owner_id).stored_bytes + incoming_bytes, self.get_storage_limit(owner_id)
        threshold = STORE_EVICTION_FRACTION * self.budget
        over_equal_share = min(self.stored_bytes - threshold, size - threshold / max(len(self._owners), 1))
        excess = max(size - OWNER_EVICTION_FRACTION * limit, over_equal_share)
        return math.ceil(excess + EVICTION_SLACK_FRACTION * limit) if excess > 0 else 0

    def check_room(self, plan: Plan, jobs: int, size: int) -> None:
        """Raise Overloaded unless the owner's share has capacity for `jobs` jobs of `size` bytes in all."""
        settings, usage = self._settings, self.get_usage(plan.owner_id)
        job_limit = compute_owner_limit(settings.max_unfinished, self._unfinished, usage.jobs)
        spec_limit = compute_owner_limit(settings.max_spec_memory, self._spec_memory, usage.spec_memory)
        if (
            usage.jobs + jobs > job_limit
            or usage.spec_memory + (jobs - 1) * len(plan.new_record) >= spec_limit
        ):
            raise Overloaded(
                f"this credential's share of the queue is full, with {usage.jobs} of the "
                f"{self._unfinished} unfinished jobs; try again shortly",
                "QUEUE_FULL",
            )
        limit = compute_storage_share(self.budget, self._budgeted_bytes, usage.budgeted_bytes)
        if self.store_is_full or usage.stored_bytes + size > limit:
            fix = (
                "give the store more memory or disk"
                if self.budget < settings.store_budget
                else "restart the broker with a larger --store-budget"
            )
            raise Overloaded(
                f"this credential's share of the store is full: its jobs and unread results use "
                f"{format_size(usage.stored_bytes)} of {format_size(limit)}; {FREE_STORAGE_HINT}, or {fix}",
                "STORE_FULL",
                STORE_FULL_RETRY_SECONDS,
            )

    def check_quota(self, plan: Plan, jobs: int, size: int, quota: Quota) -> None:
        usage = self.get_usage(plan.owner_id)
        millicores = quota.cores * MILLICORES_PER_CORE
        if plan.millicores > millicores or size > quota.stored_bytes:
            raise PermissionDenied(
                f"this job alone is over the device's quota of {quota.cores:g} cores and "
                f"{format_size(quota.stored_bytes)}; ask for less",
                "OVER_QUOTA",
            )
        if usage.jobs + jobs > quota.jobs or usage.millicores + jobs * plan.millicores > millicores:
            raise Overloaded(
                f"this device may have {quota.jobs} unfinished jobs and {quota.cores:g} cores; let some end",
                "OVER_QUOTA",
            )
        if usage.stored_bytes + size > quota.stored_bytes:
            raise Overloaded(
                f"this device's jobs and unread results fill its {format_size(quota.stored_bytes)} of the "
                f"store; {FREE_STORAGE_HINT}",
                "OVER_QUOTA",
                STORE_FULL_RETRY_SECONDS,
            )

    def consume_rate(self, owner_id: str, jobs: int, quota: Quota, now: float) -> None:
        if wait := self._rates[owner_id].take(quota.rate, now, jobs):
            raise Overloaded(
                f"this device may submit {quota.rate:g} jobs a second; slow down", "OVER_RATE", max(wait, 1.0)
            )

    def count(self, plan: Plan, jobs: int, size: int) -> None:
        """Record that `jobs` jobs of `size` stored bytes became unfinished or, if negative, finished."""
        usage = self._owners[plan.owner_id]
        usage.jobs += jobs
        usage.millicores += jobs * plan.millicores
        usage.spec_memory += jobs * len(plan.new_record)
        usage.unfinished_bytes += size
        self._unfinished += jobs
        self._spec_memory += jobs * len(plan.new_record)
        self.changed_owners.add(plan.owner_id)

    def charge(self, owner_id: str, size: int, is_unfinished: bool = False) -> None:
        """Add `size`, which may be negative, to the owner's stored bytes."""
        usage = self._owners[owner_id]
        usage.stored_bytes += size
        usage.unfinished_bytes += size * is_unfinished
        self.stored_bytes += size
        limit = (
            max(usage.budgeted_bytes, self.get_storage_limit(owner_id)) if size > 0 else usage.budgeted_bytes
        )
        change = min(usage.stored_bytes, limit) - usage.budgeted_bytes
        usage.budgeted_bytes += change
        self._budgeted_bytes += change
        self.changed_owners.add(owner_id)

    def take_writes(self) -> dict[Key, bytes | None]:
        writes: dict[Key, bytes | None] = {}
        for owner_id in self.changed_owners:
            size = self._owners[owner_id].stored_bytes
            writes[owner_id.encode()] = b"%d" % size if size else None
            if not size:
                del self._owners[owner_id]
                self._rates.pop(owner_id, None)
        self.changed_owners.clear()
        return writes
