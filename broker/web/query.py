"""The parameters of a request from the page."""

from collections.abc import Mapping
from typing import TypeVar

from edgebroker.errors import InvalidInput

T = TypeVar("T")
MAX_DIGITS = 16


class Query:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def number(self, name: str, below: int = 10**MAX_DIGITS) -> int:
        text = self._values.get(name, "0")
        if not (text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS and int(text) < below):
            raise InvalidInput(f"{name} must be a whole number below {below:,}")
        return int(text)

    def choice(self, name: str, choices: Mapping[str, T]) -> T:
        """The first is the default."""
        key = self._values.get(name, next(iter(choices)))
        if key not in choices:
            raise InvalidInput(f"{name} must be one of {', '.join(choices)}")
        return choices[key]
