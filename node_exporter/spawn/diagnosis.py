"""Explains why a program cannot be started, and what to change."""

import errno
import os
import re
import shlex
import shutil

from node_exporter.spawn.wire import CANNOT_START, NOT_FOUND

SHELL_SYNTAX = re.compile(r"[\s|&;<>()$`*?]|^~|^\w+=")
SHELL_BUILTINS = {
    ".",
    "cd",
    "eval",
    "exec",
    "exit",
    "export",
    "for",
    "if",
    "set",
    "source",
    "ulimit",
    "while",
}
MAX_SHEBANG_BYTES = 256
MAX_QUOTED_CHARS = 120


def find_program(program: str, search_path: str) -> str | None:
    """Return the file that `program` names, whether or not it is executable."""
    if "/" in program:
        return program if os.path.exists(program) else None
    return shutil.which(program, path=search_path) or shutil.which(program, os.F_OK, search_path)


def explain_start_error(args: tuple[str, ...], search_path: str, error: OSError) -> tuple[int, str]:
    """Return the exit code and the message for a command whose execution raised `error`."""
    path = find_program(args[0], search_path)
    if path is None:
        # A search also ends in "permission denied" when PATH merely has a directory that is closed to us.
        if "/" not in args[0] or error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
            return NOT_FOUND, describe_missing_program(args)
        reason = error.strerror
    elif os.path.isdir(path):
        reason = "it is a directory"
    elif error.errno == errno.EACCES and not os.stat(path).st_mode & 0o111:
        reason = f"{error.strerror}; make it executable with `chmod +x`"
    elif error.errno == errno.ENOEXEC:
        reason = describe_bad_format(_read_first_line(path))
    elif error.errno == errno.ENOENT:
        reason = describe_bad_shebang(path) or "its dynamic loader is missing; build it for this node"
    else:
        reason = error.strerror
    return CANNOT_START, f"cannot start {_quote(args[0])}: {reason}"


def describe_missing_program(args: tuple[str, ...]) -> str:
    program = args[0]
    message = f"the program {_quote(program)} is not on this node"
    if program in SHELL_BUILTINS or SHELL_SYNTAX.search(program):
        script = " ".join([program, *map(shlex.quote, args[1:])])
        example = shlex.quote(script) if len(script) <= MAX_QUOTED_CHARS and script.isprintable() else "'...'"
        return f"no shell runs a command, and no program is named {_quote(program)}; use sh -c {example}"
    if "/" in program and not program.startswith("/"):
        return f"{message}; a job starts in an empty directory, so give the full path"
    return f"{message}; install it, or give its full path"


def describe_bad_shebang(path: str) -> str:
    """Return what is wrong with the #! line of the script at `path`, or an empty string."""
    line = _read_first_line(path)
    if not line.startswith(b"#!") or not (words := line[2:].split()):
        return ""
    if line.endswith(b"\r\n"):
        return "the script has Windows (CRLF) line endings; convert them to LF, as with `dos2unix`"
    if not os.path.exists(interpreter := os.fsdecode(words[0].partition(b"\0")[0])):
        return f"its interpreter {_quote(interpreter)} is not on this node; install it, or change the #! line"
    return ""


def describe_bad_format(first_line: bytes) -> str:
    if first_line.startswith(b"\xef\xbb\xbf#!"):
        return "the script has a byte order mark before its #! line; save it as UTF-8 without one"
    if first_line.startswith(b"\x7fELF") or b"\0" in first_line:
        return f"it is not an executable for this node, which is {os.uname().sysname} on {os.uname().machine}"
    return "the script has no valid #! line; start it with one, such as #!/bin/sh"


def _read_first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(MAX_SHEBANG_BYTES)
    except OSError:
        return b""


def _quote(text: str) -> str:
    return repr(text[:MAX_QUOTED_CHARS])
