"""The `symmetric` pattern: a product of a matrix and its transpose, of which it computes half.

The rows go in bands. Each is a plain product with the columns from its diagonal on, whose sums
then serve the mirrored points too. A task takes a long band and a short one.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Value
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_buffer.axioms import allocate, for_each, read
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.nests import expand_contraction
from stepwell_schedule.nests.decide_map import wants_threads
from stepwell_schedule.nests.reduction import Separated

_FEWEST_ROWS = 96
_FEWEST_STEPS = 96  # fewer would not repay writing the mirrored half
_TALLEST_BAND = 192
_LOWEST_BAND = 24
_WHOLE_TILES = 6


def match(kernel: Kernel) -> str | None:
    if reason := expand_contraction.match(kernel):
        return reason
    extents, step = kernel.op.operands, step_of(Separated(kernel).op)
    total = step.yields[0].made_by(arith.mul_add) if len(step.yields) == 1 else None
    if len(extents) != 2 or extents[0] is not extents[1] or total is None:
        return "it needs a sum of products over a square"
    first, second = (factor.made_by(read) for factor in total.operands[:2])
    if first and second and total.operands[2] is step.params[-1]:
        (ours, here), theirs = Access.of(first).place(), Access.of(second).place()
        swap = dict(zip(kernel.axes, map(form, kernel.axes[::-1]), strict=True))
        atoms = {atom for at in here for atom in at.atoms} - {*kernel.axes, step.params[0]}
        if Access.of(first).place(swap) == theirs and kernel.is_outer(ours, *atoms):
            return None
    return "its factors are not one matrix and its transpose"


def suits(kernel: Kernel, site: Site) -> bool:
    rows, steps = (costs.guess(n) for n in (kernel.op.operands[0], *Separated(kernel).extents))
    return rows >= _FEWEST_ROWS and steps >= _FEWEST_STEPS


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    parts, rows = Separated(kernel), maximum(kernel.op.operands[0], 0)
    # The bands decide the order of no sum, so their number may follow the threads.
    fewest = minimum(max(site.target.threads, 2), rows // (2 * _LOWEST_BAND))
    tasks = maximum(maximum(fewest, ceildiv(rows, 2 * _TALLEST_BAND)), 1)
    size = ceildiv(ceildiv(rows, 2 * tasks), _WHOLE_TILES) * _WHOLE_TILES

    def band(number: Value) -> None:
        top = minimum(number * size, rows)
        height, width = minimum(size, rows - top), rows - top
        sums = allocate(parts.op.result.type, [size, rows])

        def product(i: Value, j: Value) -> None:
            (sums[i, j],) = parts.part([top + i, top + j], index(0), parts.extents[0])

        def mirrored(j: Value, i: Value) -> None:
            parts.finish([top + height + j, top + i], [sums[i, height + j]])

        for_each([height, width], product, expansion="contraction")
        for_each([height, width], lambda i, j: parts.finish([top + i, top + j], [sums[i, j]]))
        for_each([width - height, height], mirrored)

    def task(number: Value) -> None:
        for_range(0, 2, lambda turn: band(choose(turn.eq(0), number, 2 * tasks - 1 - number)))

    for_each([tasks], task, expansion="map", threads=(0,) if wants_threads(kernel, site) else ())
    return ()


SYMMETRIC = Expansion("symmetric", match, emit, suits=suits, priority=25)
