"""The values of many threads at once, and the ops that only compute on them.

A value is an array with a last axis over the threads, of length 1 if they agree. The lanes of a
vector, or the parts of a complex number, lie along an axis before that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepwell import Axiom, Compiler, Op, Settings, Type, Value
from stepwell.structure import const
from stepwell.testing import module_of
from stepwell_arith import axioms as arith
from stepwell_arith import complexes, vectors
from stepwell_arith.types import dtype_of, from_dtype
from stepwell_buffer.axioms import BufferType, for_each, write
from stepwell_buffer.shaped import extents_of
from stepwell_gpu.sim.memory import Array, KernelFault, Pointer

COPIED, COMPUTED = 1, 2
_where: Callable[..., Any] = np.where


class Doubtful(NamedTuple):
    """A value that for some threads was `COPIED` or `COMPUTED` from uninitialized memory.

    Programs may move such values about and select others instead, as with `np.empty`.
    """

    value: Array
    doubt: Array


def plain(value: Any) -> Any:
    return value.value if type(value) is Doubtful else value


def doubt_of(value: Any) -> Array:
    return value.doubt if type(value) is Doubtful else np.zeros(value.shape, np.int8)


def moved(move: Callable[..., Array], *values: Any) -> Any:
    """Apply a function that only rearranges its operands."""
    if Doubtful not in map(type, values):
        return move(*values)
    return Doubtful(move(*map(plain, values)), move(*map(doubt_of, values)))


def computed(compute: Callable[..., Array], *values: Any) -> Any:
    if Doubtful not in map(type, values):
        return compute(*values)
    result, doubt = (
        compute(*map(plain, values)),
        functools.reduce(np.maximum, map(doubt_of, values)),
    )
    doubt = doubt.max(axis=0) if doubt.ndim > result.ndim else doubt
    return Doubtful(result, np.broadcast_to((doubt > 0) * np.int8(COMPUTED), result.shape))


def chosen(condition: Array, x: Any, y: Any) -> Any:
    if type(x) is not Pointer:
        return moved(functools.partial(_where, condition), x, y)
    if x.block is not y.block:
        raise KernelFault("the simulator cannot follow threads that choose between two blocks")
    return x._replace(offset=np.where(condition, x.offset, y.offset))


def _select(condition: Any, x: Any, y: Any) -> Any:
    result = chosen(plain(condition), x, y)
    if type(condition) is not Doubtful:
        return result
    return Doubtful(plain(result), np.maximum(doubt_of(result), condition.doubt))


@functools.cache
def _native_fma(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """NumPy has no fused multiply-add, and the reference one is far too slow."""

    def build(x: Value, y: Value, z: Value) -> None:
        for_each(extents_of(z), lambda i: write.emit(z, arith.fma(x[i], y[i], z[i]), i), threads=())

    module = module_of([BufferType(from_dtype(dtype), (None,))] * 3, build)
    return Compiler(Settings(cache=False)).compile(module)


def _fma(x: Array, y: Array, z: Array) -> Array:
    stacked = np.empty((3, *np.broadcast_shapes(x.shape, y.shape, z.shape)), x.dtype)
    stacked[0], stacked[1], stacked[2] = x, y, z
    _native_fma(x.dtype)(*stacked.reshape(3, -1))
    result: Array = stacked[2]
    return result


def _literal(value: Any, type: Type) -> Array:
    return np.asarray(type.literal(value))[..., None]


def _stacked(*lanes: Array) -> Array:
    return np.stack(np.broadcast_arrays(*lanes))


_MOVES: dict[Axiom, Callable[..., Array]] = {
    const: _literal,
    vectors.iota: lambda type: np.arange(type.lanes, dtype=dtype_of(type))[:, None],
    vectors.splat: lambda x, type: _stacked(*[x] * type.lanes),
    vectors.pack: _stacked,
    vectors.extract: lambda vector, lane: vector[lane],
    vectors.shuffle: lambda vector, lanes: vector[list(lanes)],
    arith.complex_: _stacked,
    complexes.real: lambda z: z[0],
    complexes.imag: lambda z: z[1],
    arith.unlikely: lambda condition: condition,
}
_COMPUTATIONS: dict[Axiom, Callable[..., Array]] = {
    arith.fma: _fma,
    arith.mul_add: _fma,
    vectors.any_lane: lambda flags: flags.any(axis=0),
}


def evaluator(op: Op) -> Callable[..., Any]:
    """What gives the result of an op that has no effect, from the values of its operands."""
    if op.axiom is arith.select:
        return _select
    if op.axiom in _MOVES:
        return functools.partial(moved, functools.partial(_MOVES[op.axiom], **op.attrs))
    compute = _COMPUTATIONS.get(op.axiom) or (op.axiom in arith.LANEWISE and op.axiom.evaluate)
    if not compute:
        raise KernelFault(f"the simulator cannot run {op.axiom.name}", op.location)
    return functools.partial(computed, functools.partial(compute, **op.attrs))
