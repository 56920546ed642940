"""The trace flags that `simulate` and `replay` share, and the loader that applies them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from edgebroker.cli.display import tell
from edgebroker.cli.options import option
from edgebroker.domain import DEFAULT_DEADLINE
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.units import parse_duration

if TYPE_CHECKING:
    from edgebroker.topology import Topology
    from edgebroker.trace import TraceJob

TracePath = Annotated[
    Path,
    option("--trace", "FILE", "The jobs: CSV, `sacct --parsable2` output, or a .swf log.", type=Path),
]
ColumnPairs = Annotated[
    list[str] | None,
    option(
        "--column",
        "COLUMN=NAME",
        "The file's name for a column, as in arrival=submission_time. Can be repeated.",
        action="append",
    ),
]
TraceDeadline = Annotated[
    str | None, option("--deadline", "TIME", "Each job's deadline, if the trace has none. Default 5s.")
]


@dataclass(frozen=True)
class TraceSource:
    path: Path
    column_names: dict[str, str]
    deadline: float | None

    @classmethod
    def parse_flags(cls, path: Path, column_pairs: list[str] | None, deadline: str | None) -> Self:
        seconds = None if deadline is None else parse_duration(deadline)
        if seconds is not None and seconds > MAX_SECONDS:
            raise InvalidInput("--deadline must be from 0s to a year")
        return cls(path, _parse_column_pairs(column_pairs or []), seconds)

    def load_jobs(self, topology: "Topology") -> list["TraceJob"]:
        from edgebroker.swf import is_swf, load_swf
        from edgebroker.trace import load_trace

        if not is_swf(self.path):
            return load_trace(self.path, topology, self.column_names, self.deadline, tell)
        if self.column_names:
            raise InvalidInput("--column is for files with a header; an SWF log has fixed fields")
        return load_swf(self.path, topology, DEFAULT_DEADLINE if self.deadline is None else self.deadline)


def _parse_column_pairs(pairs: list[str]) -> dict[str, str]:
    from edgebroker.trace import ALL_COLUMNS

    column_names: dict[str, str] = {}
    for pair in pairs:
        column, _, name = pair.partition("=")
        column = column.strip().lower()
        if column not in ALL_COLUMNS or not name.strip():
            raise InvalidInput(
                f"invalid --column {pair[:140]!r}; write COLUMN=NAME, as in arrival=submission_time, "
                f"where COLUMN is one of {', '.join(ALL_COLUMNS)}"
            )
        if column in column_names:
            raise InvalidInput(f"--column {column} is given twice; remove one")
        column_names[column] = name
    return column_names
