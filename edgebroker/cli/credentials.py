"""`edgebroker credentials`."""

import os
import re
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from edgebroker.cli.display import format_duration, format_time, print_json, print_rows, printable
from edgebroker.cli.options import Command, Config, Flag, Json, option
from edgebroker.credential import Credential, load_credential
from edgebroker.errors import Conflict, InvalidInput
from edgebroker.limits import NAME_PATTERN, NAME_RULE
from edgebroker.sdk.client import Client
from edgebroker.sdk.fleet import DEFAULT_OVERLAP, CredentialInfo
from edgebroker.sdk.spec import seconds
from edgebroker.units import format_size

Name = Annotated[str, Flag(metavar="NAME", help="The credential's name.")]
OutputFile = Annotated[Path | None, option("--out", "FILE", "Default: NAME.toml.", type=Path)]
Addresses = Annotated[
    list[str] | None,
    option(
        "--address", "HOST:PORT", "Where its holder reaches a broker. Repeat for standbys.", action="append"
    ),
]


def _resolve_output_path(name: str, out: Path | None) -> Path:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(f"bad name {name[:64]!r}: {NAME_RULE}")
    return out or Path(f"{name}.toml")


def _claim(path: Path) -> None:
    """Made before the credential, whose token would be lost if the file could not be written."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        raise Conflict(f"{path} exists; remove it, or name another file with --out") from None
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}; name another file with --out") from None


def create(
    name: Name,
    role: Annotated[str, option("--role", "R", "admin, device, node, trainer or monitor.")],
    site: Annotated[str | None, option("--site", "S", "The site of a device or a node.")] = None,
    out: OutputFile = None,
    expires: Annotated[str | None, option("--expires", "TIME", "Such as 30d. Default: never.")] = None,
    address: Addresses = None,
    quota_jobs: Annotated[
        int | None, option("--quota-jobs", "N", "A device's unfinished jobs.", type=int)
    ] = None,
    quota_cores: Annotated[str | None, option("--quota-cores", "N", "The cores of those jobs.")] = None,
    quota_rate: Annotated[
        float | None, option("--quota-rate", "N", "Its jobs each second.", type=float)
    ] = None,
    quota_bytes: Annotated[str | None, option("--quota-bytes", "SIZE", "Its share of the store.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write a new credential file, which only you can read."""
    path = _resolve_output_path(name, out)
    with Client(config) as client:
        _claim(path)
        try:
            credential = client.create_credential(
                name,
                role,
                site=site,
                expires=expires,
                addresses=address or (),
                quota_jobs=quota_jobs,
                quota_cores=quota_cores,
                quota_rate=quota_rate,
                quota_bytes=quota_bytes,
            )
        except BaseException:
            path.unlink()
            raise
        try:
            credential.save(path)
        except OSError as error:
            client.revoke_credential(name)
            path.unlink()
            raise InvalidInput(f"cannot write {path}: {error.strerror}; the credential is revoked") from None
    if as_json:
        print_json({"name": name, "role": role.lower(), "file": str(path), "addresses": credential.addresses})
    else:
        print(
            printable(
                f"wrote {path}: {role.lower()} {name}, for the broker at {', '.join(credential.addresses)}"
            )
        )


def _load_replaceable_credential(path: Path, name: str, ca: str) -> Credential | None:
    """Return the credential in `path` if it is this cluster's credential `name`."""
    with suppress(InvalidInput):
        if path.is_file() and (credential := load_credential(path)).name == name and credential.ca == ca:
            return credential
    return None


def rotate(
    name: Name,
    overlap: Annotated[
        str,
        option("--overlap", "TIME", f"How long the current token stays valid. Default: {DEFAULT_OVERLAP}."),
    ] = DEFAULT_OVERLAP,
    out: OutputFile = None,
    expires: Annotated[str | None, option("--expires", "TIME", "From now. Default: unchanged.")] = None,
    address: Addresses = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Replace a credential's token. Its jobs, results, quota and node stay."""
    path, overlap_seconds = _resolve_output_path(name, out), seconds(overlap)
    with Client(config) as client:
        previous = _load_replaceable_credential(path, name, client._connection.credential.ca)
        if previous is None:
            _claim(path)
        elif not os.access((path := path.resolve()).parent, os.W_OK):
            raise InvalidInput(f"cannot write in {path.parent}; name another file with --out")
        try:
            addresses = address or (previous.addresses if previous else ())
            credential = client.rotate_credential(name, overlap=overlap, expires=expires, addresses=addresses)
        except BaseException:
            if previous is None:
                path.unlink()
            raise
    try:
        status = path.stat()
        credential.save(path)
    except OSError as error:
        raise InvalidInput(
            f"cannot write {path}: {error.strerror}; the new token is lost; rotate again with another --out"
        ) from None
    # When root replaces a service's file, the service must still be able to read it.
    with suppress(PermissionError):
        os.chown(path, status.st_uid, status.st_gid)
    if as_json:
        print_json(
            {"name": name, "file": str(path), "addresses": credential.addresses, "overlap": overlap_seconds}
        )
    else:
        ending = f"within {format_duration(overlap_seconds)}" if overlap_seconds else "now"
        print(printable(f"wrote {path} with a new token for {name}; the previous token ends {ending}"))


def _row(credential: CredentialInfo) -> tuple[object, ...]:
    expired = credential.expires_at is not None and credential.expires_at <= time.time()
    quota = [
        credential.quota_jobs and f"{credential.quota_jobs} jobs",
        credential.quota_cores and f"{credential.quota_cores:g} cores",
        credential.quota_rate and f"{credential.quota_rate:g}/s",
        credential.quota_bytes and format_size(credential.quota_bytes),
    ]
    return (
        credential.name,
        credential.role,
        credential.site,
        "revoked" if credential.revoked else "expired" if expired else "valid",
        format_time(credential.expires_at) or "never",
        [part for part in quota if part and credential.role == "device"],
    )


def _print(content: CredentialInfo | list[CredentialInfo], as_json: bool) -> None:
    listed = content if isinstance(content, list) else [content]
    if as_json:
        print_json([asdict(info) for info in content] if isinstance(content, list) else asdict(content))
    else:
        print_rows([("NAME", "ROLE", "SITE", "STATE", "EXPIRES", "QUOTA"), *map(_row, listed)])


def list_credentials(as_json: Json = False, config: Config = None) -> None:
    """List credentials. The broker does not keep their tokens."""
    with Client(config) as client:
        _print(client.credentials(), as_json)


def expire(
    name: Name,
    after: Annotated[str, option("--after", "TIME", "From now, such as 7d.")] = "0s",
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Set when a credential expires."""
    with Client(config) as client:
        _print(client.expire_credential(name, after), as_json)


def revoke(name: Name, as_json: Json = False, config: Config = None) -> None:
    """End a credential at once, on open connections too."""
    with Client(config) as client:
        _print(client.revoke_credential(name), as_json)


COMMANDS: dict[str, Command] = {
    "create": create,
    "list": list_credentials,
    "rotate": rotate,
    "expire": expire,
    "revoke": revoke,
}
