"""The native form of a `Binding` and of each kind of parameter. A misfit returns zero."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell import BOOL, Port, Value
from stepwell.binding import Binding, Nest, Pattern, Same
from stepwell.convention import (
    AddressParam,
    ArrayParam,
    CarriedParam,
    Convention,
    FixedParam,
    Param,
    ScalarParam,
    StridedParam,
)
from stepwell.structure import boolean
from stepwell_arith.axioms import maximum, minimum
from stepwell_arith.types import I32, U8, from_dtype
from stepwell_llvm import axioms as machine
from stepwell_llvm import objects
from stepwell_llvm.record import WORD
from stepwell_llvm.words import address_of, call, do, give_up_unless, read, word, write

type AddressOf = Callable[[Any], Value]
"""Gives the address of one of the convention's objects."""


class Gatherer:
    """Fills a row with each parameter's object, and then with what must be released afterwards.

    Another thread may empty a list or rebind a global during the call, so the row owns references
    to what comes from those. `held` lists their places, which must start as zero.
    """

    def __init__(self, binding: Binding, count: int, address: AddressOf) -> None:
        self.binding, self.address = binding, address
        self.size, self.held = count, list[int]()

    def gather(self, args: Value, keywords: Value, row: Value) -> Value:
        self.row = row
        if names := self.binding.keywords:
            give_up_unless(read(keywords + objects.SIZE).eq(len(names)))
        for position, name in enumerate(names):
            self._require_key(read(keywords + (objects.ITEMS + position * WORD)), name)
        for position, pattern in enumerate(self.binding.arguments):
            given = read(args + position * WORD)
            if isinstance(pattern, int):
                write(row + pattern * WORD, given)
            else:
                self._match(pattern, given)
        for holder, key, pattern in self.binding.captured:
            found = call("stepwell_read_state", self.address(holder.value), self.address(key.value))
            if isinstance(pattern, int):
                self._hold(pattern, found)
            else:
                self._hold(self.size, found)
                self.size += 1
                self._match(pattern, found)
        return word(1)

    def _hold(self, place: int, reference: Value) -> None:
        write(self.row + place * WORD, reference)
        self.held.append(place)

    def _require_key(self, given: Value, key: Same) -> None:
        give_up_unless(call("stepwell_is_key", given, self.address(key.value)).ne(0))

    def _match(self, pattern: Pattern, given: Value) -> None:
        match pattern:
            case int():
                self._hold(pattern, objects.new_reference(given))
            case Same(value):
                give_up_unless(given.eq(self.address(value)))
            case Nest(kind, items):
                give_up_unless(read(given + objects.TYPE).eq(self.address(kind)))
                size = call("PyDict_Size", given) if kind is dict else read(given + objects.SIZE)
                give_up_unless(size.eq(len(items)))
                for inner, item in zip(items, self._items(pattern, given), strict=True):
                    self._match(inner, item)

    def _items(self, nest: Nest, given: Value) -> Iterator[Value]:
        if nest.type is dict:
            cursor = machine.scratch(words=3)
            write(cursor, 0)
            for key in nest.keys:
                do("PyDict_Next", given, cursor, cursor + WORD, cursor + 2 * WORD)
                self._require_key(read(cursor + WORD), key)
                yield read(cursor + 2 * WORD)
        else:
            first = read(given + objects.LIST_ITEMS) if nest.type is list else given + objects.ITEMS
            yield from (read(first + position * WORD) for position in range(len(nest.items)))


class Span(NamedTuple):
    start: Value
    stop: Value
    written: bool


def are_apart(spans: Sequence[Span]) -> Value:
    """Whether nothing that is written overlaps anything else."""
    holds = boolean(True)
    for a, b in itertools.combinations(spans, 2):
        if a.written or b.written:
            is_empty = a.start.eq(a.stop) | b.start.eq(b.stop)
            holds &= (a.stop <= b.start) | (b.stop <= a.start) | is_empty
    return holds


def dense_strides(extents: Sequence[Value], itemsize: int) -> list[Value]:
    """The size in bytes, then the stride of each axis."""
    strides = [word(itemsize)]
    for extent in reversed(extents):
        strides.append(strides[-1] * extent)
    return strides[::-1]


def first_ports(params: Sequence[Param]) -> dict[int, int]:
    """By the position of each parameter that the function receives."""
    found, port = {}, 0
    for position, param in enumerate(params):
        if not isinstance(param, FixedParam | CarriedParam):
            found[position] = port
            port += 2 + 2 * len(param.order) if isinstance(param, StridedParam) else 1
    return found


def unbox(
    params: Sequence[Param], takes: Sequence[Port], row: Value, address: AddressOf
) -> list[Value]:
    """What the compiled function takes, from a row of objects."""
    passed: list[Value] = []
    spans: list[Span] = []
    ports = first_ports(params)
    for position, param in enumerate(params):
        given = read(row + position * WORD)
        match param:
            case FixedParam(value):
                give_up_unless(given.eq(address(value)))
            case ScalarParam(kind):
                give_up_unless(read(given + objects.TYPE).eq(address(kind)))
                passed.append(_scalar(given, kind, takes[ports[position]]))
            case AddressParam(kind):
                give_up_unless(read(given + objects.TYPE).eq(address(kind)))
                passed.append(given)
            case ArrayParam():
                passed += _dense(given, param, address(param.dtype), spans)
            case StridedParam():
                passed += _strided(given, param, address(param.dtype), spans)
    give_up_unless(are_apart(spans))
    return passed


def naming(convention: Convention, kind: str = "object") -> AddressOf:
    """Code names the convention's objects by symbols, which the loader binds."""
    return lambda thing: address_of(f"sw.{kind}{convention.outline.numbers[id(thing)]}")


def _scalar(given: Value, kind: type, port: Port) -> Value:
    type = from_dtype(np.dtype(port.dtype))
    if kind is bool:
        return given.eq(address_of("sw.true"))
    if kind is int:
        overflow = machine.scratch(words=1)
        number = call("PyLong_AsLongLongAndOverflow", given, overflow)
        give_up_unless(read(overflow, I32).eq(0))
        return number
    if type is BOOL:
        return read(given + objects.NUMBER, U8).ne(0)
    return machine.peek(given + objects.NUMBER, type=type)


def _require_array(
    given: Value, dtype: Value, param: ArrayParam | StridedParam, flags: int
) -> None:
    flags |= objects.ALIGNED | objects.WRITEABLE * param.written
    give_up_unless(call("stepwell_is_array", given, dtype, len(param.order), flags).ne(0))


def _per_axis(given: Value, field: int, rank: int) -> list[Value]:
    table = read(given + field)
    return [read(table + axis * WORD) for axis in range(rank)]


def _is_dense(
    extents: Sequence[Value], strides: Sequence[Value], order: Sequence[int], itemsize: int
) -> Value:
    size, *dense = dense_strides([extents[axis] for axis in order], itemsize)
    holds = boolean(True)
    for axis, stride in zip(order, dense, strict=True):
        holds &= strides[axis].eq(stride) | extents[axis].eq(1)
    return holds | size.eq(0)


def _dense(given: Value, param: ArrayParam, dtype: Value, spans: list[Span]) -> list[Value]:
    shape, order, itemsize = param.shape, param.order, param.dtype.itemsize
    ascending = tuple(range(len(order)))
    layout = {ascending[::-1]: objects.F_CONTIGUOUS, ascending: objects.C_CONTIGUOUS}.get(order, 0)
    _require_array(given, dtype, param, layout)
    extents = _per_axis(given, objects.EXTENTS, len(order))
    for extent, expected in zip(extents, shape, strict=True):
        if expected is not None:
            give_up_unless(extent.eq(expected))
    if not layout:
        strides = _per_axis(given, objects.STRIDES, len(order))
        give_up_unless(_is_dense(extents, strides, order, itemsize))
    data = read(given + objects.DATA)
    spans.append(Span(data, data + dense_strides(extents, itemsize)[0], param.written))
    return [data, *(extents[axis] for axis in order if shape[axis] is None)]


def _strided(given: Value, param: StridedParam, dtype: Value, spans: list[Span]) -> list[Value]:
    order, size = param.order, param.dtype.itemsize
    _require_array(given, dtype, param, 0)
    extents, strides = (
        _per_axis(given, at, len(order)) for at in (objects.EXTENTS, objects.STRIDES)
    )
    holds = (read(given + objects.FLAGS, I32) & (objects.C_CONTIGUOUS | objects.F_CONTIGUOUS)).eq(0)
    holds &= ~_is_dense(extents, strides, order, size)
    is_unit = strides[order[-1]].eq(size)
    holds &= is_unit if param.is_unit else ~is_unit
    for a, b in itertools.pairwise(order):
        holds &= abs(strides[a]) >= abs(strides[b]) + int(a > b)
    before = after = word(0)
    for axis in reversed(order):
        extent, stride = extents[axis], strides[axis]
        holds &= stride.eq(0) if axis in param.standing else stride.ne(0)
        holds &= (stride % size).eq(0) | extent.eq(1)
        if param.written:
            holds &= (abs(stride) >= before + after + size) | extent.eq(1)
        before -= minimum(stride * (extent - 1), word(0))
        after += maximum(stride * (extent - 1), word(0))
    give_up_unless(holds)
    start, length = read(given + objects.DATA) - before, before + after + size
    spans.append(Span(start, start + length, param.written))
    return [start, length // size, before // size, *extents, *(each // size for each in strides)]
