"""The reads and writes of single elements, and what their coordinates prove."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from stepwell import Op, Value, active
from stepwell_affine.forms import Form
from stepwell_affine.ranges import differ, form
from stepwell_buffer.axioms import alloc, memory_of, read, write
from stepwell_buffer.shaped import are_in_range, extents_of

type Place = tuple[Value, tuple[Form, ...]]
"""A buffer and coordinates in it, in a form that can be compared."""


class Access(NamedTuple):
    op: Op
    buffer: Value
    coordinates: tuple[Value, ...]

    @staticmethod
    def of(op: Op) -> Access:
        return Access(op, op.operands[0], op.operands[1 + (op.axiom is write) :])

    @property
    def writes(self) -> bool:
        return self.op.axiom is write

    def place(self, known: Mapping[Value, Form] | None = None) -> Place:
        """With some values replaced, if they are given."""
        forms = map(form, self.coordinates)
        return self.buffer, tuple([at.substitute(known) for at in forms] if known else forms)

    @property
    def is_in_bounds(self) -> bool:
        """Whether ranges prove it, so that the access is harmless wherever its operands exist."""
        extents = self.buffer.type.shape
        if self.buffer in active().homes:
            extents = extents_of(self.buffer)
        elif made := self.buffer.made_by(alloc):  # a rewrite has replaced it, and cannot ask it
            extents = made.operands
        return are_in_range(self.coordinates, extents)

    def is_same_or_apart(self, other: Access) -> bool:
        """For accesses to one buffer: whether it is known if they are to the same element."""
        ours, theirs = self.place()[1], other.place()[1]
        return ours == theirs or any(map(differ, ours, theirs))


def accesses_in(ops: Sequence[Op]) -> Iterator[Access]:
    return (Access.of(op) for outer in ops for op in outer.walk() if op.axiom in (read, write))


def written_by(op: Op) -> set[Value]:
    """The memory whose elements it writes."""
    return {memory_of(inner.operands[0]) for inner in op.walk() if inner.axiom is write}


def common_coordinates(places: Iterable[Sequence[Value | Form]]) -> list[Form]:
    """The coordinates on which all of these places in one buffer agree."""
    columns = ({form(at) for at in column} for column in zip(*places, strict=True))
    return [column.pop() for column in columns if len(column) == 1]


def pace(coordinate: Form, loop: Value, inner: Container[Value]) -> int:
    """The constant step that a loop moves a coordinate by, if no other inner value moves it.

    Unless this is 0, no two trips share an element among accesses that have the coordinate.
    """
    slope, rest = coordinate.split(loop)
    return 0 if any(atom in inner for atom in rest.atoms) else slope.constant or 0
