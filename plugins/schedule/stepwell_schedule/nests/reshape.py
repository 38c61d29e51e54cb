"""Simplify the loops of a kernel that has no decisions yet."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell import Body, Op, Rewriter, Value, active, inline
from stepwell_affine.algebra import delinearize, product
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel, loops_of, step_of

MOST_UNROLLED_INSTRUCTIONS = 400


def unrolled(new: Rewriter, reduction: Op) -> Sequence[Value] | None:
    """A short reduction as straight-line code, if that is not too much code."""
    trips = [range(extent.constant) for extent in loops_of(reduction).values()]
    points = list(itertools.product(*trips))
    if len(points) * costs.weight(step_of(reduction).ops) > MOST_UNROLLED_INSTRUCTIONS:
        return None
    carried: Sequence[Value] = new.all(reduction.operands[len(trips) :])
    with new.afresh():
        for point in points:
            carried = new.inline(step_of(reduction), *map(index, point), *carried)
    return carried


def collapsed(kernel: Kernel, op: Op) -> Op:
    """A draft of a map or a reduction without its loops of one trip, and with each run of loops
    that walks memory as one loop would made into one. The op itself if nothing changes."""
    loops = loops_of(op)
    runs: list[list[Value]] = []
    for loop in (loop for loop, extent in loops.items() if extent.constant != 1):
        if runs and _continues(kernel, op, runs[-1][-1], loop):
            runs[-1].append(loop)
        else:
            runs.append([loop])
    if len(runs) == len(loops):
        return op
    region, extents = op.regions[0], [[loops[loop] for loop in run] for run in runs]

    def body(*args: Value) -> Sequence[Value]:
        point = dict.fromkeys(loops, index(0))
        for run, position, sizes in zip(runs, args, extents, strict=False):
            point.update(zip(run, delinearize(position, sizes), strict=True))
        return inline(region, *point.values(), *args[len(runs) :])

    carried = op.operands[len(loops) :]
    operands = [*(index(product(sizes)) for sizes in extents), *carried]
    bodies = [Body([value.type for value in operands], body), *map(Rewriter().body, op.regions[1:])]
    return active().draft(
        op.axiom, operands, {"rank": len(runs)} if op.axiom is reduce else {}, bodies
    )


def _continues(kernel: Kernel, op: Op, outer: Value, inner: Value) -> bool:
    """Whether the loops are used only in addresses, where `outer` steps over all of `inner`."""
    if not kernel.is_leaf:
        return False
    for user in op.regions[0].walk():
        is_address = user.axiom in (read, write) or (user.results and user.result.type is INDEX)
        counts = [value for value in user.operands if value.type is INDEX]
        if not is_address and kernel.varies(*counts) & {outer, inner}:
            return False
    for access in accesses_in(op.regions[0].ops):
        far, near = (kernel.slope(kernel.address(access), loop) for loop in (outer, inner))
        if far is None or near is None or far != near * form(kernel.extents[inner]):
            return False
    return True
