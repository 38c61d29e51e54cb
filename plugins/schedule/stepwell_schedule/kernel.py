"""What a `buffer.map`, or an `affine.reduce` outside one, reads and writes along which loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from stepwell import Op, Region, Value
from stepwell.structure import if_
from stepwell_affine.axioms import INDEX, compare, floordiv, rem, to_int
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, reduce, reduce_extents
from stepwell_affine.ranges import form
from stepwell_arith.axioms import LANEWISE
from stepwell_arith.types import is_scalar, size_of
from stepwell_buffer.axioms import map_, memory_of, position, read, view, write
from stepwell_buffer.kernels import dependences, is_long

_CONTROL = (if_, for_, reduce)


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


def accesses_in(ops: Sequence[Op]) -> Iterator[Access]:
    return (Access.of(op) for outer in ops for op in outer.walk() if op.axiom in (read, write))


def is_leaf(op: Op) -> bool:
    """Whether the kernel only computes, reads and writes, so that it can be tiled."""
    return all(
        inner.axiom in (read, write, *_CONTROL)
        or not (inner.effects or inner.regions or inner.axiom is view)
        for region in op.regions
        for inner in region.walk()
    )


def loops_of(op: Op) -> dict[Value, Value]:
    """The coordinates of a map or a reduction, with their extents."""
    extents = op.operands if op.axiom is map_ else reduce_extents(op) if op.axiom is reduce else ()
    return dict(zip(op.regions[0].params, extents, strict=False)) if extents else {}


class Kernel:
    """`axes` are the parallel loops. A bare reduction has none, and is its own only op."""

    def __init__(self, op: Op) -> None:
        self.op = op
        is_map = op.axiom is map_
        self.axes = op.regions[0].params if is_map else ()
        self.ops = op.regions[0].ops if is_map else (op,)
        self.depends = dependences(op)
        self.extents = {loop: n for inner in op.walk() for loop, n in loops_of(inner).items()}
        self.is_leaf = is_leaf(op)
        self.accesses = list(accesses_in(self.ops))
        self.written = {memory_of(access.buffer) for access in self.accesses if access.writes}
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
        sizes = (
            size_of(v.type) for v, loops in self.depends.items() if loops and is_scalar(v.type)
        )
        return max([*sizes, *(size_of(a.buffer.type.element) for a in self.accesses)], default=8)

    @cached_property
    def rigid(self) -> frozenset[Value]:
        """The loops that cannot be put in lanes or unrolled, because control depends on them."""
        steering: list[Value] = []
        for op in (inner for outer in self.ops for inner in outer.walk()):
            if op.axiom in _CONTROL:
                steering += op.operands[: {if_: 1, for_: 2}.get(op.axiom, op.attrs.get("rank"))]
                steering += [result for result in op.results if not is_scalar(result.type)]
            if not _is_widenable(op):
                steering += op.operands
        return self.varies(*steering)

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
                and division.operands[0] is loop
                and (division.operands[1].constant or 1) % lanes == 0
            )
            if loop in self.varies(*factor.atoms) or not (atom is loop or is_panel):
                return None
            if not atom.made_by(floordiv):
                slope += factor
        return slope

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
    if op.axiom in (read, write, to_int, compare, *_CONTROL):
        return True
    if op.axiom in LANEWISE:
        return all(is_scalar(value.type) for value in (*op.operands, *op.results))
    return len(op.results) == 1 and op.result.type is INDEX


def step_of(reduction: Op) -> Region:
    return reduction.regions[0]
