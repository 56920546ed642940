"""Flags, declared on a command's parameters and parsed by argparse, which starts quickest."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

from edgebroker.errors import InvalidInput
from edgebroker.units import parse_cores

# Returns its exit code; None is 0.
Command = Callable[..., int | None]
INTERRUPTED = 130


class Flag:
    """The arguments of `add_argument`. With no name, it is a positional argument."""

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names = names
        self.settings = settings


def option(name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return Flag(name, metavar=metavar, help=help, **settings)


def switch(name: str, help: str) -> Flag:
    return Flag(name, action="store_true", help=help)


def on_or_off(name: str, help: str) -> Flag:
    return Flag(name, action=argparse.BooleanOptionalAction, help=help)


def hidden_switch(name: str) -> Flag:
    """For one of the project's own commands to pass to another."""
    return switch(name, argparse.SUPPRESS)


def between(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"give a whole number from {least:,} to {most:,}")
        return int(text)

    return whole_number


def parse_cores_argument(text: str) -> float:
    """Parse a core count as an argparse `type`, so that an error names the flag."""
    try:
        return parse_cores(text)
    except InvalidInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def split_commas(values: list[str] | None) -> list[str]:
    """Return the items of a repeatable flag whose values may be comma-separated lists."""
    return [item.strip() for value in values or () for item in value.split(",")]


ExitWithStdin = Annotated[bool, hidden_switch("--exit-with-stdin")]
Config = Annotated[
    Path | None,
    option(
        "--config",
        "FILE",
        "A credential file. Default: EDGEBROKER_CONFIG, or the local dev cluster.",
        type=Path,
    ),
]
Json = Annotated[bool, switch("--json", "Print JSON, for programs.")]


def usage_error(problem: str, program: str) -> InvalidInput:
    return InvalidInput(f"{' '.join(problem.split()).rstrip('.')}; see `{program} --help`")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise usage_error(message, self.prog)


def add_flags(parser: argparse.ArgumentParser, command: Command) -> None:
    for name, parameter in inspect.signature(command).parameters.items():
        (flag,) = parameter.annotation.__metadata__
        if not flag.names:
            parser.add_argument(name, **flag.settings)
        elif parameter.default is parameter.empty:
            parser.add_argument(*flag.names, dest=name, required=True, **flag.settings)
        else:
            parser.add_argument(*flag.names, dest=name, default=parameter.default, **flag.settings)


def run_command(command: Command, program: str, arguments: Sequence[str]) -> int:
    parser = _Parser(program, description=command.__doc__, allow_abbrev=False)
    add_flags(parser, command)
    return command(**vars(parser.parse_args(arguments))) or 0
