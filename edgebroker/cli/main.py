"""The `edgebroker` command. Each subcommand's module is imported only when it is called."""

import errno
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from edgebroker.cli.display import print_rows, tell
from edgebroker.cli.options import INTERRUPTED, run_command, usage_error
from edgebroker.errors import EdgebrokerError

PROGRAM = "edgebroker"
SUMMARY = "Run each job on the right machine of a fleet of laptops, edge servers and cloud hosts."
# Each names a function whose parameters carry their flags, or a dict of such functions.
CLIENT_COMMANDS = {
    "submit": "edgebroker.cli.submit:submit",
    "jobs": "edgebroker.cli.jobs:jobs",
    "job": "edgebroker.cli.jobs:job",
    "logs": "edgebroker.cli.jobs:logs",
    "explain": "edgebroker.cli.explain:explain",
    "wait": "edgebroker.cli.jobs:wait",
    "cancel": "edgebroker.cli.jobs:cancel",
    "purge": "edgebroker.cli.purge:purge",
    "status": "edgebroker.cli.fleet:status",
    "nodes": "edgebroker.cli.fleet:nodes",
    "drain": "edgebroker.cli.fleet:drain",
    "undrain": "edgebroker.cli.fleet:undrain",
    "forget": "edgebroker.cli.fleet:forget",
    "credentials": "edgebroker.cli.credentials:COMMANDS",
    "topology": "edgebroker.cli.topology:COMMANDS",
    "models": "edgebroker.cli.models:COMMANDS",
    "backup": "edgebroker.cli.backup:backup",
    "replay": "edgebroker.cli.replay:replay",
    "doctor": "edgebroker.cli.doctor:doctor",
    "completion": "edgebroker.cli.completion:completion",
}
_HELP = ("-h", "--help", "help")
BROKEN_PIPE = 141


def _service_commands() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry.name: entry.value for entry in entry_points(group="edgebroker.commands")}


def all_commands() -> dict[str, Any]:
    return {
        name: pkgutil.resolve_name(target) for name, target in (_service_commands() | CLIENT_COMMANDS).items()
    }


def _summary(command: object) -> str:
    if isinstance(command, dict):
        return " | ".join(command)
    return (command.__doc__ or "").strip().partition("\n")[0]


def _print_help(program: str, commands: Mapping[str, object]) -> None:
    print(f"usage: {program} COMMAND [--help] ...\n")
    print_rows((f"  {name}", _summary(command)) for name, command in commands.items())


def _unknown_command(name: str, known: Sequence[str], program: str) -> EdgebrokerError:
    from difflib import get_close_matches

    if name.startswith("-"):
        return usage_error(f"the command comes first, then flags such as {name.partition('=')[0]}", program)
    guess = "".join(f" (did you mean {match}?)" for match in get_close_matches(name, known, n=1))
    return usage_error(f"unknown command {name!r}{guess}", program)


def _run_command(command: Any, program: str, arguments: Sequence[str]) -> int:
    if not isinstance(command, dict):
        return run_command(command, program, arguments)
    name, *rest = arguments or _HELP[:1]
    if name in _HELP:
        _print_help(program, command)
        return 0
    if name not in command:
        raise _unknown_command(name, list(command), program)
    return run_command(command[name], f"{program} {name}", rest)


def _run(arguments: Sequence[str]) -> int:
    name, *rest = arguments or _HELP[:1]
    if name in CLIENT_COMMANDS:
        # What the imports make lives until the exit, so collecting it, then or now, is wasted time.
        gc.disable()
        command = pkgutil.resolve_name(CLIENT_COMMANDS[name])
        gc.freeze()
        gc.enable()
        return _run_command(command, f"{PROGRAM} {name}", rest)
    services = _service_commands()
    if name in services:
        return _run_command(pkgutil.resolve_name(services[name]), f"{PROGRAM} {name}", rest)
    if name in _HELP:
        print(SUMMARY, end="\n\n")
        _print_help(PROGRAM, all_commands())
    elif name == "--version":
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
    else:
        raise _unknown_command(name, [*services, *CLIENT_COMMANDS], PROGRAM)
    return 0


def _run_and_explain(arguments: Sequence[str]) -> int:
    try:
        return _run(arguments)
    except EdgebrokerError as error:
        tell(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> None:
    # gRPC's own log lines would only repeat, less clearly, the errors that are printed here.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if "_ARGCOMPLETE" in os.environ:
        from edgebroker.cli.completion import complete

        complete(PROGRAM, all_commands())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run_and_explain(sys.argv[1:])
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = BROKEN_PIPE if error.errno == errno.EPIPE else 1
        if code != BROKEN_PIPE:
            tell(f"error: cannot write {error.filename or 'the output'}: {error.strerror}")
    sys.exit(code)
