"""The trainer's Prometheus metrics."""

from enum import StrEnum

from prometheus_client import Counter, Gauge


class Outcome(StrEnum):
    PUBLISHED = "published"
    NO_GAIN = "no-gain"
    TOO_LITTLE_DATA = "too-little-data"
    WAITING = "waiting"
    FAILED = "failed"


def _name(name: str) -> str:
    return f"edgebroker_trainer_{name}"


ROUNDS = Counter(_name("rounds"), "Rounds of retraining, by how they ended.", ["outcome"])
LAST_ROUND = Gauge(_name("last_round_timestamp_seconds"), "When the last round ended, however it did.")
ROUND_SECONDS = Gauge(_name("last_round_duration_seconds"), "How long the last round took.")
TRIAL_LOSS = Gauge(_name("trial_loss"), "Loss on the held-out jobs of the last trial.", ["policy"])
ENTRIES = Counter(_name("entries"), "History entries read from the broker.")
MISSED_ENTRIES = Counter(
    _name("missed_entries"), "History entries that the broker trimmed before they were read."
)
BUFFER_BYTES = Gauge(_name("buffer_bytes"), "The size of the replay buffer.")

# A series that starts at 0 lets a rate see its first round.
for _outcome in Outcome:
    ROUNDS.labels(_outcome)
