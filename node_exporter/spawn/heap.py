"""Finds the objects that a task's import created."""

import gc
from typing import Any


def find_instances(*classes: type) -> list[Any]:
    """Return the instances of `classes` that the garbage collector tracks and has not frozen."""
    objects = gc.get_objects()
    # isinstance would read __class__, which runs the code of lazy proxies.
    matching_ids = {
        type_id
        for type_id, kind in {id(type(each)): type(each) for each in objects}.items()
        if issubclass(kind, classes)
    }
    return [each for each in objects if id(type(each)) in matching_ids]
