"""Limits that clients, the broker and nodes share. docs/api.md states them for users."""

MIB = 1 << 20

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
NAME_RULE = (
    "a name has 1 to 63 letters, digits, dots, dashes or underscores, and starts with a letter or digit"
)

MAX_CORES = 100_000
MAX_SECONDS = 366 * 86_400
# No process starts in less, so a smaller request lacks its unit.
MIN_MEMORY_BYTES = MIB
MAX_RETRIES = 100
MAX_REQUEST_ID_CHARS = 128
# Eviction keeps a job's record and request id for at least this long after its result was delivered.
MIN_REQUEST_ID_SECONDS = 300
MAX_SPEC_BYTES = 128 * 1024
MAX_PAYLOAD_BYTES = 4 * MIB
# Each of stdout, stderr and a task's return value.
MAX_OUTPUT_BYTES = 4 * MIB

MAX_PUSHED_MODEL_BYTES = 4 * MIB

MAX_BATCH_JOBS = 1000
MAX_MESSAGE_BYTES = 16 * MIB
# A sender stops adding to a message once it holds this much, so the largest item still fits.
BATCH_BYTES = 2 * MIB

# One owner may use this share of what the others leave of the store's budget and of the queue.
ADMISSION_SHARE = 0.8

MAX_PAGE_JOBS = 1000
MAX_WATCHED_JOBS = 200_000
MAX_HOSTS_PER_NODE = 1000
