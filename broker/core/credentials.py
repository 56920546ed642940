"""Who may call. Tokens are random and long, so one unsalted hash is enough to keep them."""

import hashlib
import math
import re
from collections.abc import Iterable

from broker.core.specs import resolve_site
from broker.store.base import Key
from broker.store.records_pb2 import CredentialRecord
from edgebroker import limits
from edgebroker.errors import Conflict, InvalidInput, NotFound, Unauthenticated, WrongState
from edgebroker.topology import Topology
from edgebroker.v1.fleet_pb2 import (
    ADMIN,
    DEVICE,
    MONITOR,
    NODE,
    TRAINER,
    CreateCredentialRequest,
    Credential,
    Quota,
    RotateCredentialRequest,
)

FIRST_ADMIN = "admin"
# No name has this character, so no new id equals an id of format 1.
ID_SEPARATOR = "#"
MAX_CREDENTIALS = 50_000
MAX_REPLACED_TOKENS = 4
DEFAULT_QUOTA = Quota(jobs=1000, cores=1000, rate=200, stored_bytes=256 * limits.MIB)


def hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def get_credential_name(credential_id: str) -> str:
    return credential_id.partition(ID_SEPARATOR)[0]


def is_valid(credential: Credential, now: float) -> bool:
    return not credential.revoked and not 0 < credential.expires_at <= now


def ended_error(credential: Credential) -> Unauthenticated:
    how = "revoked" if credential.revoked else "expired"
    return Unauthenticated(
        f"this token of the credential {credential.name!r} is {how}; if the credential was rotated, restart "
        f"with its new file, or else get a new token with `edgebroker credentials rotate {credential.name}`",
        f"CREDENTIAL_{how.upper()}",
    )


def _check_seconds(seconds: float) -> None:
    if not 0 <= seconds <= 100 * limits.MAX_SECONDS:
        raise InvalidInput("a credential's lifetime must be between 0 s and 100 years")


class Credentials:
    def __init__(self, stored: Iterable[bytes], admin_token: str) -> None:
        first_admin = Credential(name=FIRST_ADMIN, id=FIRST_ADMIN, role=ADMIN)
        records = [
            CredentialRecord(credential=first_admin, token_sha256=hash_token(admin_token)),
            *map(CredentialRecord.FromString, stored),
        ]
        self._by_name: dict[str, CredentialRecord] = {}
        # An open call refers to one of these, so a change to it reaches that call.
        self._by_hash: dict[bytes, Credential] = {}
        self._writes: dict[Key, bytes | None] = {}
        for record in records:
            if not (credential := record.credential).id:
                # Format 1 has neither field, and its jobs are owned by name.
                credential.id = credential.name
                record.lifetime_seconds = max(credential.expires_at - credential.created_at, 0)
            self._by_name[record.credential.name] = record
            self._update_tokens(record)

    def _update_tokens(self, record: CredentialRecord) -> None:
        """Make each token of `record` stand for its credential; a replaced token has an earlier expiry."""
        self._by_hash.setdefault(record.token_sha256, Credential()).CopyFrom(record.credential)
        for token in record.replaced_tokens:
            credential = self._by_hash.setdefault(token.token_sha256, Credential())
            credential.CopyFrom(record.credential)
            credential.expires_at = min(token.expires_at, credential.expires_at or math.inf)

    def _remove_token(self, token_sha256: bytes) -> None:
        self._by_hash.pop(token_sha256).revoked = True

    def get_byte_quota(self, credential_id: str) -> int:
        """Return the credential's quota of stored bytes, or 0 if it has none.

        A credential whose name was reused has no record, but its queued jobs still run and only an admin
        can read their results. It gets the default quota, so that those results cannot fill the store.
        """
        record = self._by_name.get(get_credential_name(credential_id))
        if record is None or record.credential.id != credential_id:
            return DEFAULT_QUOTA.stored_bytes
        return record.credential.quota.stored_bytes

    def authenticate(self, token: str, now: float) -> Credential:
        return self.authenticate_hash(hash_token(token), now)

    def authenticate_hash(self, token_hash: bytes, now: float) -> Credential:
        credential = self._by_hash.get(token_hash)
        if credential is None:
            raise Unauthenticated(
                "the broker does not know this token; use a credential file made by this cluster",
                "WRONG_TOKEN",
            )
        if not is_valid(credential, now):
            raise ended_error(credential)
        return credential

    def all(self) -> list[Credential]:
        return [record.credential for _, record in sorted(self._by_name.items())]

    def create(
        self, request: CreateCredentialRequest, token: str, topology: Topology, now: float
    ) -> Credential:
        name, role, quota = request.name, request.role, request.quota
        if not re.fullmatch(limits.NAME_PATTERN, name):
            raise InvalidInput(f"bad name {name[:64]!r}; {limits.NAME_RULE}")
        if role not in (ADMIN, DEVICE, NODE, TRAINER, MONITOR):
            raise InvalidInput("the role must be admin, device, node, trainer or monitor")
        if role != DEVICE and quota.ByteSize():
            raise InvalidInput("only a device has a quota; leave it out")
        if not (0 <= quota.cores < math.inf and 0 <= quota.rate < math.inf):
            raise InvalidInput("a quota's cores and rate must be positive numbers")
        _check_seconds(request.lifetime_seconds)
        credential_id = name + ID_SEPARATOR + hash_token(f"{now} {token}")[:6].hex()
        credential = Credential(name=name, id=credential_id, role=role, created_at=now)
        if request.site or role in (DEVICE, NODE):
            credential.site = resolve_site(topology, request.site, "--site")
        if role == DEVICE:
            credential.quota.CopyFrom(DEFAULT_QUOTA)
            credential.quota.MergeFrom(quota)
        if request.lifetime_seconds:
            credential.expires_at = now + request.lifetime_seconds

        self._make_way(name, now)
        record = CredentialRecord(
            credential=credential, token_sha256=hash_token(token), lifetime_seconds=request.lifetime_seconds
        )
        self._by_name[name] = record
        return self._save(record)

    def rotate(self, request: RotateCredentialRequest, token: str, now: float) -> Credential:
        """Replace a credential's token with `token`. The earlier tokens end after the requested overlap."""
        _check_seconds(request.overlap_seconds)
        _check_seconds(request.lifetime_seconds)
        record = self._changeable(request.name)
        credential, replaced = record.credential, record.replaced_tokens
        was_valid = is_valid(credential, now)
        replaced.add(token_sha256=record.token_sha256, expires_at=credential.expires_at or math.inf)
        for earlier in replaced:
            earlier.expires_at = min(earlier.expires_at, now + request.overlap_seconds * was_valid)
        if len(replaced) > MAX_REPLACED_TOKENS:
            self._remove_token(replaced.pop(0).token_sha256)
        if request.lifetime_seconds or not was_valid:
            record.lifetime_seconds = lifetime = request.lifetime_seconds or record.lifetime_seconds
            credential.expires_at = now + lifetime if lifetime else 0
        record.token_sha256, credential.revoked = hash_token(token), False
        return self._save(record)

    def _make_way(self, name: str, now: float) -> None:
        if name not in self._by_name and len(self._by_name) >= MAX_CREDENTIALS:
            name = next((key for key, old in self._by_name.items() if not is_valid(old.credential, now)), "")
            if not name:
                raise WrongState(f"there are already {MAX_CREDENTIALS} credentials; revoke some")
        if old := self._by_name.get(name):
            if is_valid(old.credential, now):
                raise Conflict(
                    f"a credential named {name!r} exists; choose another name, or replace its token "
                    f"with `edgebroker credentials rotate {name}`"
                )
            del self._by_name[name]
            for token_sha256 in (old.token_sha256, *(token.token_sha256 for token in old.replaced_tokens)):
                self._remove_token(token_sha256)
            self._writes[name.encode()] = None

    def expire(self, name: str, after_seconds: float, now: float) -> Credential:
        _check_seconds(after_seconds)
        record = self._changeable(name)
        if is_valid(record.credential, now):
            record.credential.expires_at = now + after_seconds
        elif after_seconds:
            raise WrongState(f"the credential {name!r} has ended already; rotate it for a new token")
        return self._save(record)

    def revoke(self, name: str) -> Credential:
        record = self._changeable(name)
        record.credential.revoked = True
        return self._save(record)

    def _changeable(self, name: str) -> CredentialRecord:
        if name == FIRST_ADMIN:
            raise WrongState(
                "the first admin's token is not in the store; to replace it, delete the admin_token line "
                "from each broker's identity.toml and restart them"
            )
        if name not in self._by_name:
            raise NotFound(f"no credential is named {name[:64]!r}; see `edgebroker credentials list`")
        return self._by_name[name]

    def _save(self, record: CredentialRecord) -> Credential:
        self._update_tokens(record)
        self._writes[record.credential.name.encode()] = record.SerializeToString()
        return record.credential

    def take_writes(self) -> dict[Key, bytes | None]:
        writes, self._writes = self._writes, {}
        return writes
