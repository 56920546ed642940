"""Sends a file through `cat` with the SDK, and prints the result. Arguments: sync or async, and the file."""

import asyncio
import sys
from pathlib import Path

from edgebroker import AsyncClient, Client

OPTIONS = {"origin": "lab", "cores": 0.01, "labels": {"link": "fast"}}


def run_sync(payload):
    # Leaving the reservation raises if the transfer delayed its renewals until it lapsed.
    with Client() as client, client.reserve(ttl=15, **OPTIONS):
        return client.submit(["cat"], payload=payload, **OPTIONS).result()


async def run_async(payload):
    async with AsyncClient() as client:
        return await (await client.submit(["cat"], payload=payload, **OPTIONS))


if __name__ == "__main__":
    payload = Path(sys.argv[2]).read_bytes()
    result = run_sync(payload) if sys.argv[1] == "sync" else asyncio.run(run_async(payload))
    sys.stdout.buffer.write(result.stdout)
