"""Tasks for the tests. A node imports this file through --task-path."""

import os
import subprocess  # noqa: F401
import sys  # noqa: F401
import tempfile  # noqa: F401
import time  # noqa: F401

SEEN_AT_IMPORT = os.environ.get("MODE")
NOT_A_FUNCTION = 3


def script(payload):
    """Runs its payload, and returns what that leaves in `value`."""
    names = dict(globals())
    exec(payload, names)
    return names.get("value")
