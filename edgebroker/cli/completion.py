"""Shell completion."""

import argparse
from collections.abc import Mapping
from typing import Annotated, Any

from edgebroker.cli.options import Flag, add_flags


def completion(
    shell: Annotated[str, Flag(metavar="SHELL", choices=("bash", "zsh", "fish"), help="bash, zsh or fish.")],
) -> None:
    """Print the shell code that completes commands and flags."""
    import argcomplete

    print(argcomplete.shellcode(["edgebroker"], shell=shell))


def complete(program: str, commands: Mapping[str, Any]) -> None:
    """Answers the shell, and exits."""
    import argcomplete

    parser = argparse.ArgumentParser(program)
    _add_commands(parser, commands)
    argcomplete.autocomplete(parser, always_complete_options=False)


def _add_commands(parser: argparse.ArgumentParser, commands: Mapping[str, Any]) -> None:
    subparsers = parser.add_subparsers()
    for name, command in commands.items():
        (_add_commands if isinstance(command, dict) else add_flags)(subparsers.add_parser(name), command)
