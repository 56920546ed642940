"""Lets numba compile placement's own functions, as they stand in `agent_runtime`."""

import bisect
import hashlib
import inspect
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import bytecode, cgutils
from numba.extending import intrinsic, overload, register_jitable

from agent_runtime import drains, engine, fleet, heap, lanes, observation, primitives, rails, rules, trends
from edgebroker import domain

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing here allocates, and counting references would cost more than the work itself.
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# numba tells symbols apart by counters, which restart in each process. Two cached programs could then share a
# symbol for a function compiled for different records, and one would crash in the other's (numba#10486).
cast(Any, bytecode.FunctionIdentity)._unique_ids = iter(lambda: secrets.randbits(60), None)

# numba's cache notices changes only to the file of the outermost function. This goes into an argument's type.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(
        path.read_bytes()
        for path in (
            *sorted(Path(engine.__file__).parent.glob("*.py")),
            *(Path(__file__).with_name(name) for name in ("compiling.py", "world.py", "forward.py")),
            Path(domain.__file__),
        )
    )
).hexdigest()[:16]


def inner(function: Function) -> Function:
    """For a function that compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def compiled(function: Function) -> Function:
    """For a function that Python calls. It runs without the interpreter's lock."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


for _module in (drains, engine, fleet, heap, lanes, observation, rails, rules, trends):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            inner(_function)


def _bisect_left(keys: Any, key: Any, start: Any, end: Any) -> Any:
    while start < end and keys[start] < key:
        start += 1
    return start


def _replace_sorted(keys: Any, start: Any, end: Any, old: Any, new: Any) -> Any:
    position = bisect.bisect_left(keys, old, start, end)
    while position > start and keys[position - 1] > new:
        keys[position] = keys[position - 1]
        position -= 1
    while position + 1 < end and keys[position + 1] < new:
        keys[position] = keys[position + 1]
        position += 1
    keys[position] = new


def _write_row(features: Any, job: Any, option: Any, values: Any) -> Any:
    for column in range(len(values)):
        features[job, option, column] = values[column]


for _original, _loop in (
    (bisect.bisect_left, _bisect_left),
    (primitives.replace_sorted, _replace_sorted),
    (primitives.write_row, _write_row),
):
    overload(_original, jit_options=_OPTIONS, strict=False)(lambda *_, loop=_loop: loop)


def _dense(_context: Any, inputs: Any, layer: Any, outputs: Any) -> Any:
    """outputs = relu(inputs @ layer[:-1] + layer[-1]), with the sums kept in vector registers.

    Written as a plain loop, this is several times slower, because numba cannot rule out aliasing.
    """
    rows, width = layer.shape
    assert rows % 2, "a layer needs an even number of inputs"
    allocate: Any = cgutils.alloca_once_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, weights, target = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(ir.FloatType(), width)
        zeros, first_lane = vector(None), ir.VectorType(ir.IntType(32), width)(None)

        def row(index: Any) -> Any:
            start = builder.gep(weights, [builder.mul(index, cgutils.intp_t(width))])
            return builder.load(builder.bitcast(start, vector.as_pointer()), align=4)

        # Even and odd inputs have their own sums, so that one need not wait for the other.
        totals = [allocate(builder, start) for start in (row(cgutils.intp_t(rows - 1)), zeros)]
        with cgutils.for_range(builder, cgutils.intp_t((rows - 1) // 2)) as loop:
            for odd, total in enumerate(totals):
                index = builder.add(builder.add(loop.index, loop.index), cgutils.intp_t(odd))
                value = builder.insert_element(
                    zeros, builder.load(builder.gep(source, [index])), cgutils.int32_t(0)
                )
                product = builder.fmul(
                    builder.shuffle_vector(value, zeros, first_lane), row(index), flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        sums = builder.fadd(*map(builder.load, totals))
        result = builder.select(builder.fcmp_ordered(">", sums, zeros), sums, zeros)
        builder.store(result, builder.bitcast(target, vector.as_pointer()), align=4)

    return numba.void(inputs, layer, outputs), generate


dense_relu = cast(Callable[[Any, Any, Any], None], intrinsic(_dense))
