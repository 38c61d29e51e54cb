"""What a `buffer.map`, or an `affine.reduce` outside one, reads and writes along which loops."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

from stepwell import Effect, Op, Region, Target, Value
from stepwell.structure import check, if_
from stepwell.structure import loop as open_loop
from stepwell_affine.axioms import INDEX, compare, floordiv, from_int, rem, to_int
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, reduce, reduce_extents
from stepwell_affine.ranges import at_most, form, less
from stepwell_arith.axioms import LANEWISE, cast, unlikely
from stepwell_arith.types import is_scalar, size_of
from stepwell_buffer.axioms import alloc, map_, memory_of, read, view, write
from stepwell_buffer.kernels import dependences, is_long
from stepwell_buffer.strides import position
from stepwell_schedule.accesses import Access, accesses_in

_CONTROL = (if_, for_, open_loop, reduce)


def is_leaf(op: Op) -> bool:
    """Whether the kernel only computes, checks, reads and writes, so that it can be tiled."""
    merges = (inner.regions[1] for inner in op.walk() if inner.axiom is reduce)
    return all(_is_arithmetic(inner) for merge in merges for inner in merge.ops) and all(
        inner.axiom in (read, write, check, *_CONTROL)
        or not (inner.effects or inner.regions or inner.axiom is view)
        for region in op.regions
        for inner in region.walk()
    )


def is_cold(op: Op) -> bool:
    """Whether it is a branch with one arm, which is seldom taken."""
    return op.axiom is if_ and not op.regions[1].ops and bool(op.operands[0].made_by(unlikely))


def _is_arithmetic(op: Op) -> bool:
    return not (op.regions or op.effects) and all(is_scalar(value.type) for value in op.operands)


def loops_of(op: Op) -> dict[Value, Value]:
    """The coordinates of a map or a reduction, with their extents."""
    extents = op.operands if op.axiom is map_ else reduce_extents(op) if op.axiom is reduce else ()
    return dict(zip(op.regions[0].params, extents, strict=False)) if extents else {}


def span_of(op: Op) -> Form | None:
    """For a counted loop over indices: how far it is from its start to its stop."""
    is_counted = op.axiom is for_ and op.operands[0].type is INDEX
    return form(op.operands[1]) - form(op.operands[0]) if is_counted else None


def has_trips(op: Op) -> bool:
    """Whether it is a counted loop or a reduction that is known to run its region."""
    if op.axiom is for_:
        return op.operands[0].type is INDEX and less(*op.operands[:2])
    return op.axiom is reduce and all(at_most(1, extent) for extent in loops_of(op).values())


def steering_of(op: Op) -> Sequence[Value]:
    """What decides whether a branch's regions run, or how often an open loop's does."""
    return op.operands if op.axiom is if_ else op.uses if op.axiom is open_loop else ()


class Kernel:
    """`axes` are the parallel loops. A bare reduction has none, and is its own only op."""

    def __init__(self, op: Op) -> None:
        self.op = op
        is_map = op.axiom is map_
        self.axes = op.regions[0].params if is_map else ()
        self.ops = op.regions[0].ops if is_map else (op,)
        self.depends = dependences(op)
        self.extents = {axis: n for inner in op.walk() for axis, n in loops_of(inner).items()}
        self.is_leaf = is_leaf(op)
        self.may_fail = bool(op.effects & Effect.FAIL)
        self.accesses = list(accesses_in(self.ops))
        self.written = {memory_of(access.buffer) for access in self.accesses if access.writes}
        self.read = {memory_of(access.buffer) for access in self.accesses if not access.writes}
        self._addresses: dict[Op, Form] = {}

    def varies(self, *values: Value) -> frozenset[Value]:
        """The loops that these values depend on."""
        return frozenset().union(*[self.depends.get(value, ()) for value in values])

    @cached_property
    def long_reductions(self) -> list[Op]:
        return [op for op in self.ops if op.axiom is reduce and is_long(op)]

    @cached_property
    def widest(self) -> int:
        """The size of the largest element that varies."""
        whole = {v for op in self.op.walk() if op.axiom is not cast for v in op.mentions}
        varying = (v for v, loops in self.depends.items() if loops and is_scalar(v.type))
        sizes = (size_of(v.type) for v in varying if v in whole or not v.made_by(to_int))
        return max([*sizes, *(size_of(a.buffer.type.element) for a in self.accesses)], default=8)

    def native_lanes(self, target: Target) -> int:
        """How many of the widest elements one of the machine's vectors takes."""
        return max(target.vector_bytes // self.widest, 2)

    @cached_property
    def writes_last(self) -> bool:
        """Whether a point makes all its reads before its first write."""
        kinds = [access.writes for access in self.accesses]
        return kinds == sorted(kinds)

    def has_plain_names(self, memories: set[Value]) -> bool:
        """Coordinates tell elements apart only under one name whose rows cannot overlap."""
        names = {a.buffer for a in self.accesses if memory_of(a.buffer) in memories}
        return len(names) == len(memories) and all(name.type.is_dense for name in names)

    def may_repeat(self, is_distinct: bool) -> bool:
        """Whether a point that runs again writes what it did before."""
        has_one_name = is_distinct or all(
            memory.made_by(alloc) or (memory in self.read and memory.op is None)
            for memory in self.read | self.written
        )
        return has_one_name and self.read.isdisjoint(self.written)

    @cached_property
    def may_slide(self) -> bool:
        """Whether the last few points along an axis may be computed again, to no effect."""
        axioms = self.op.regions[0].axioms
        is_plain = not (self.may_fail or from_int in axioms or any(op.regions for op in self.ops))
        return is_plain and self.writes_last

    @cached_property
    def used(self) -> set[Value]:
        return {value for op in self.op.walk() for value in op.mentions}

    @cached_property
    def errors(self) -> set[str]:
        """What its checks raise."""
        return {op.attrs["error"] for op in self.op.walk() if op.axiom is check}

    @cached_property
    def narrowest(self) -> int:
        """The size of the smallest element in memory."""
        return min((size_of(a.buffer.type.element) for a in self.accesses), default=8)

    @cached_property
    def rigid(self) -> frozenset[Value]:
        """The loops that cannot be unrolled, because control depends on them."""
        steering = [value for op in self.op.walk() for value in steering_of(op)]
        return self.varies(*steering) | self.unmaskable

    @cached_property
    def unmaskable(self) -> frozenset[Value]:
        """The loops that cannot be put in lanes, not even under masks."""
        found: set[Value] = set()

        def visit(ops: Sequence[Op], steering: frozenset[Value]) -> None:
            for op in ops:
                if op.axiom is write:  # a place that all lanes share has no mask
                    found.update(steering - self.varies(*Access.of(op).coordinates))
                elif op.axiom in (for_, reduce):
                    found.update(self.varies(*op.operands[: op.attrs.get("rank", 2)]))
                if not _is_widenable(op):
                    found.update(self.varies(*op.uses))
                for region in op.regions:
                    visit(region.ops, steering | self.varies(*steering_of(op)))

        visit(self.ops, frozenset())
        return frozenset(found)

    def address(self, access: Access) -> Form:
        if access.op not in self._addresses:
            self._addresses[access.op] = form(position(access.buffer, access.coordinates))
        return self._addresses[access.op]

    def slope(self, position: Form, loop: Value, lanes: int = 0) -> Form | None:
        """How far the position moves with each step of the loop, if that is always the same.

        With `lanes`, it need only be so within each aligned run of that many steps.
        """
        slope = Form.of(0)
        for atom in position.atoms:
            if loop not in self.depends.get(atom, ()):
                continue
            factor, _ = position.split(atom)
            division = atom.made_by(floordiv) or atom.made_by(rem)
            is_panel = (
                division is not None
                and lanes > 0
                and self._is_aligned(form(division.operands[0]) - form(loop), loop, lanes)
                and (division.operands[1].constant or 1) % lanes == 0
            )
            if loop in self.varies(*factor.atoms) or not (atom is loop or is_panel):
                return None
            if not atom.made_by(floordiv):
                slope += factor
        return slope

    def _is_aligned(self, offset: Form, loop: Value, lanes: int) -> bool:
        is_whole = all(coefficient % lanes == 0 for coefficient in offset.terms.values())
        return is_whole and loop not in self.varies(*offset.atoms)

    def stride(self, access: Access, loop: Value, lanes: int = 0) -> int | None:
        """The constant step of an access along a loop, if it has one."""
        slope = self.slope(self.address(access), loop, lanes)
        return None if slope is None else slope.constant

    def half(self, access: Access, loop: Value) -> int | None:
        """0 or 1, if the loop takes the access to that element of one pair after another."""
        type = access.buffer.type
        in_pairs = type.is_dense and type.shape[-1:] == (2,) and self.stride(access, loop) == 2
        last = access.coordinates[-1].constant if in_pairs else None
        return last if last in (0, 1) else None

    @cached_property
    def partners(self) -> dict[Op, Op]:
        """For each of two writes in a row to the two elements of a pair, the other."""
        found: dict[Op, Op] = {}
        for a, b in itertools.pairwise(self.ops):
            if a.axiom is b.axiom is write and len(a.operands) > 2:
                is_pair = (a.operands[0], a.operands[2:-1]) == (b.operands[0], b.operands[2:-1])
                if is_pair and (a.operands[-1].constant, b.operands[-1].constant) == (0, 1):
                    found |= {a: b, b: a}
        return found

    def is_outer(self, *values: Value) -> bool:
        return self.depends.keys().isdisjoint(values)


def _is_widenable(op: Op) -> bool:
    if op.axiom in _CONTROL:
        return all(result.type is INDEX or is_scalar(result.type) for result in op.results)
    if op.axiom in (read, write, check, to_int, compare):
        return True
    if op.axiom in LANEWISE:
        return all(is_scalar(value.type) for value in (*op.operands, *op.results))
    return len(op.results) == 1 and op.result.type is INDEX


def step_of(reduction: Op) -> Region:
    return reduction.regions[0]
