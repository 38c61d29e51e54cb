"""The call to Python, with buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Effect, Op, Port, Type, axiom, require
from stepwell.callbacks import CALLS_PYTHON, Callback, Loan
from stepwell.ir import without_tokens
from stepwell.structure import unwrap
from stepwell_arith.types import is_scalar, kind_of
from stepwell_buffer.arrays import usable
from stepwell_buffer.axioms import ALLOCATES, BufferType, alloc
from stepwell_buffer.shaped import ShapedType


def require_callback(
    kind: type[ShapedType], name: str, args: Sequence[Type], results: Sequence[Type]
) -> Sequence[Type]:
    require(isinstance(name, str), "`callback` must be a string")
    for type in (*args, *results):
        fits = kind_of(type) in "biuf" and is_scalar(type)
        fits = fits or (isinstance(type, kind) and type.port is not None)
        require(fits, f"Python takes and gives real numbers and dense {kind.keyword}s, not {type}")
    return results


def ports_of(op: Op) -> tuple[Sequence[Port], Sequence[Port]]:
    operands, results = without_tokens(op.operands), without_tokens(op.results)
    return [value.type.port for value in operands], [value.type.port for value in results]


@axiom("buffer.callback", effects=Effect.ANY)
def callback(*args: Type, callback: str, results: tuple[Type, ...] = ()) -> Any:
    """`tensor.callback` on dense buffers. It only reads those, and gives new ones."""
    return require_callback(BufferType, callback, args, results)


@callback.semantics
def call_python(*args: Any, callback: Callback, results: Sequence[Any] = ()) -> Any:
    def keep(position: int, array: Any) -> Any:
        assert alloc.evaluate
        type = results[position]
        copy = alloc.evaluate(*array.shape, type=BufferType(type.element, type.shape))
        copy[...] = array
        return copy

    lent = [Loan.of(usable(arg)) if isinstance(arg, np.ndarray) else arg for arg in args]
    return unwrap(callback.call(lent, [type.port for type in results], keep))


CALLS_PYTHON.implement(callback)(ports_of)
ALLOCATES.implement(callback)(lambda op: True)
