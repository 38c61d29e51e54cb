"""Merge kernels over N x 3 elements and over N, as kernels whose points each do all three.

The coordinates of a point or the channels of a pixel then pass from one to the next in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from stepwell import Function, Op, Region, Rule, Value
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.forms import Form
from stepwell_affine.loops import grid, reduce
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import map_, memory_of
from stepwell_buffer.kernels import is_long
from stepwell_schedule import costs
from stepwell_schedule.accesses import pace
from stepwell_schedule.kernel import Kernel, loops_of
from stepwell_schedule.nests.reshape import MOST_UNROLLED_INSTRUCTIONS, unrolled
from stepwell_schedule.rewrites.merge_kernels import KernelMerger

_LONGEST = 4
_MOST_ELEMENTS = 9  # of a point
_FEWEST_POINTS = 16


def _points(op: Op) -> tuple[Value, ...]:
    """The extents before its short last ones."""
    for rank in range(1, len(op.operands)):
        short = [extent.constant or _LONGEST + 1 for extent in op.operands[rank:]]
        is_many = math.prod(map(costs.guess, op.operands[:rank])) >= _FEWEST_POINTS
        if is_many and max(short) <= _LONGEST and math.prod(short) <= _MOST_ELEMENTS:
            return op.operands[:rank]
    return op.operands


def _weight(op: Op) -> float:
    """Of one point, once it is unrolled."""
    if op.axiom is reduce and is_long(op):
        return math.inf
    extents = [*loops_of(op).values()][len(_points(op)) if op.axiom is map_ else 0 :]
    regions = op.regions[:1] if op.axiom is reduce else op.regions
    inner = sum(_weight(each) for region in regions for each in region.ops)
    return math.prod(map(costs.guess, extents)) * (inner + costs.instructions(op))


def _is_settled(kernel: Kernel, value: Value, rank: int) -> bool:
    """Whether it is a constant, once all loops but those over the points are unrolled."""
    if value.constant is not None or value in kernel.extents:
        return value not in kernel.axes[:rank]
    if value.op is None or value.is_param or kernel.is_outer(value):
        return False
    is_arithmetic = value.op.axiom.total and INDEX in (value.type, value.op.operands[0].type)
    return is_arithmetic and all(_is_settled(kernel, each, rank) for each in value.op.operands)


def _are_own_elements(kernels: Sequence[Kernel], memory: Value, rank: int) -> bool:
    """Whether each point has a part of the buffer to itself, in which it uses constant places."""
    axes, places = kernels[0].axes[:rank], set[tuple[Value, tuple[Form | None, ...]]]()
    for kernel in kernels:
        same = dict(zip(kernel.axes, map(form, axes), strict=False))
        for access in (a for a in kernel.accesses if memory_of(a.buffer) is memory):
            pairs = zip(access.coordinates, access.place(same)[1], strict=True)
            place = (None if _is_settled(kernel, value, rank) else at for value, at in pairs)
            places.add((access.buffer, tuple(place)))
    moving = [at for _, place in places for at in place if at is not None]
    inner = {value for kernel in kernels for value in kernel.depends}
    is_plain = all(atom in axes or atom not in inner for at in moving for atom in at.atoms)
    is_own = all(any(pace(at, axis, inner) for at in moving) for axis in axes)
    return len(places) == 1 and is_plain and is_own


class PointMerger(KernelMerger):
    def apply(self, function: Function) -> Function:
        kernels = (op for op in function.body.walk() if op.axiom is map_)
        is_needed = any(_points(op) != op.operands for op in kernels)
        return super().apply(function) if is_needed else function

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        ops, points = [*group, op], _points(op)
        if points != _points(group[0]) or not any(self.clashes(each, op) for each in group):
            return False
        if not all(map(self.is_plain, ops)) or sum(map(_weight, ops)) > MOST_UNROLLED_INSTRUCTIONS:
            return False
        shared = {b for pair in itertools.combinations(ops, 2) for b in self.clashes(*pair)}
        shared |= {b for kernel in map(self.kernel, ops) for b in kernel.read & kernel.written}
        kernels = list(map(self.kernel, ops))
        return all(_are_own_elements(kernels, buffer, len(points)) for buffer in shared)

    def points(self, op: Op) -> Sequence[Value]:
        return _points(op)

    def run(self, op: Op, point: Sequence[Value], access: Rule) -> None:
        for rest in grid([extent.constant for extent in op.operands[len(point) :]]):
            new = self.nested(op, [access, Rule((reduce,), unrolled)])
            new.inline(op.regions[0], *point, *map(index, rest))
