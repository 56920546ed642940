"""Parses the numbers, durations and timestamps in a trace's cells."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime

from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.units import parse_duration

MAX_ARRIVAL = 1e10  # Leaves room for Unix times.
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
# Digits in groups of three, whose separator differs from the decimal mark, if there is one.
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[,.]\d+)?")
_DECIMAL_COMMA = re.compile(r"\d[\d.]*,\d+")
_POSSIBLE_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def parse_number(name: str, text: str, max_value: float, parse_units: Callable[[str], float]) -> float:
    """Return the number in column `name`. `parse_units` reads any text that is not a plain number."""
    if "," in text and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InvalidInput(
            f"{name} {text!r} is ambiguous; write {text.replace(',', '')} or {text.replace(',', '.')}"
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        try:
            grouped = _GROUPED_NUMBER.fullmatch(text)
            value = float(text.replace(grouped[1], "").replace(",", ".")) if grouped else parse_units(text)
        except InvalidInput:
            value = math.nan
    if not 0 <= value <= max_value:
        raise InvalidInput(
            f"{name} is {text[:64]!r}; write a plain number from 0 to {max_value:,.0f}, such as 2.5"
        )
    return value


class DecimalMarkChecker:
    """Rejects a value such as 1.500 in a file that also has decimal commas, where it may mean 1500."""

    def __init__(self) -> None:
        self._comma_value = self._point_value = ""

    def check_value(self, text: str) -> None:
        if "," in text and _DECIMAL_COMMA.fullmatch(text):
            self._comma_value = text
        elif text[-4:-3] == "." and _POSSIBLE_THOUSANDS_POINT.fullmatch(text):
            self._point_value = text
        if self._comma_value and self._point_value:
            raise InvalidInput(
                f"{self._point_value!r} is ambiguous in a file that also has {self._comma_value[:64]!r}; "
                "use one decimal mark, and no thousands separator"
            )


def parse_seconds(name: str, text: str) -> float:
    return parse_number(name, text, MAX_SECONDS, parse_duration)


def is_timestamp(text: str) -> bool:
    return bool(_DATE.match(text))


def parse_time(name: str, text: str) -> float:
    """Return the seconds in a number or duration, or the Unix time of an ISO 8601 timestamp (default UTC)."""
    try:
        if not is_timestamp(text):
            return parse_number(name, text, MAX_ARRIVAL, parse_duration)
        time = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except InvalidInput as error:
        raise InvalidInput(f"{error}, or a time such as 2026-01-31T09:30:00") from None
    except ValueError:
        raise InvalidInput(f"{name} is {text[:64]!r}; write a time such as 2026-01-31T09:30:00") from None
    seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not 0 <= seconds <= MAX_ARRIVAL:
        raise InvalidInput(f"{name} is {text[:64]!r}; expected a year from 1970 to 2285")
    return seconds
