"""Pack the columns of a loop's products before it, if they are the same on every trip."""

from __future__ import annotations

import math
from typing import NamedTuple

from stepwell import Op, Replacement, Rewriter, Rule, Target, Value
from stepwell_affine.algebra import ceildiv
from stepwell_affine.loops import for_
from stepwell_arith import axioms as arith
from stepwell_arith.types import is_complex, size_of
from stepwell_buffer.axioms import allocate, for_each, map_, memory_of, read
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, loops_of, step_of
from stepwell_schedule.nests.expand_contraction import panel_width
from stepwell_schedule.nests.reduction import why_not_separable
from stepwell_schedule.rewrites.trips import is_transparent

_FEWEST_TRIPS = 4
_MOST_ROWS = 256  # more repay packing on every trip
_FEWEST_PANELS = 2
_MOST_CACHES = 4  # bounds the copy, in units of the second cache


class _Weights(NamedTuple):
    access: Access
    step: Value
    column: Value
    steps: int
    columns: int
    width: int

    def place(self, step: Value, column: Value) -> tuple[Value, Value, Value]:
        return column // self.width, step, column % self.width


def _weights(op: Op, target: Target) -> _Weights | None:
    """The matrix by which a kernel multiplies a few rows."""
    if op.axiom is not map_ or op.attrs or len(op.operands) < 2:
        return None
    if why_not_separable(kernel := Kernel(op)):
        return None
    (total,), column = kernel.long_reductions, kernel.axes[-1]
    ops, (step, *others) = step_of(total).ops, loops_of(total)
    if others or [each.axiom for each in ops] != [read, read, arith.mul_add]:
        return None
    reads = [Access.of(each) for each in ops[:2]]
    found = [access for access in reads if column in kernel.varies(*access.coordinates)]
    steps, columns = (kernel.extents[loop].constant for loop in (step, column))
    if len(found) != 1 or found[0].coordinates not in ((step, column), (column, step)):
        return None
    type, width = found[0].op.result.type, panel_width(kernel, target, op.operands[-1])
    if not (steps and columns) or is_complex(type) or reads[0].buffer is reads[1].buffer:
        return None
    is_low = 1 < math.prod(map(costs.guess, op.operands[:-1])) <= _MOST_ROWS
    is_small = steps * columns * size_of(type) <= _MOST_CACHES * target.l2_cache
    repays = is_low and is_small and columns >= _FEWEST_PANELS * width
    return _Weights(found[0], step, column, steps, columns, width) if repays else None


def _packed(new: Rewriter, weights: _Weights) -> Value:
    access, step, _, steps, columns, width = weights
    panels = allocate(access.op.result.type, [ceildiv(columns, width), steps, width])
    order = (0, 1) if access.coordinates[0] is step else (1, 0)

    def copy(*at: Value) -> None:
        panels[weights.place(*at)] = new[access.buffer][at[order[0]], at[order[1]]]

    for_each([steps, columns], copy, order=order, vector=1, lanes=width)
    return panels


def packing_weights(target: Target) -> Rule:
    def pack_weights(new: Rewriter, op: Op) -> Replacement:
        found = [each for inner in op.regions[0].ops if (each := _weights(inner, target))]
        if not found or costs.trips(op) < _FEWEST_TRIPS or not is_transparent(loop := Kernel(op)):
            return None
        packed = {
            access.op: (each, _packed(new, each))
            for each in found
            if loop.is_outer((access := each.access).buffer)
            and memory_of(access.buffer) not in loop.written
            and access.is_in_bounds
        }

        def redirect(inner: Rewriter, old: Op) -> Replacement:
            if old not in packed:
                return None
            weights, panels = packed[old]
            return panels[weights.place(inner[weights.step], inner[weights.column])]

        return new.nested(op, [Rule((read,), redirect)]).clone(op) if packed else None

    return Rule((for_,), pack_weights)
