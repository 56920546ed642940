"""Collects garbage when the process has grown.

Python schedules collections by counting objects, but a cancelled gRPC call leaves a few objects in a
reference cycle that hold megabytes. The C library also keeps freed buffers unless it is asked not to.
"""

import asyncio
import ctypes
import gc

import psutil

from edgebroker.limits import MIB

CHECK_SECONDS = 0.5
# A collection takes time in proportion to the heap, so the growth that triggers one is proportional too.
GROWTH_FACTOR = 1.25
MIN_GROWTH_BYTES = 16 * MIB


async def collect_garbage_on_growth() -> None:
    process = psutil.Process()
    # Only glibc has this function.
    trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _padding: 0)
    baseline_bytes = process.memory_info().rss
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if process.memory_info().rss > GROWTH_FACTOR * baseline_bytes + MIN_GROWTH_BYTES:
            gc.collect()
            trim_heap(0)
            baseline_bytes = process.memory_info().rss
        baseline_bytes = min(baseline_bytes, process.memory_info().rss)
