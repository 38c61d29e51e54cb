"""Gather kernels of one region into groups, past the ops that they do not depend on."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stepwell import Effect, Function, Op, Region, Replacement, Value, rule
from stepwell.rewrite import GroupRewriter
from stepwell_affine.ranges import differ, form
from stepwell_buffer.axioms import BufferType, alloc, dim, map_, memory_of, read, view, write
from stepwell_buffer.liveness import handovers
from stepwell_mem.axioms import HOST
from stepwell_schedule.accesses import Access, Place, accesses_in
from stepwell_schedule.kernel import Kernel

_FARTHEST = 64  # ops between two kernels of a group; keeps the search linear
_MOST_KERNELS = 64

type Moves = dict[Value, Callable[[Sequence[Value]], tuple[Value, Sequence[Value]]]]
"""For some buffers: from new coordinates, the buffer and the coordinates to use instead."""


class _Footprint(NamedTuple):
    reads: set[Value]
    writes: set[Value]

    def clashes(self, other: _Footprint) -> set[Value]:
        return self.writes & (other.reads | other.writes) | self.reads & other.writes


def _footprint(op: Op) -> _Footprint:
    reads, writes = footprint = _Footprint(set(), set())
    for inner in op.walk():
        if inner.axiom not in (dim, view):
            touched = reads if inner.axiom is read else writes
            touched.update(memory_of(v) for v in inner.mentions if isinstance(v.type, BufferType))
    return footprint


def _misses(inner: set[Value], access: Access, written: Access) -> bool:
    """Whether it lies, at a coordinate that no point changes, outside all that is written."""
    pairs = zip(access.coordinates, written.coordinates, strict=False)
    return access.buffer is written.buffer and any(
        inner.isdisjoint(form(a).atoms) and differ(a, b) for a, b in pairs
    )


def may_copy(buffer: Value) -> bool:
    """Whether a new kernel on the host may go over all of its elements."""
    made = memory_of(buffer).made_by(alloc)
    return buffer.type.space == HOST and not (made and made.decisions)


class Neighbours(GroupRewriter):
    """Groups leaf kernels that have no decisions. `moved` gives some buffers another place."""

    def __init__(self) -> None:
        super().__init__([move_access])
        self.kernel = functools.cache(Kernel)
        self.footprint = functools.cache(_footprint)
        self.may_alias: set[Value] = set()
        self.moved: Moves = {}

    def apply(self, function: Function) -> Function:
        if not function.attrs.get("distinct"):
            handed = [
                value for op in function.body.walk() for pair in handovers(op) for value in pair
            ]
            self.may_alias = set(map(memory_of, [*function.body.params, *handed]))
        return super().apply(function)

    @abstractmethod
    def joins(self, group: Sequence[Op], op: Op, region: Region) -> bool:
        """Whether the kernel can and should run together with the group before it."""

    def is_untouched(self, op: Op) -> bool:
        return (
            self.reuses
            and self.values.keys().isdisjoint(op.uses)
            and not self.has_groups(op.regions)
        )

    def find_groups(self, region: Region) -> Sequence[Sequence[Op]]:
        groups: list[list[Op]] = []
        for op in region.ops:
            at = self._partner(groups, op, region) if self.is_candidate(op) else None
            groups.append([op] if at is None else [*groups.pop(at), op])
        return groups

    def is_candidate(self, op: Op) -> bool:
        if op.axiom is not map_ or op.attrs or not (kernel := self.kernel(op)).is_leaf:
            return False
        return not kernel.may_fail and kernel.has_plain_names(kernel.written)

    def may_move(self, allocation: Op) -> bool:
        return may_copy(allocation.result)

    def _partner(self, groups: list[list[Op]], op: Op, region: Region) -> int | None:
        for at in reversed(range(max(len(groups) - _FARTHEST, 0), len(groups))):
            group = groups[at]
            if self.is_candidate(group[0]) and len(group) < _MOST_KERNELS:
                later = (other for each in groups[at + 1 :] for other in each)
                # A branch with no effects may still give a buffer another name.
                passed = [other for other in later if other.effects or any(handovers(other))]
                is_free = self._may_pass(group, passed) and not self._may_meet(group, [*passed, op])
                if is_free and self.joins(group, op, region):
                    return at
        return None

    def _may_pass(self, group: Sequence[Op], passed: Sequence[Op]) -> bool:
        is_private = all(b.made_by(alloc) for op in group for b in self.footprint(op).writes)
        if not is_private and any(other.effects & Effect.FAIL for other in passed):
            return False  # the caller must see these writes even if the check fails
        return not any(self.clashes(op, other) for op in group for other in passed)

    def _may_meet(self, ours: Sequence[Op], theirs: Sequence[Op]) -> bool:
        """Whether one side may write what the other uses under another name."""
        for pair in itertools.product(ours, theirs) if self.may_alias else ():
            for a, b in itertools.permutations(map(self.footprint, pair)):
                written, used = a.writes & self.may_alias, (b.reads | b.writes) & self.may_alias
                if written and used and len(written | used) > 1:
                    return True
        return False

    def clashes(self, first: Op, second: Op) -> set[Value]:
        """The buffers that one op writes and the other reads or writes."""
        return self.footprint(first).clashes(self.footprint(second))

    def places(self, ops: Sequence[Op], memory: Value) -> list[Place]:
        """Each access of these kernels to a buffer, in terms of the first kernel's axes."""
        found = []
        for kernel in map(self.kernel, ops):
            same = dict(zip(kernel.axes, map(form, self.kernel(ops[0]).axes), strict=False))
            found += [a.place(same) for a in kernel.accesses if memory_of(a.buffer) is memory]
        return found

    def far(self, ops: Sequence[Op], memory: Value) -> list[bool]:
        """Which of a buffer's `places` no kernel writes, each by the ranges of its own axes."""
        accesses = [access for access in accesses_in(ops) if memory_of(access.buffer) is memory]
        inner = {value for op in ops for value in self.kernel(op).depends}
        return [all(_misses(inner, a, w) for w in accesses if w.writes) for a in accesses]

    def near_places(self, ops: Sequence[Op], memory: Value) -> list[Place]:
        pairs = zip(self.places(ops, memory), self.far(ops, memory), strict=True)
        return [place for place, is_far in pairs if not is_far]

    def temporaries(self, group: Sequence[Op], region: Region) -> list[Value]:
        """The buffers that the region makes for this group alone."""
        outside = {v for op in region.ops if op not in group for v in op.uses}.union(region.yields)
        allocations = [op for op in region.ops if op.axiom is alloc and self.may_move(op)]
        made = [op.result for op in allocations if op.result not in outside]
        return [b for b in made if any(b in self.footprint(op).writes for op in group)]


@rule(read, write)
def move_access(new: Any, op: Op) -> Replacement:
    access = Access.of(op)
    if access.buffer not in new.moved:
        return None
    buffer, at = new.moved[access.buffer](new.all(access.coordinates))
    return write.emit(buffer, new[op.operands[1]], *at) if access.writes else read(buffer, *at)
