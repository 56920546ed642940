"""Lays placement's dataclasses out as flat numpy records, which compiled code reads by the same names."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_SCALARS = {
    int: np.int64,
    float: np.float64,
    bool: np.bool_,
    frozenset: np.int64,
}  # A set becomes a bit mask.


def record_type(cls: type, capacity: Mapping[str, int]) -> np.dtype[np.void]:
    """`capacity` gives the length of each list that has no fixed one, by its field's name."""
    layout: list[tuple[Any, ...]] = []
    for field in dataclasses.fields(cls):
        origin = typing.get_origin(field.type) or field.type
        default = field.default_factory() if callable(field.default_factory) else None
        if isinstance(default, np.ndarray):
            layout.append((field.name, default.dtype, default.shape))
        elif origin is list:
            length = capacity.get(field.name) or len(default or ())
            layout.append((field.name, _item_type(typing.get_args(field.type)[0], capacity), (length,)))
        else:
            layout.append((field.name, _item_type(origin, capacity)))
    return np.dtype(layout, align=True)


def _item_type(cls: Any, capacity: Mapping[str, int]) -> Any:
    return _SCALARS.get(cls) or record_type(cls, capacity)


def store(record: Any, value: Any) -> None:
    """Copies a dataclass into a record, or into each of an array of them. Its sets must be empty."""
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if dataclasses.is_dataclass(item):
            store(record[field.name], item)
        elif not isinstance(item, list):
            record[field.name] = len(item) if isinstance(item, frozenset) else item
        elif item:
            rows = [_as_tuple(entry) for entry in item] if dataclasses.is_dataclass(item[0]) else item
            record[field.name][..., : len(item)] = np.array(rows, record[field.name].dtype)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    items = (getattr(value, field.name) for field in dataclasses.fields(value))
    return tuple(len(item) if isinstance(item, frozenset) else item for item in items)


def used_spans(dtype: np.dtype[Any], used: Mapping[str, int], base: int = 0) -> Iterator[tuple[int, int]]:
    """The byte ranges of a record, less the unused ends of the lists named in `used`."""
    start = base
    for name, (field_type, offset, *_) in (dtype.fields or {}).items():
        if name in used:
            yield start, base + offset + used[name] * field_type.base.itemsize
        elif field_type.names:
            yield start, base + offset
            yield from used_spans(field_type, used, base + offset)
        else:
            continue
        start = base + offset + field_type.itemsize
    yield start, base + dtype.itemsize
