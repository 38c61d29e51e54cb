"""Have kernels share their outer loops, so that a row goes through all of them while in cache.

A temporary that only they use shrinks to the rows in hand. By hand, kernels name their first axes
in the decision `loops`, and a temporary's `stripes` say how many rows are in hand.
"""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from stepwell import Function, IRError, Op, Region, Replacement, Rule, Value, active
from stepwell.errors import raise_all
from stepwell_affine.algebra import ceildiv, minimum
from stepwell_affine.axioms import index
from stepwell_affine.ranges import form, interval
from stepwell_buffer.axioms import allocate, for_each, map_
from stepwell_buffer.shaped import extents_of
from stepwell_schedule.accesses import accesses_in, pace
from stepwell_schedule.costs import guess
from stepwell_schedule.expansion import is_list
from stepwell_schedule.kernel import Kernel, loops_of
from stepwell_schedule.layout import why_malformed
from stepwell_schedule.rewrites.neighbours import Neighbours

_FEWEST_ROWS = 8
_FEW_COLUMNS = 4  # as many streams cost nothing, and fill no register tile
_LONG_ROW = 128  # elements; shorter rows go in blocks, so that lanes can run across them
_BLOCK = 2048  # elements


def _can_share(kernel: Kernel, depth: int) -> bool:
    """Whether the first loops are also outermost in memory, and no tile wants several rows."""
    shared, rest = set(kernel.axes[:depth]), set(kernel.axes[depth:])
    crossed = _product_axes(kernel)
    if crossed & shared:
        return False
    for access in kernel.accesses:
        if crossed and not access.writes:
            continue  # a product packs what it reads
        is_inner = False
        for extent, at in zip(access.buffer.type.shape, access.coordinates, strict=True):
            loops = kernel.varies(at)
            if is_inner and loops & shared:
                return False
            is_inner |= bool(loops - shared) and (extent is None or extent > _FEW_COLUMNS)
    reads = [kernel.varies(*a.coordinates) for a in accesses_in(kernel.long_reductions)]
    is_tiled = any(loops & rest and not shared <= loops for loops in reads)
    return not is_tiled or math.prod(guess(kernel.extents[axis]) for axis in rest) <= _FEW_COLUMNS


def _product_axes(kernel: Kernel) -> set[Value]:
    """Its rows and columns, if one factor of a long sum has only the former, and one the latter."""
    axes = {axis for axis in kernel.axes if guess(kernel.extents[axis]) > _FEW_COLUMNS}
    reads = {kernel.varies(*a.coordinates) & axes for a in accesses_in(kernel.long_reductions)}
    return {axis for a in reads for b in reads if a - b and b - a for axis in a - b}


def _slides(kernel: Kernel, op: Op) -> bool:
    """Whether the next point reads the next elements, as in a moving window."""
    loops = {kernel.axes[-1], *loops_of(op)}
    places = [a.coordinates for a in accesses_in([op]) if loops <= kernel.varies(*a.coordinates)]
    return bool(places) and all(form(at[-1]).split(kernel.axes[-1])[0] == 1 for at in places)


def _row(kernel: Kernel, depth: int) -> int:
    reduced = [loops_of(op).values() for op in kernel.ops if op.regions and not _slides(kernel, op)]
    longest = max((math.prod(map(guess, extents)) for extents in reduced), default=1)
    return longest * math.prod(map(guess, kernel.op.operands[depth:]))


class _Sharer(Neighbours):
    @abstractmethod
    def plan(self, group: Sequence[Op], region: Region) -> tuple[int, int]:
        """How many loops the group shares, and how many trips of the last it takes at a time."""

    def why_not(self, ops: Sequence[Op], depth: int) -> str | None:
        extents = ops[0].operands[:depth]
        if len(extents) < depth or any(op.operands[:depth] != extents for op in ops):
            return "the kernels' extents differ along it"
        clashing = {b for at, op in enumerate(ops) for x in ops[:at] for b in self.clashes(x, op)}
        if not all(self._shared_axes(ops, buffer, depth) for buffer in clashing):
            return "one trip would depend on what another trip writes"
        return None

    def _shared_axes(self, ops: Sequence[Op], memory: Value, depth: int) -> list[int] | None:
        """For each shared loop, the buffer's axis that it alone steps along in every access."""
        kernel, places = self.kernel(ops[0]), self.near_places(ops, memory)
        (buffer, first), axes = places[0], []
        for loop in kernel.axes[:depth]:
            for axis, coordinate in enumerate(first):
                is_common = all(b is buffer and at[axis] == coordinate for b, at in places)
                if is_common and pace(coordinate, loop, kernel.depends) == 1:
                    axes.append(axis)
                    break
            else:
                return None
        return axes

    def replace(self, group: Sequence[Op], region: Region) -> None:
        depth, block = self.plan(group, region)
        *outer, rows = self.all(group[0].operands[:depth])
        shrunk = self.shrinkable(group, region, depth, block)

        def run(op: Op, start: Sequence[Value], *point: Value) -> None:
            self.inline(op.regions[0], *map(operator.add, start, point), *point[depth:])

        def body(*numbers: Value) -> None:
            start = [*numbers[:-1], numbers[-1] * block]
            count = minimum(block, rows - start[-1]) if block > 1 else 1
            for buffer, axes in shrunk.items():
                self._shrink(group, buffer, axes, start, block)
            for op in group:
                active().location = op.location
                grid = [*[1] * len(outer), count, *self.all(op.operands[depth:])]
                for_each(grid, partial(run, op, start), **_inner_decisions(op, depth))
            self.moved.clear()

        for_each([*outer, ceildiv(rows, block)], body, **_outer_decisions(group, depth))

    def shrinkable(
        self, group: Sequence[Op], region: Region, depth: int, block: int
    ) -> dict[Value, list[int]]:
        near = [b for b in self.temporaries(group, region) if not any(self.far(group, b))]
        found = {buffer: self._shared_axes(group, buffer, depth) for buffer in near}
        return {buffer: axes for buffer, axes in found.items() if axes}

    def _shrink(
        self,
        group: Sequence[Op],
        buffer: Value,
        axes: list[int],
        start: Sequence[Value],
        block: int,
    ) -> None:
        extents, (_, place) = extents_of(self[buffer]), self.places(group, buffer)[0]
        loops = self.kernel(group[0]).axes
        origin = [index(0)] * len(extents)
        for axis, loop, first in zip(axes, loops, start, strict=False):
            offset = place[axis] - form(loop)
            origin[axis] = first + offset.substitute({a: form(self[a]) for a in offset.atoms})
            extents[axis] = index(block if axis == axes[-1] else 1)
        local = allocate(buffer.type.element, extents)
        self.moved[buffer] = lambda at: (local, [a - b for a, b in zip(at, origin, strict=True)])


def _threads(op: Op) -> tuple[int, ...] | None:
    given = op.attrs.get("threads")
    return given if is_list(given, range(len(op.operands))) else None


def _inner_decisions(op: Op, depth: int) -> dict[str, Any]:
    decisions = {name: value for name, value in op.attrs.items() if name != "loops"}
    if (threads := _threads(op)) is not None:
        decisions["threads"] = tuple(axis for axis in threads if axis >= depth)
    return decisions


def _outer_decisions(group: Sequence[Op], depth: int) -> dict[str, Any]:
    given = [threads for threads in map(_threads, group) if threads is not None]
    shared = sorted({axis for threads in given for axis in threads if axis < depth})
    return {"threads": tuple(shared)} if given else {}


class LoopSharer(_Sharer):
    """Shares the loops of kernels that have no decisions, where that pays."""

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        return any(self.clashes(earlier, op) for earlier in group) and self._depth([*group, op]) > 0

    def plan(self, group: Sequence[Op], region: Region) -> tuple[int, int]:
        depth = self._depth(group)
        row = max(_row(self.kernel(op), depth) for op in group)
        # Rows that fill lanes themselves go in small blocks, so that loads overlap with stores.
        is_wide = all(
            op.operands[depth:] and guess(op.operands[-1]) >= _FEW_COLUMNS for op in group
        )
        block = _LONG_ROW if is_wide else _BLOCK
        return depth, 1 if row >= _LONG_ROW else 1 << (block // row).bit_length() - 1

    def _depth(self, ops: Sequence[Op]) -> int:
        kernels = list(map(self.kernel, ops))
        for depth in range(min(len(op.operands) for op in ops), 0, -1):
            if all(_can_share(each, depth) for each in kernels) and not self.why_not(ops, depth):
                rows = math.prod(map(guess, ops[0].operands[:depth]))
                most = math.prod(interval(extent)[1] for extent in ops[0].operands[:depth])
                size = most * max(_row(kernel, depth) for kernel in kernels)
                return depth if rows >= _FEWEST_ROWS and size > 2 * _BLOCK else 0
        return 0


class NamedLoops(_Sharer):
    """Shares the loops that kernels give the same names. `faults` says where it cannot."""

    def __init__(self) -> None:
        super().__init__()
        self.rules[map_] = [Rule((map_,), NamedLoops._drop_names)]
        self.faults: list[IRError] = []

    def apply(self, function: Function) -> Function:
        has_names = any("loops" in op.attrs for op in function.body.walk() if op.axiom is map_)
        return self.function(function, reuse=False) if has_names else function

    def _drop_names(self, op: Op) -> Replacement:
        """For a kernel that shares its loops with no other."""
        if "loops" not in op.attrs:
            return None
        bodies = [self.body(op.regions[0])]
        return map_.emit(*self.all(op.operands), regions=bodies, **_inner_decisions(op, 0))

    def is_candidate(self, op: Op) -> bool:
        names = op.attrs.get("loops") if op.axiom is map_ else None
        is_named = isinstance(names, tuple) and all(isinstance(name, str) for name in names)
        return is_named and 0 < len(op.attrs["loops"]) <= len(op.operands)

    def may_move(self, allocation: Op) -> bool:
        return allocation.decisions.keys() <= {"stripes"} and not why_malformed(allocation)

    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        return op.attrs["loops"] == group[0].attrs["loops"] and not self._why_apart([*group, op])

    def _why_apart(self, ops: Sequence[Op]) -> str | None:
        depth = len(ops[0].attrs["loops"])
        for op in ops:
            order = op.attrs.get("order", tuple(range(depth)))
            if not self.kernel(op).is_leaf or self.kernel(op).may_fail:
                return "only leaf kernels with no checks share loops"
            if not isinstance(order, tuple) or order[:depth] != tuple(range(depth)):
                return "`order` must begin with the shared axes"
        return self.why_not(ops, depth)

    def find_groups(self, region: Region) -> Sequence[Sequence[Op]]:
        groups = super().find_groups(region)
        earlier: dict[str, Sequence[Op]] = {}
        for group in (each for each in groups if "loops" in each[0].attrs):
            op = group[0]
            if not self.is_candidate(op):
                self._fault(op, "`loops` must name one or more of its first axes")
            elif (other := earlier.setdefault(name := op.attrs["loops"][0], group)) is not group:
                is_alike = other[0].attrs["loops"] == op.attrs["loops"]
                reason = self._why_apart([*other, op]) if is_alike else "they name different loops"
                reason = reason or "an op between them depends on the first"
                self._fault(
                    op, f"it cannot share the loop {name!r} with the kernel before: {reason}"
                )
        return groups

    def _fault(self, op: Op, cause: str) -> None:
        self.faults.append(IRError(f"{op.axiom.name}: {cause}", op.location))

    def plan(self, group: Sequence[Op], region: Region) -> tuple[int, int]:
        """The first temporary that has stripes sets the block."""
        depth = len(group[0].attrs["loops"])
        found = super().shrinkable(group, region, depth, 1).items()
        sizes = (stripes[axes[-1]] for buffer, axes in found if (stripes := _stripes(buffer)))
        return depth, next((size for size in sizes if size), 1)

    def shrinkable(
        self, group: Sequence[Op], region: Region, depth: int, block: int
    ) -> dict[Value, list[int]]:
        """A temporary whose stripes are not those of the loops stays, and is refused later."""

        def agrees(buffer: Value, axes: list[int]) -> bool:
            sizes = dict.fromkeys(axes, 1) | {axes[-1]: block}
            rank = len(buffer.type.shape)
            return _stripes(buffer) in (None, tuple(sizes.get(axis) for axis in range(rank)))

        found = super().shrinkable(group, region, depth, block)
        return {buffer: axes for buffer, axes in found.items() if agrees(buffer, axes)}


def _stripes(buffer: Value) -> Any:
    return buffer.op.attrs.get("stripes") if buffer.op else None


def share_named_loops(function: Function) -> Function:
    sharer = NamedLoops()
    shared = sharer.apply(function)
    raise_all(sharer.faults)
    return shared
