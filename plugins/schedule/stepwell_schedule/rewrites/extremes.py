"""Find the range of indices that are computed from floats, as a bounds check must, in the floats.

    min and max of int(floor(x * k)) + 1  =>  the same function of min(x) and of max(x)

That is a plain pass over x, which all indices made from x then share.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from stepwell import Effect, Function, Op, Replacement, Rewriter, Value, active, rule
from stepwell.structure import branch
from stepwell_affine.loops import fold, reduce, reduce_extents, reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.operators import merge_ranges, where
from stepwell_arith.types import F32, F64, I32, I64, kind_of
from stepwell_schedule.kernel import loops_of
from stepwell_schedule.rewrites.index_ranges import CLAMPS, Formulas, bounded_term
from stepwell_schedule.rewrites.sparing import OutsideKernels

_ROUNDINGS = (arith.floor, arith.ceil, arith.trunc, arith.rint)
_ARITHMETIC = (arith.add, arith.sub, arith.mul, arith.div)
_LARGEST = 2.0**30  # no integer that is made from a float below this wraps
_LARGEST_OFFSET = 1 << 20
_LONGEST_CHAIN = 32
_FEWEST_ELEMENTS = 256


class _Range(NamedTuple):
    source: Value
    chain: list[Op]
    """The monotone ops from the source to the integer, in order."""
    mask: Value | None


def _is_monotone(op: Op, given: Value) -> bool:
    """Whether the op rises or falls with this operand, as long as `_image` finds nothing amiss."""
    is_float = kind_of(given.type) == "f"
    if op.axiom is arith.cast:
        return op.result.type in ((I32, I64, F32, F64) if is_float else (I64,))
    if op.axiom in _ARITHMETIC and is_float:
        return op.axiom is not arith.div or given is op.operands[0]
    if op.axiom in (arith.add, arith.sub):
        (offset,) = (value.constant for value in op.operands if value is not given)
        return offset is not None and abs(offset) <= _LARGEST_OFFSET
    return op.axiom in (*_ROUNDINGS, *CLAMPS)


def _range_of(op: Op) -> _Range | None:
    if not (found := bounded_term(op)):
        return None
    if math.prod(n.constant or _FEWEST_ELEMENTS for n in reduce_extents(op)) < _FEWEST_ELEMENTS:
        return None
    (source, mask), chain, step = found, list[Op](), op.regions[0]
    varying = {*step.params, *(result for each in step.ops for result in each.results)}
    while len(chain) < _LONGEST_CHAIN and (made := source.op) and made in step.ops:
        inputs = [value for value in made.operands if value in varying]
        if made.regions or len(inputs) != 1 or not _is_monotone(made, inputs[0]):
            break
        source = inputs[0]
        chain.insert(0, made)
    is_conversion = source.type in (F32, F64) and op.result.type in (I32, I64)
    return _Range(source, chain, mask) if is_conversion else None


def _image(new: Rewriter, found: _Range, end: Value) -> tuple[Value, list[Value]]:
    """The integer for one end of the range, and what must hold if the others are to lie between.

    No NaN arises between two ends at which all arithmetic is finite.
    """
    outer = {value: new[value] for op in found.chain for value in op.operands}
    inner, conditions = Rewriter(values=outer | {found.source: end}), []
    for op in found.chain:
        inner.visit(op)
        given, value = inner[op.operands[0]], inner[op.result]
        if kind_of(value.type) == "f":
            conditions += [abs(value) < math.inf] if op.axiom in _ARITHMETIC else []
        elif kind_of(given.type) == "f":
            conditions.append(abs(given) < _LARGEST)
        elif op.axiom in CLAMPS and op is not found.chain[-1]:
            conditions.append((value < int(_LARGEST)) & (value > -int(_LARGEST)))
    return inner[found.chain[-1].result], conditions


class FloatBounder(OutsideKernels):
    def __init__(self) -> None:
        super().__init__([bound_the_floats])
        self.formulas, self.writes = Formulas(), 0

    def apply(self, function: Function) -> Function:
        return self.function(function) if any(map(_range_of, function.body.walk())) else function

    def spares(self, op: Op) -> bool:
        return not _range_of(op) and super().spares(op)

    def visit(self, op: Op) -> None:
        self.writes += bool(op.effects & Effect.WRITE)  # an earlier trip may have written
        super().visit(op)
        self.writes += bool(op.effects & Effect.WRITE)


@rule(reduce)
def bound_the_floats(new: FloatBounder, op: Op) -> Replacement:
    if (found := _range_of(op)) is None:
        return None
    step, extents, first = op.regions[0], new.all(reduce_extents(op)), new.all(op.operands[-2:])

    def widen(*args: Value) -> Sequence[Value]:
        inner, (*point, low, high) = new.nested(op), args
        inner.inline(step, *point, *first)
        wider = merge_ranges(low, high, inner[found.source], inner[found.source])
        if found.mask is None:
            return wider
        return [where(inner[found.mask], *pair) for pair in zip(wider, (low, high), strict=True)]

    empty = [arith.constant(end, found.source.type) for end in (math.inf, -math.inf)]
    names = new.formulas.of(step, list(loops_of(op)))
    parts = [found.source] if found.mask is None else [found.source, found.mask]
    key = new, new.writes, extents, *(names.get(value, value) for value in parts)
    low, high = active().remember(key, lambda: reduce_over(extents, empty, widen, merge_ranges))
    (a, at_low), (b, at_high) = (_image(new, found, end) for end in (low, high))
    holds = functools.reduce(arith.and_, [*at_low, *at_high], low <= high)
    return branch(
        holds,
        lambda: merge_ranges(first[0], first[1], arith.minimum(a, b), arith.maximum(a, b)),
        lambda: fold(extents, first, lambda at, so_far: new.inline(step, *at, *so_far)),
    )
