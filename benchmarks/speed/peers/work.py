"""What a peer's task does. Its workers import this, so it stays light."""

import os
import time


def spawn_true():
    # Quicker than subprocess, and it captures no output.
    return os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn("/bin/true", ["/bin/true"], {}), 0)[1])


WORK = {"noop": lambda: 0, "true": spawn_true, "clock": time.monotonic}
RESULTS_KEY = "results"
URL_VARIABLE = "BENCHMARK_REDIS"
