"""What the node, its helper and the workers say to each other.

Only the node sends marshalled data. A worker runs users' code, so it answers in plain bounded frames.
"""

import marshal
import struct
from collections import namedtuple

# The length of the marshalled value that follows.
LENGTH = struct.Struct("<I")

# Node to helper: a verb, a worker's number and, for FORK_WORKER, its template's number. The first three verbs
# come with the worker's Descriptors. The helper passes FORK_WORKER on, with one more descriptor.
REQUEST = struct.Struct("<BII")
START_WORKER, START_TEMPLATE, FORK_WORKER, TERMINATE, KILL = range(5)
# Helper to node, once nothing is left of a worker: its number and exit code.
DEATH = struct.Struct("<Ii")
# Template to helper: a worker's number with its pid, and again with 0 when the request is complete.
FORKED = struct.Struct("<Ii")

# channel: a LoadRequest and then batches in, and reports that wake the node out.
# quiet: reports that can wait for the end of their batch.
# tickets: a byte for each job of a batch but the first. Whoever reads it has the job, so the node can
#   take back what has not started without asking a worker that may be busy.
# start_record: a file that holds one START_RECORD.
Descriptors = namedtuple(
    "Descriptors", "channel quiet tickets stdout stderr stdout_probe stderr_probe start_record"
)
# When the worker's latest job started, and how many orders the worker had received by then. It is mapped
# into the worker's memory, so writing it costs no system call.
START_RECORD = struct.Struct("<dQ")

# Worker to node: a kind, an exit code, the job's start time and run time, and the length of the body.
REPORT = struct.Struct("<BiddI")
# These end a job. ENDED has the return value as its body, and FAILED and NODE_FAULT a message. EXPIRED: the
# job's start deadline had passed.
ENDED, FAILED, NODE_FAULT, EXPIRED = range(4)
# The job's code has ended, and the worker waits for GO_ON. DRAIN: the node is to read all of the output, and
# to stop the time limit. RETIRING: the same, and the worker exits after this job, for the reason in the body.
DRAIN, RETIRING = range(4, 6)
# The start of a worker. LOADING: the import has begun. READY has the pid as its code and, if the process
# could not become a template, the reason as its body. LOAD_FAILED has an exit code and a message.
LOADING, READY, TEMPLATE_READY, LOAD_FAILED = range(6, 10)
# The worker exits, for the reason in the body. The node is at fault unless the current job has started.
BROKEN = 10
GO_ON = b"."

# A command or "module:function"; the variables for the import; whether to exit once it is known to load.
LoadRequest = tuple[tuple[str, ...] | str, dict[str, str], bool]
# A command or "module:function"; the node's variables; the job's own; its memory limit, or 0.
Recipe = tuple[tuple[str, ...] | str, dict[str, str], dict[str, str], int]
# A recipe, a job id, an attempt, a start deadline or 0, and a payload.
Order = tuple[Recipe, int, int, float, bytes]
# An exit code, and the return value or else a message.
Outcome = tuple[int, bytes | str]

CANNOT_START = 126
NOT_FOUND = 127
MAX_MESSAGE_CHARS = 500
# Between TERM and KILL.
GRACE_SECONDS = 5.0
# The same, for processes that a job left behind.
LEFTOVER_GRACE_SECONDS = 1.0

# short_job_root is job_root, or a symbolic link to it. account is None, or a uid, a gid and supplementary
# groups. join_files are relative to a worker's cgroups. oom_file is None, or the root and the name of
# the file in a worker's cgroup that counts out-of-memory kills.
Setup = namedtuple(
    "Setup",
    "job_root short_job_root account cgroup_roots join_files oom_file task_paths max_value_bytes",
)


class LoadError(Exception):
    """A task's function or program cannot be loaded."""

    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def frame(value: tuple[object, ...] | list[Order]) -> bytes:
    data = marshal.dumps(value)  # type: ignore[arg-type]
    return LENGTH.pack(len(data)) + data


def encode_message(message: str) -> bytes:
    return " ".join(message[:MAX_MESSAGE_CHARS].split()).encode(errors="replace")


def pack_report(kind: int, code: int = 0, message: str = "") -> bytes:
    body = encode_message(message)
    return REPORT.pack(kind, code, 0.0, 0.0, len(body)) + body
