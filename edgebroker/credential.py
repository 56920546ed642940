"""A credential file: where the brokers are, the cluster's CA, and a token."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from edgebroker.errors import InvalidInput
from edgebroker.files import read_toml, state_home, write_private

FORMAT = 1
CONFIG_VARIABLE = "EDGEBROKER_CONFIG"
ADDRESS_RULE = "write it as HOST:PORT"


@dataclass(frozen=True)
class Credential:
    addresses: tuple[str, ...]
    ca: str
    token: str = field(repr=False)
    name: str = ""
    # The file that it was loaded from, if any.
    path: Path | None = field(default=None, compare=False, repr=False)

    def save(self, path: Path) -> None:
        import tomli_w

        content = {
            "version": FORMAT,
            "name": self.name,
            "addresses": self.addresses,
            "token": self.token,
            "ca": self.ca,
        }
        write_private(path, tomli_w.dumps(content, multiline_strings=True).encode())


def is_address(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\]):\d{1,5}", text))


def dev_link() -> Path:
    """While `edgebroker dev` runs, a link to its admin credential."""
    return state_home() / "dev.toml"


def find_credential(path: str | os.PathLike[str] | None = None) -> Path:
    """The named file, or the one in EDGEBROKER_CONFIG, or that of the local `dev` cluster."""
    if named := path or os.environ.get(CONFIG_VARIABLE):
        return Path(named)
    if dev_link().exists():
        return dev_link()
    raise InvalidInput(
        f"no cluster to talk to; start one with `edgebroker dev`, "
        f"or name a credential file with --config or {CONFIG_VARIABLE}"
    )


def load_credential(path: str | os.PathLike[str] | None = None) -> Credential:
    file = find_credential(path)
    content = read_toml(file, "credential file")

    def broken(problem: str) -> InvalidInput:
        return InvalidInput(f"bad credential file {file}: {problem}")

    if content.get("version", FORMAT) != FORMAT:
        raise broken(
            f"it has version {content['version']!r}, and this release reads {FORMAT}; upgrade edgebroker"
        )
    addresses, ca, token = (content.get(key) for key in ("addresses", "ca", "token"))
    remake = "make a new one with `edgebroker credentials create`"
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,256}", token):
        raise broken(f"it has no usable `token`; {remake}")
    if not isinstance(ca, str) or "BEGIN CERTIFICATE" not in ca:
        raise broken(f"it has no `ca` certificate; {remake}")
    if not isinstance(addresses, list) or not addresses or not all(map(is_address, addresses)):
        raise broken('`addresses` must be a list such as ["broker.example.org:7443"]')
    return Credential(tuple(addresses), ca, token, str(content.get("name", "")), file.absolute())
