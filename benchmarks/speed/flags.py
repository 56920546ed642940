"""Flags that the speed and scale benchmarks share."""

from pathlib import Path


def add_size_flag(parser, name, default, text):
    flag = "--" + name.replace("_", "-")
    parser.add_argument(flag, type=type(default), default=default, metavar="N", help=f"{text} ({default})")


def add_file_flags(parser):
    parser.add_argument("--dir", type=Path, help="where the stores go for the run (the temporary directory)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
