"""Emit a kernel's plain ops for several points at once: in vector lanes, and in unrolled copies.

Each value of the kernel becomes one new value, or one for each copy of the unrolled loop if it
depends on that loop; each is a vector if it depends on the loop in lanes. An index that varies over
lanes is kept as its first lane, and becomes a vector of i64 only where that is not enough.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from stepwell import BOOL, Op, Type, Value, active
from stepwell.structure import boolean, branch, check
from stepwell_affine.axioms import INDEX, compare, from_int, index, to_int
from stepwell_affine.forms import Form
from stepwell_affine.integers import ON_INTEGERS
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.operators import broadcast, convert, where
from stepwell_arith.types import I32, I64, VectorType, kind_of, lanes_of, with_lanes
from stepwell_arith.vectors import any_lane, extract, iota, pack, shuffle
from stepwell_buffer.axioms import load, load_lanes, memory_of, read, store, store_lanes, write
from stepwell_buffer.strides import position
from stepwell_schedule.accesses import Access
from stepwell_schedule.costs import WIDEST_SHUFFLED_STRIDE
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.pair_order import pair_order
from stepwell_schedule.nests.streams import AHEAD, is_lone_stream


class Lanes(NamedTuple):
    loop: Value
    width: int
    real: Value | None = None
    """In a tail, how many lanes are real."""
    mask: Value | None = None
    """Under a branch or in a loop that not every lane takes: the real lanes that do."""
    alignment: int = 0
    """What the first lane's coordinate is a multiple of."""

    @property
    def are_all_live(self) -> bool:
        return self.real is None and self.mask is None

    def live(self) -> Value:
        if self.mask is not None:
            return self.mask
        if self.real is None:
            return arith.constant(True, VectorType(BOOL, self.width))
        real = broadcast(convert(to_int(self.real), I32), self.width)
        return iota(type=real.type) < real


def lift(op: Op, operands: Sequence[Value]) -> Value:
    """A lane-wise op on operands of which some may be vectors."""
    lanes = max((lanes_of(operand.type) or 0 for operand in operands), default=0) or None
    attrs = dict(op.attrs)
    if "type" in attrs:
        attrs["type"] = with_lanes(attrs["type"], lanes)
    return op.axiom(*[broadcast(operand, lanes) for operand in operands], **attrs)


def merged_across_lanes(
    vectors: Sequence[Value], merge: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
) -> list[Value]:
    """Merge the two halves of the lanes until one is left. Their number is a power of two."""
    width = vectors[0].type.lanes
    while width := width // 2:
        low, high = (tuple(range(at, at + width)) for at in (0, width))
        vectors = merge(*([shuffle(v, lanes=half) for v in vectors] for half in (low, high)))
    return [extract(vector, lane=0) for vector in vectors]


def of_first_lane(mask: Value, vectors: Sequence[Value]) -> list[Value]:
    """What each vector has in the first lane where the mask holds."""

    def earlier(ours: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
        return [where(ours[0] < theirs[0], *pair) for pair in zip(ours, theirs, strict=True)]

    width = mask.type.lanes
    lanes = (*range(width), *[0] * ((1 << (width - 1).bit_length()) - width))
    ranks = where(mask, iota(type=VectorType(I64, width)), width)
    padded = [shuffle(vector, lanes=lanes) for vector in (ranks, *vectors)]
    return merged_across_lanes(padded, earlier)[1:] if vectors else []


class Widener:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.values: dict[Any, list[Value]] = {}
        self.lanes: Lanes | None = None
        self._orders: dict[tuple[Value, int], tuple[int, ...] | None] = {}

    def __getitem__(self, value: Value) -> list[Value]:
        return self.values.get(value) or [value]

    def copy(self, value: Value, copy: int) -> Value:
        found = self[value]
        return found[copy if len(found) > 1 else 0]

    def copies(self, values: Sequence[Value]) -> int:
        return max((len(self[value]) for value in values), default=1)

    def width(self, *values: Value) -> int | None:
        lanes = self.lanes
        return lanes.width if lanes and lanes.loop in self.kernel.varies(*values) else None

    @contextmanager
    def inside(
        self, bound: Mapping[Any, list[Value]], lanes: Lanes | None = None
    ) -> Iterator[None]:
        outer = self.values, self.lanes
        self.values, self.lanes = {**self.values, **bound}, lanes or self.lanes
        yield
        self.values, self.lanes = outer

    def wide(self, value: Value, copy: int, width: int | None) -> Value:
        """The value as a vector, if there is a width. An index then becomes one of i64."""
        if value.type is not INDEX or width is None:
            return broadcast(self.copy(value, copy), width)
        if self.width(value) is None:
            return broadcast(to_int(self.copy(value, copy)), width)
        key = value, copy if len(self[value]) > 1 else 0
        if key not in self.values:
            self.values[key] = [self._integers(value, copy, width)]
        return self.values[key][0]

    def narrowed(self, value: Value, copies: Sequence[Value]) -> dict[Any, list[Value]]:
        """What to bind so that `wide` gives these."""
        if value.type is not INDEX or copies[0].type is INDEX:
            return {value: list(copies)}
        firsts = [from_int(extract(vector, lane=0)) for vector in copies]
        return {value: firsts} | {(value, copy): [v] for copy, v in enumerate(copies)}

    def _integers(self, value: Value, copy: int, width: int) -> Value:
        assert self.lanes
        slope = self.kernel.slope(form(value), self.lanes.loop, self.lanes.alignment)
        if slope is not None:
            return broadcast(to_int(self.copy(value, copy)), width) + self._steps(slope, copy)
        op = value.op
        assert op
        operands = [self.wide(operand, copy, width) for operand in op.operands]
        if op.axiom in ON_INTEGERS:
            return ON_INTEGERS[op.axiom](op, *operands)

        def at(lane: int) -> Value:
            pairs = zip(op.operands, (extract(v, lane=lane) for v in operands), strict=True)
            scalars = (from_int(new) if old.type is INDEX else new for old, new in pairs)
            return to_int(op.axiom(*scalars, **op.attrs))

        return pack(*map(at, range(width)))

    def _first(self, polynomial: Form, copy: int) -> Value:
        return index(polynomial.substitute({a: form(self.copy(a, copy)) for a in polynomial.atoms}))

    def _steps(self, slope: Form, copy: int, type: Type = I64) -> Value:
        assert self.lanes
        step = broadcast(convert(to_int(self._first(slope, copy)), type), self.lanes.width)
        return iota(type=step.type) * step

    def one(self, op: Op, copy: int) -> Sequence[Value]:
        """One copy of an op that has no regions."""
        operands = [self.copy(value, copy) for value in op.operands]
        if (width := self.width(*op.operands)) is None:
            return op.axiom.emit(*operands, **op.attrs)
        if op.axiom is read:
            value, order = self._read(Access.of(op), copy), self._order()
            return [shuffle(value, lanes=order) if order else value]
        if op.axiom is write:
            value, order = broadcast(operands[1], width), self._order()
            self._write(Access.of(op), copy, shuffle(value, lanes=order) if order else value)
            return ()
        if op.axiom is check:
            self._check(op, *(self.wide(operand, copy, width) for operand in op.operands))
            return ()
        if op.axiom is arith.cast and (steps := self._in_steps(op, copy)) is not None:
            return [steps]
        if op.axiom in (to_int, compare):
            return [ON_INTEGERS[op.axiom](op, *(self.wide(v, copy, width) for v in op.operands))]
        if op.result.type is INDEX:
            firsts = [extract(v, lane=0) if lanes_of(v.type) else v for v in operands]
            return op.axiom.emit(*firsts, **op.attrs)
        return [lift(op, operands)]

    def _order(self) -> tuple[int, ...] | None:
        """Any other order of the lanes than memory's. It is its own inverse."""
        assert self.lanes
        if not self.lanes.are_all_live:
            return None
        if (key := self.lanes[:2]) not in self._orders:
            self._orders[key] = pair_order(self.kernel, *key)
        return self._orders[key]

    def _in_steps(self, cast: Op, copy: int) -> Value | None:
        """A coordinate as narrow integers, with no vector of i64 on the way."""
        assert self.lanes
        made, type, lanes = cast.operands[0].made_by(to_int), cast.result.type, self.lanes
        if not made or kind_of(type) not in "iu":
            return None
        if (
            slope := self.kernel.slope(form(made.operands[0]), lanes.loop, lanes.alignment)
        ) is None:
            return None
        first = convert(to_int(self.copy(made.operands[0], copy)), type)
        return broadcast(first, lanes.width) + self._steps(slope, copy, type)

    def _check(self, op: Op, holds: Value, *details: Value) -> None:
        """The message tells of the first lane that fails."""

        def fail() -> None:
            check.emit(boolean(False), *of_first_lane(bad, details), **op.attrs)

        assert self.lanes
        bad = ~holds & self.lanes.live()
        branch(arith.unlikely(any_lane(bad)), fail)

    def _position(self, access: Access, copy: int) -> Value:
        return position(access.buffer, [self.copy(value, copy) for value in access.coordinates])

    def _places(self, access: Access, copy: int) -> list[Value]:
        """The position, the mask and any offsets that `load_lanes` takes."""
        assert self.lanes
        lanes, address = self.lanes, self.kernel.address(access)
        if (slope := self.kernel.slope(address, lanes.loop, lanes.alignment)) is not None:
            offsets = [] if slope == 1 else [self._steps(slope, copy)]
            return [self._position(access, copy), lanes.live(), *offsets]
        moving = {m: c for m, c in address.terms.items() if self.width(*m)}
        total = arith.constant(0, VectorType(I64, lanes.width))
        for monomial, coefficient in moving.items():
            term = arith.constant(coefficient, total.type)
            for atom in monomial:
                term *= self.wide(atom, copy, lanes.width)
            total += term
        return [self._first(address - Form(moving), copy), lanes.live(), total]

    def _read(self, access: Access, copy: int) -> Value:
        assert self.lanes
        loop, width, count, mask, alignment = self.lanes
        type = VectorType(access.buffer.type.element, width)
        slope = self.kernel.slope(self.kernel.address(access), loop, alignment)
        stride, counts = slope and slope.constant, () if count is None else (count,)
        if slope is None or mask is not None:
            return load_lanes(access.buffer, *self._places(access, copy), type=type)
        first = self._position(access, copy)
        if stride == 1:
            is_alone = not counts and self.copies(access.coordinates) == 1
            hint = {"ahead": AHEAD} if is_alone and is_lone_stream(self.kernel, access) else {}
            fetch = partial(load, access.buffer, first, *counts, type=type, **hint)
            if memory_of(access.buffer) in self.kernel.written or not self.kernel.writes_last:
                return fetch()
            return active().remember((self, access.buffer, first, counts, type), fetch)[0]
        if (half := self.kernel.half(access, loop)) is not None:
            doubled = VectorType(type.element, 2 * width)
            pairs = load(access.buffer, first - half, *(n * 2 for n in counts), type=doubled)
            return shuffle(pairs, lanes=tuple(range(half, 2 * width, 2)))
        real = width if count is None else count.constant
        if real is None:
            return load_lanes(access.buffer, *self._places(access, copy), type=type)
        spread = [min(lane, real - 1) for lane in range(width)]
        if stride and abs(stride) <= WIDEST_SHUFFLED_STRIDE:
            lanes = [lane * stride - min(stride, 0) * (real - 1) for lane in spread]
            span = VectorType(type.element, max(lanes) + 1)
            return shuffle(load(access.buffer, first - lanes[0], type=span), lanes=tuple(lanes))
        step = self._first(slope, copy)
        each = [load(access.buffer, first + step * n, type=type.element) for n in range(real)]
        return pack(*(each[lane] for lane in spread))

    def _write(self, access: Access, copy: int, value: Value) -> None:
        assert self.lanes
        loop, width, count, mask, alignment = self.lanes
        slope = self.kernel.slope(self.kernel.address(access), loop, alignment)
        first, counts = self._position(access, copy), () if count is None else (count,)
        partner = self.kernel.partners.get(access.op)
        if mask is None and slope == 1:
            store.emit(access.buffer, value, first, *counts)
        elif mask is None and partner and (half := self.kernel.half(access, loop)) is not None:
            if half:  # the second write stores both
                both = self.wide(partner.operands[1], copy, width), value
                pairs = pack(*(extract(v, lane=lane) for lane in range(width) for v in both))
                store.emit(access.buffer, pairs, first - 1, *(n * 2 for n in counts))
        elif slope is not None and self.lanes.are_all_live:
            step = self._first(slope, copy)
            for lane in range(width):
                store.emit(access.buffer, extract(value, lane=lane), first + step * lane)
        else:
            at, *rest = self._places(access, copy)
            store_lanes.emit(access.buffer, at, value, *rest)
