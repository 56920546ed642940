"""Supplies the origin and tolerance that other schedulers' logs lack. docs/simulate.md states the rules."""

import zlib

from edgebroker.domain import Tier, Tolerance
from edgebroker.errors import InvalidInput
from edgebroker.topology import Topology


def list_origins(topology: Topology) -> list[tuple[str, float]]:
    """Return the sites of the nearest tier that reach a host, each with the cores of its largest host."""
    sites = topology.sites
    for tier in Tier:
        origins = [
            (name, max(cores))
            for name, site in sites.items()
            if site.tier is tier
            and (cores := [sites[other].cores for other in topology.reachable(name) if sites[other].hosts])
        ]
        if origins:
            return origins
    raise InvalidInput(
        "the topology has no hosts; give a site `hosts` and `cores`, or for a replay, start a node"
    )


def choose_origin(origins: list[tuple[str, float]], user: str, job_number: int) -> tuple[str, float]:
    """Return one origin for all jobs of a `user`, which is a number, a name, or empty or -1 if unknown."""
    try:
        user_number = int(float(user or -1))
    except (ValueError, OverflowError):
        user_number = zlib.crc32(user.encode())
    return origins[(user_number if user_number >= 0 else job_number) % len(origins)]


def choose_tolerance(job_number: int) -> Tolerance:
    return Tolerance(job_number % len(Tolerance))
