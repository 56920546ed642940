"""Reads a trace file as a table: decompresses and decodes it, finds its header, and splits its rows."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

from edgebroker.errors import InvalidInput
from edgebroker.limits import MIB

MAX_TRACE_JOBS = 2_000_000
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 20


def read_trace_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`, decompressed if its name ends in `.gz`."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data: bytes = file.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"cannot read the trace {path}: {reason}") from None
    if len(data) > max_bytes or data.count(b"\n") > MAX_TRACE_JOBS + _MAX_TITLE_LINES:
        raise InvalidInput(
            f"the trace {path} is over {max_bytes // MIB} MiB or {MAX_TRACE_JOBS:,} rows; split it"
        )
    return data


def normalize_column_name(name: str) -> str:
    return " ".join(name.lower().split())


class Table:
    """A delimited file. Its header is the line near the top that has the most of `expected_columns`."""

    def __init__(self, path: Path, max_bytes: int, expected_columns: Collection[str]) -> None:
        try:
            text = read_trace_bytes(path, max_bytes).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidInput(f"the trace {path} is not UTF-8 text; save it as CSV in UTF-8") from None
        self.path = path
        self._stream = io.StringIO(text, newline=None)
        lines = [self._stream.readline() for _ in range(_MAX_TITLE_LINES)]
        candidates = [
            (number, separator, _split_header(line, separator))
            for number, line in enumerate(lines, start=1)
            for separator in _SEPARATORS
        ]

        def rank_candidate(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
            names = set(candidate[2])
            return len(names.intersection(expected_columns)), sum(name[:1].isalpha() for name in names)

        self._header_line, self.separator, self.header = max(candidates, key=rank_candidate)
        self.has_quoted_header = lines[self._header_line - 1].startswith('"')
        self._stream.seek(sum(map(len, lines[: self._header_line])))

    def read_rows(self, quoted: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its line number. Empty rows and repetitions of the header are skipped."""
        rows = csv.reader(
            self._stream,
            delimiter=self.separator,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        try:
            for row in rows:
                cells = [cell.strip() for cell in row]
                if any(cells) and not self._is_header(cells):
                    yield self._header_line + rows.line_num, cells
        except csv.Error as error:
            raise InvalidInput(f"the trace {self.path} is not valid CSV: {error}") from None

    def _is_header(self, cells: list[str]) -> bool:
        return all(
            normalize_column_name(cell) == name for cell, name in zip(cells, self.header, strict=False)
        )

    def label_cells(self, cells: list[str]) -> dict[str, str]:
        if any(cells[len(self.header) :]):
            raise InvalidInput(
                f"it has more cells than the header; quote any cell that holds a {self.separator!r}"
            )
        return dict(zip(self.header, cells, strict=False))

    def describe_header(self) -> str:
        """Return the column names for an error message, shortened and without control characters."""
        names = ", ".join(re.sub(r"[^\w .()/%-]", "?", name[:40]) for name in self.header[:40] if name)
        return names + (", ..." if len(self.header) > 40 else "")


def _split_header(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [normalize_column_name(cell) for cell in cells]
