"""Submits the jobs through the SDK, and writes down all that it is told."""

import json
import queue
import threading

from benchmarks.chaos import greedy_owner
from edgebroker.errors import EdgebrokerError

# Arguments: the diary, the job's key, seconds to sleep, and a quirk. Appends this short are atomic.
SCRIPT = """
echo "start $1 $EDGEBROKER_JOB_ID $EDGEBROKER_ATTEMPT" >> "$0"
[ "$3" = strays ] && { setsid sleep 3600 & }
[ "$2" = 0 ] || sleep "$2"
[ "$3" = writes ] && { echo "$1" > file || exit 4; }
[ "$3" = flaky ] && [ "$EDGEBROKER_ATTEMPT" = 1 ] && exit 3
echo "end $1 $EDGEBROKER_JOB_ID $EDGEBROKER_ATTEMPT" >> "$0"
echo "$1 $EDGEBROKER_ATTEMPT"
"""
CORES = 0.125
SLEEPS = {0: 800, 0.2: 188, 2: 10, 8: 2}
QUIRKS = {"plain": 44, "writes": 20, "at-most-once": 30, "flaky": 2, "strays": 2, "cancelled": 2}


class Workload:
    def __init__(self, client, directory, dice):
        self.submitted = self.ended = 0
        self.diary = directory / "diary.txt"
        self.told = directory / "told.jsonl"
        self._client = client
        self._dice = dice
        self._file = self.told.open("w", buffering=1)
        self._lock = threading.Lock()
        self._unacknowledged = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._note_acknowledgements, daemon=True)
        self._listener.start()
        self.diary.touch()

    def _note(self, event, key, **facts):
        with self._lock:
            self._file.write(json.dumps({"event": event, "key": key, **facts}) + "\n")

    def submit_one(self):
        key = f"job-{self.submitted}"
        (sleep,), (quirk,) = (self._dice.choices(list(odds), odds.values()) for odds in (SLEEPS, QUIRKS))
        self._note("asked", key, quirk=quirk)
        handle = self._client.submit(
            ["sh", "-c", SCRIPT, self.diary, key, str(1 if quirk == "cancelled" else sleep), quirk],
            name=key,
            cores=CORES,
            origin="lab",
            tolerance="tolerant",
            at_most_once=quirk == "at-most-once",
            retries=int(quirk == "flaky"),
        )
        self.submitted += 1
        self._unacknowledged.put((key, quirk, handle))
        handle.add_done_callback(lambda done: self._note_result(key, done))

    def _note_acknowledgements(self):
        for key, quirk, handle in iter(self._unacknowledged.get, None):
            try:
                self._note("acknowledged", key, id=handle.id)
                if quirk == "cancelled":
                    handle.cancel()
            except EdgebrokerError as error:
                self._note("error", key, message=str(error))

    def _note_result(self, key, handle):
        try:
            result = handle.result()
            self._note("result", key, **_facts(result), stdout=result.stdout.decode())
        except EdgebrokerError as error:
            self._note("error", key, message=str(error))
        with self._lock:
            self.ended += 1

    def ask_again(self, client):
        """What the store says of every job at the end."""
        self._unacknowledged.put(None)
        self._listener.join(60)
        for job in client.jobs():
            if job.owner != greedy_owner.NAME:
                self._note("listed", job.name, **_facts(job))


def _facts(job):
    names = ("id", "state", "attempts", "losses", "exit_code", "ended_at", "message")
    return {name: getattr(job, name) for name in names}
