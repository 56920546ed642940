"""Turns each request into a job, or a refusal, or the job that its request id already made."""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from agent_runtime.types import Demand
from broker.core.accounts import Accounts
from broker.core.changes import Pending
from broker.core.jobs import Jobs
from broker.core.plan import Plan, request_key, traits
from broker.core.roster import Roster
from broker.core.specs import complete_spec
from broker.store.base import Key, Table
from broker.store.records_pb2 import Ledger
from edgebroker import limits
from edgebroker.errors import Conflict, EdgebrokerError, InvalidInput
from edgebroker.v1.fleet_pb2 import DEVICE, Credential
from edgebroker.v1.jobs_pb2 import SubmitJobRequest

MAX_CACHED_PLANS = 2048
MAX_CACHED_SPEC_BYTES = 2048
# Kept under a request's key: its job's id, and a checksum of what was asked.
_REQUEST = struct.Struct("<QI")


class Intake:
    def __init__(
        self,
        roster: Roster,
        jobs: Jobs,
        accounts: Accounts,
        ledger: Ledger,
        pending: Pending,
    ) -> None:
        self._roster = roster
        self._jobs = jobs
        self._accounts = accounts
        self._ledger = ledger
        self._pending = pending
        self._plans: dict[tuple[str, bytes], Plan] = {}

    def submit(
        self,
        requests: Iterable[SubmitJobRequest],
        sender: Credential,
        stored: Mapping[Key, bytes | None],
        now: float,
        transit_seconds: float = 0.0,
    ) -> list[int | EdgebrokerError]:
        """Return each request's job id or refusal.

        `stored` holds what earlier batches left under these requests' keys. `transit_seconds` is how long
        ago the client sent them.
        """
        outcomes: list[int | EdgebrokerError] = []
        for (spec, client_wait), same_spec in groupby(requests, _get_batch_key):
            alike = [*same_spec]
            # Written so that NaN becomes 0.
            wait = transit_seconds + (min(client_wait, limits.MAX_SECONDS) if client_wait > 0 else 0.0)
            if len(alike) > 1:
                with suppress(EdgebrokerError):
                    outcomes += self._admit(alike, spec, sender, stored, wait, now)
                    continue
            for request in alike:
                try:
                    outcomes += self._admit([request], spec, sender, stored, wait, now)
                except EdgebrokerError as refusal:
                    outcomes.append(refusal.with_traceback(None))
                    self._jobs.tally.refused[refusal.reason] += 1
        return outcomes

    def _admit(
        self,
        alike: list[SubmitJobRequest],
        spec: bytes,
        sender: Credential,
        stored: Mapping[Key, bytes | None],
        wait_seconds: float,
        now: float,
    ) -> Sequence[int]:
        """All of them, or it raises and changes nothing."""
        owner, count, first_id = sender.id, len(alike), self._ledger.last_job_id + 1
        request_ids, payloads, spec_checksum = [], [], zlib.crc32(spec)
        unstored = self._pending.changes.batch.writes[Table.REQUESTS]
        new: dict[Key, bytes] = {}
        for job_id, request in enumerate(alike, first_id):
            request_ids.append(request_id := request.request_id)
            payloads.append(payload := request.payload)
            if request_id:
                key, checksum = request_key(owner, request_id), zlib.crc32(payload, spec_checksum)
                # A key that this commit deletes has expired, whatever the store still says.
                earlier = unstored[key] if key in unstored else stored.get(key)
                if earlier and count == 1:
                    return [_repeated(earlier, checksum, request_id)]
                if earlier or key in new:
                    raise Conflict("a request id is repeated, so each job is taken on its own")
                new[key] = _REQUEST.pack(job_id, checksum)

        plan = self._plans.get((owner, spec)) or self._plan(alike[0], sender, spec)
        _check_sizes(plan, max(map(len, payloads)), max(map(len, request_ids)))
        first = self._jobs.demand(plan, first_id, now - wait_seconds)
        self.check_fit(plan, first)
        size = count * plan.stored_bytes + sum(map(len, payloads))
        if sender.role == DEVICE:
            self._accounts.check_quota(plan, count, size, sender.quota)
        self._accounts.check_room(plan, count, size)
        if sender.role == DEVICE:
            self._accounts.consume_rate(owner, count, sender.quota, now)

        self._ledger.last_job_id += count
        unstored |= new
        self._jobs.create(plan, first, request_ids, payloads, now)
        return range(first_id, first_id + count)

    def check_fit(self, plan: Plan, demand: Demand) -> None:
        refusal = self._roster.placer.refusal(demand)
        if refusal and self._roster.is_loading(plan.spec.task):
            refusal = self._roster.placer.refusal(replace(demand, needs=traits(plan.spec.labels, (), ())))
        if refusal:
            raise InvalidInput(refusal, "NO_HOST_FITS")

    def forget_plans(self) -> None:
        self._plans.clear()

    def _plan(self, request: SubmitJobRequest, sender: Credential, spec: bytes) -> Plan:
        plan = Plan(complete_spec(request.spec, sender, self._roster.topology), sender.name, sender.id)
        if len(spec) <= MAX_CACHED_SPEC_BYTES:
            if len(self._plans) >= MAX_CACHED_PLANS:
                self._plans.clear()
            self._plans[sender.id, spec] = plan
        return plan


def _get_batch_key(request: SubmitJobRequest) -> tuple[bytes, float]:
    return request.spec.SerializeToString(deterministic=True), request.client_wait_seconds


def _check_sizes(plan: Plan, payload_bytes: int, request_id_chars: int) -> None:
    if payload_bytes > limits.MAX_PAYLOAD_BYTES:
        raise InvalidInput(
            "the payload is over 4 MiB; send the address of the data instead", "PAYLOAD_TOO_LARGE"
        )
    if payload_bytes and plan.reservation_ttl:
        raise InvalidInput("a reservation runs nothing, so it takes no payload", "INVALID_JOB")
    if request_id_chars > limits.MAX_REQUEST_ID_CHARS:
        raise InvalidInput(f"the request id is over {limits.MAX_REQUEST_ID_CHARS} characters", "INVALID_JOB")


def _repeated(earlier: bytes, checksum: int, request_id: str) -> int:
    job_id, earlier_checksum = _REQUEST.unpack(earlier)
    if checksum != earlier_checksum:
        raise Conflict(
            f"the request id {request_id!r} belongs to job {job_id}, which is different; use a new id",
            "REQUEST_ID_REUSED",
        )
    return int(job_id)
