"""Rough costs, in simple instructions, for choosing between schedules."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import Op, Target, Value
from stepwell.structure import CARRIES, if_
from stepwell_affine.axioms import INDEX, floordiv, from_int, max_, min_, rem
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, reduce
from stepwell_affine.ranges import form, interval
from stepwell_arith.axioms import LANEWISE, cast
from stepwell_arith.types import I64, is_scalar, kind_of, size_of
from stepwell_buffer.axioms import read, write
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.kernel import Kernel, loops_of, span_of, steering_of, step_of

WIDEST_SHUFFLED_STRIDE = 4
"""Up to this stride, all the elements between are read too, and the wanted ones picked out."""

UNKNOWN_EXTENT = 256
_GATHERED_ELEMENT = 2.0
_INDEX_FROM_A_LANE = 4.0
_CONVERTED_IN_A_LANE = 10.0  # between a float and an i64
_STEP_LATENCY = 4.0  # of a scalar accumulator
_MERGE_ACROSS_LANES = 20.0
_MEMORY_WEIGHT = 2
_MISPREDICTION = 6.0
_OPEN_TRIPS = 16  # of a loop that is not counted


def guess(extent: Value | Form) -> int:
    """The extent, or a bound on it, or a typical one."""
    least, greatest = interval(extent)
    return max(greatest if greatest - least <= 4096 else UNKNOWN_EXTENT, least, 1)


def is_unbounded(extent: Value) -> bool:
    """Whether it follows from an extent of which nothing is known."""
    return interval(extent)[1] > 1 << 40


def points(kernel: Kernel) -> int:
    return math.prod(guess(kernel.extents[axis]) for axis in kernel.axes)


def sizes(buffer: Value) -> list[int]:
    """The extents, with typical ones for those that its type leaves open."""
    return [UNKNOWN_EXTENT if extent is None else extent for extent in buffer.type.shape]


def typical(number: Form) -> int:
    """What an index is, if the unknown ones in it are typical extents."""
    return sum(c * math.prod(map(_typical, monomial)) for monomial, c in number.terms.items())


def _typical(atom: Value) -> int:
    extreme = atom.made_by(min_) or atom.made_by(max_)
    if extreme is None:
        return guess(atom)
    return (min if extreme.axiom is min_ else max)(typical(form(side)) for side in extreme.operands)


def instructions(op: Op) -> float:
    if op.axiom in (floordiv, rem):
        return 3
    return 0 if op.results and op.result.type is INDEX else LANEWISE.get(op.axiom, 1)


def weight(ops: Sequence[Op]) -> float:
    """The instructions in one copy of these ops."""
    return sum(instructions(op) for outer in ops for op in outer.walk())


def trips(op: Op) -> int:
    """How often an op is likely to run its first region."""
    if (span := span_of(op)) is not None:
        return -(-guess(span) // int(op.attrs.get("step", 1)))
    if op.axiom in CARRIES:
        return _OPEN_TRIPS
    return math.prod(map(guess, loops_of(op).values()))


def _converts_i64(op: Op) -> bool:
    types = op.operands[0].type, op.result.type
    return I64 in types and "f" in map(kind_of, types)


class Estimate:
    """The cost of a leaf kernel with one loop, or none, in lanes.

    `across` collects the reductions that do better with their own last loop in lanes.
    """

    def __init__(self, kernel: Kernel, target: Target, order: Sequence[Value], lane: Value | None):
        self.kernel, self.lanes = kernel, max(target.vector_bytes // kernel.widest, 1)
        self.has_masks = kernel.narrowest >= target.narrowest_masked_access
        self.gathers_singly = target.vector_bytes < 64 and from_int in kernel.op.regions[0].axioms
        self.trips = {axis: guess(extent) for axis, extent in kernel.extents.items()}
        self.trips |= {
            op.regions[0].params[0]: trips(op) for op in kernel.op.walk() if op.axiom is for_
        }
        self.total, self.across = self._cost(kernel.ops, list(order), lane)

    def _cost(
        self, ops: Sequence[Op], loops: list[Value], lane: Value | None
    ) -> tuple[float, set[Op]]:
        kernel, total, across = self.kernel, 0.0, set[Op]()
        for op in ops:
            varies = kernel.varies(*op.uses)
            # An op runs in the innermost loop that it depends on.
            around = loops[: max((at + 1 for at, x in enumerate(loops) if x in varies), default=0)]
            count = math.prod(self.trips[loop] for loop in around)
            in_lanes = lane if lane in varies else None
            if op.regions:
                estimate = self._reduction if op.axiom is reduce else self._control
                cost, inner = estimate(op, around, count, in_lanes)
                total, across = total + cost, across | inner
            else:
                total += count * self._each(op, in_lanes)
        return total, across

    def _control(
        self, op: Op, around: list[Value], count: int, lane: Value | None
    ) -> tuple[float, set[Op]]:
        counter = op.regions[0].params[: op.axiom is for_]
        parts = [self._cost(region.ops, [*around, *counter], lane) for region in op.regions]
        cost, across = sum(cost for cost, _ in parts), set[Op]().union(*(ops for _, ops in parts))
        is_masked = op.axiom is not for_ and lane in self.kernel.varies(*steering_of(op))
        if is_masked and not self.has_masks:
            cost += count * _MISPREDICTION * sum(1 for _ in accesses_in([op]))
        if op.axiom is if_:
            return cost if is_masked else cost / 2 + count * _MISPREDICTION * (lane is None), across
        waiting = count * trips(op) * _STEP_LATENCY * (bool(op.results) and lane is None)
        return cost * (1 if counter else trips(op)) + waiting, across

    def _reduction(
        self, op: Op, around: list[Value], count: int, lane: Value | None
    ) -> tuple[float, set[Op]]:
        own = list(loops_of(op))
        cost, across = self._cost(step_of(op).ops, around + own, lane)
        if lane is not None or not own:
            return cost, across
        cost += count * _STEP_LATENCY * trips(op)
        is_ragged = not self.kernel.is_outer(*loops_of(op).values())
        is_sparse_row = self.gathers_singly and is_ragged and from_int in step_of(op).axioms
        if own[-1] not in self.kernel.unmaskable and not is_sparse_row:
            wide, inner = self._cost(step_of(op).ops, around + own, own[-1])
            wide += count * _MERGE_ACROSS_LANES * len(op.results)
            if wide < cost:
                return wide, inner | {op}
        return cost, across

    def _each(self, op: Op, lane: Value | None) -> float:
        cost = weight([op])
        if lane is None:
            return cost
        if op.axiom in (read, write) and (stride := self.kernel.stride(Access.of(op), lane)) != 1:
            is_scattered = op.axiom is write and not (stride == 2 and op in self.kernel.partners)
            if stride is None or is_scattered or abs(stride) > WIDEST_SHUFFLED_STRIDE:
                return _GATHERED_ELEMENT
            cost += abs(stride)
        if self.gathers_singly and op.axiom is from_int:
            return _INDEX_FROM_A_LANE
        if self.gathers_singly and op.axiom is cast and _converts_i64(op):
            return _CONVERTED_IN_A_LANE
        if op.results and op.result.type is INDEX:
            return cost
        extent = guess(self.kernel.extents[lane])
        return cost * math.ceil(extent / self.lanes) / extent


def work(kernel: Kernel, ops: Sequence[Op] | None = None) -> Form:
    """Instructions times the bytes that each handles, in values known before the kernel runs."""
    total = Form.of(0)
    for op in [kernel.op] if ops is None else ops:
        if op.regions:
            inner = work(kernel, op.regions[0].ops)
            for extent in loops_of(op).values():
                inner *= _known_bound(kernel, form(extent))
            if (span := span_of(op)) is not None:
                span, step = _known_bound(kernel, span), op.attrs.get("step", 1)
                inner = Form(
                    {m: n for m, c in (inner * span).terms.items() if (n := -(-c // step))}
                )
            elif op.axiom in CARRIES:
                inner *= _OPEN_TRIPS
            total += inner
        else:
            sizes = [size_of(v.type) for v in (*op.results, *op.operands) if is_scalar(v.type)]
            cost = _MEMORY_WEIGHT if op.axiom in (read, write) else instructions(op)
            total += int(cost * max(sizes, default=8))
    return total


def _known_bound(kernel: Kernel, extent: Form) -> Form:
    if kernel.is_outer(*extent.atoms):
        return extent
    for atom in extent.atoms:
        clipped = atom.made_by(min_) if extent == form(atom) else None
        for side in clipped.operands if clipped else ():
            if kernel.is_outer(side):
                return form(side)
    return Form.of(guess(extent))
