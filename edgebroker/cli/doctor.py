"""`edgebroker doctor`."""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from edgebroker.checkup import Finding, check_broker, check_credentials, check_nodes, check_topology
from edgebroker.cli.display import print_json, print_rows
from edgebroker.cli.options import Config, Json
from edgebroker.credential import Credential, find_credential, load_credential
from edgebroker.errors import EdgebrokerError, PermissionDenied, Unavailable
from edgebroker.sdk.client import Client
from edgebroker.sdk.status import UNREACHABLE
from edgebroker.topology import parse_topology


def _probe(credential: Credential, address: str) -> EdgebrokerError | None:
    try:
        with Client(replace(credential, addresses=(address,)), outage_timeout=0) as client:
            client.status()
    except EdgebrokerError as error:
        return error
    return None


def _examine(config: Path | None) -> Iterator[Finding]:
    credential, file = load_credential(config), find_credential(config)
    if file.stat().st_mode & 0o077:
        yield Finding("problem", f"other users can read the credential; run: chmod 600 {file}")
    else:
        yield Finding("ok", f"{file} holds the credential {credential.name!r}, and is private")

    answers = {address: _probe(credential, address) for address in credential.addresses}
    leaders = [address for address, error in answers.items() if isinstance(error, PermissionDenied | None)]
    for address, error in answers.items():
        if address in leaders:
            yield Finding("ok", f"the broker at {address} leads, and accepts the token")
        elif leaders and isinstance(error, Unavailable) and error.reason != UNREACHABLE:
            yield Finding("ok", f"the broker at {address} stands by")
        else:
            yield Finding("warning" if leaders else "problem", str(error))
    if not leaders or answers[leaders[0]] is not None:
        return  # Only an admin may see the rest.

    with Client(replace(credential, addresses=(leaders[0],))) as client:
        status, nodes, credentials = client.status(), client.nodes(), client.credentials()
    topology = parse_topology(status.topology, "of the cluster")
    yield from check_nodes(nodes)
    yield from check_topology(topology, nodes)
    yield from check_broker(status)
    yield from check_credentials(credentials, topology, time.time())


def doctor(as_json: Json = False, config: Config = None) -> int:
    """Look for the usual set-up mistakes. Exits with 1 if it finds a problem."""
    findings: list[Finding] = []
    try:
        findings.extend(_examine(config))
    except EdgebrokerError as error:
        findings.append(Finding("problem", str(error)))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        print_rows((finding.level, finding.text) for finding in findings)
    return int(any(finding.level == "problem" for finding in findings))
