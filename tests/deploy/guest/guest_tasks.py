"""Python tasks for the node in the guest."""

import time


def reverse_payload(payload):
    return payload[::-1]


def allocate_mebibytes(payload):
    return str(len(b"x" * (int(payload) << 20)) >> 20)


def measure_cpu_share(payload):
    """Return the fraction of one CPU that a busy loop gets, after a warm-up of one second."""
    for seconds in 1, 4:
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        while time.monotonic() < start_time + seconds:
            sum(range(100_000))
    return str((time.process_time() - start_cpu_time) / (time.monotonic() - start_time))
