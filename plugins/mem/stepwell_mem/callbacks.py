"""The call to Python, once arrays are pointers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepwell import Effect, Op, Port, Type, axiom, require
from stepwell.callbacks import CALLS_PYTHON, Callback, Loan
from stepwell.structure import unwrap
from stepwell_arith.types import I64, from_dtype
from stepwell_mem.axioms import PointerType, alloc


def _ports(listed: Sequence[Any]) -> list[Port]:
    return [Port(*port) for port in listed]


def _carriers(listed: Sequence[Any]) -> Iterator[Any]:
    for dtype, shape in _ports(listed):
        element = from_dtype(np.dtype(dtype))
        require(element is not None, f"there is no type for {dtype}")
        yield from (
            [element] if shape is None else [PointerType(element), *[I64] * shape.count(None)]
        )


@axiom("mem.callback", effects=Effect.ANY)
def callback(*args: Type, callback: str, takes: tuple[Any, ...], gives: tuple[Any, ...]) -> Any:
    """`buffer.callback`, where an array is a pointer followed by its run-time extents.

    `takes` and `gives` list a dtype and a shape for each. Arrays come back as from `alloc`.
    """
    require(isinstance(callback, str), "`callback` must be a string")
    require(args == tuple(_carriers(takes)), f"its operands must be {list(_carriers(takes))}")
    return tuple(_carriers(gives))


@callback.semantics
def _(*args: Any, callback: Callback, takes: Sequence[Any], gives: Sequence[Any]) -> Any:
    def keep(position: int, array: Any) -> list[Any]:
        assert alloc.evaluate
        pointer = alloc.evaluate(array.size, type=PointerType(from_dtype(array.dtype)))
        pointer.writable(array.size)[:] = array.ravel()
        extents = zip(gives[position][1], array.shape, strict=True)
        return [pointer, *(np.int64(found) for known, found in extents if known is None)]

    rest, lent = iter(args), []
    for _, shape in takes:
        given = next(rest)
        if shape is not None:
            extents = [int(next(rest)) if n is None else n for n in shape]
            given = Loan.of(given.window(math.prod(extents)).reshape(extents))
        lent.append(given)
    found = callback.call(lent, _ports(gives), keep)
    return unwrap([part for each in found for part in (each if type(each) is list else [each])])


@CALLS_PYTHON.implement(callback)
def _(op: Op) -> tuple[Sequence[Port], Sequence[Port]]:
    return _ports(op.attrs["takes"]), _ports(op.attrs["gives"])
