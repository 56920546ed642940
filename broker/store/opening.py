"""Chooses a store from its address."""

from pathlib import Path

from broker.store.base import Store
from edgebroker.errors import InvalidInput

REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
SQLITE_FILE = "store.db"


def get_sqlite_path(url: str | None, state_dir: Path) -> Path | None:
    scheme, _, path = (url or f"sqlite://{state_dir / SQLITE_FILE}").partition("://")
    return Path(path) if scheme == "sqlite" and path else None


def open_store(
    url: str | None, state_dir: Path, check_settings: bool = True, may_create: bool = True
) -> Store:
    """Without `may_create`, a missing SQLite file raises StoreDamaged."""
    if path := get_sqlite_path(url, state_dir):
        from broker.store.sqlite import SqliteStore

        return SqliteStore(path, may_create)
    scheme, _, rest = (url or "").partition("://")
    if scheme in REDIS_SCHEMES:
        from broker.store.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}", check_settings)
    raise InvalidInput("unknown kind of store; write redis://HOST:PORT, or leave --store out to use SQLite")
