"""Runs in the guest. Reads one JSON request per line from the second console, and replies with its result."""

import json
import subprocess
import tty

with open("/dev/tty1") as requests, open("/dev/tty1", "w", buffering=1) as responses:
    tty.setraw(requests)
    print(json.dumps("ready"), file=responses)
    for line in requests:
        command = ["bash", "-euo", "pipefail", "-c", json.loads(line)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        print(json.dumps([result.returncode, result.stdout, result.stderr]), file=responses)
