"""Where a broker listens, and where others can reach it."""

import ipaddress
import socket

import psutil

EVERYWHERE = "[::]"
LOOPBACK = "127.0.0.1"
# In the state directory: the address of the dashboard.
DASHBOARD_FILE = "dashboard.url"
_WILDCARDS = (EVERYWHERE, "0.0.0.0")
# Bridges of containers and virtual machines lead nowhere from another machine.
_PRIVATE_BRIDGES = ("docker", "br-", "virbr", "cni", "podman")


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host


def local_address(host: str, port: int) -> str:
    return f"{LOOPBACK if host in _WILDCARDS else host}:{port}"


def outside_addresses(host: str, port: int) -> tuple[str, ...]:
    """This machine's addresses, then its name, which may still work when a laptop's address has changed."""
    if host not in _WILDCARDS:
        return (f"{host}:{port}",)
    hosts = [
        address.address
        for interface, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET
        and not interface.startswith(_PRIVATE_BRIDGES)
        and not ipaddress.ip_address(address.address).is_loopback
    ]
    return tuple(f"{name}:{port}" for name in (*hosts[:4], socket.gethostname()))
