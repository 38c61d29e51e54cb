"""Compile a `Convention` to a CPython `METH_FASTCALL` function around the compiled code."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell import BOOL, Function, Port, Value
from stepwell.convention import (
    MISFIT,
    ArgumentResult,
    ArrayParam,
    ArrayResult,
    Convention,
    EitherResult,
    FixedParam,
    FixedResult,
    Result,
    ScalarParam,
    ScalarResult,
    ports,
    spread,
)
from stepwell.structure import MAX_CHECK_DETAILS, extern
from stepwell_arith.operators import convert
from stepwell_arith.types import F64, I32, I64, U8, from_dtype
from stepwell_llvm import axioms as machine
from stepwell_llvm import heap, objects
from stepwell_llvm.emitter import Emitter, real, record_offsets
from stepwell_llvm.image import ENTRY
from stepwell_llvm.objects import new_reference
from stepwell_llvm.record import ARGUMENTS, CALL_WORDS, WORD
from stepwell_llvm.words import (
    address_of,
    c_function,
    call,
    do,
    either,
    give_up_unless,
    read,
    when,
    word,
    write,
)

_RAISED = 1  # no object has this address


class _Span(NamedTuple):
    start: Value
    stop: Value
    written: bool


class EntryBuilder:
    """The entry's `self` is a tuple whose first item is the fallback.

    The code names Python objects by symbols, which the loader binds. If it `listens`, the compiled
    code polls for signals.
    """

    def __init__(
        self, code: Emitter, convention: Convention, releases_gil: bool, listens: bool
    ) -> None:
        self.main, self.failures, self.convention = code.module.main, code.failures, convention
        self.symbol = code.symbols[self.main.name]
        self.releases_gil, self.listens = releases_gil, listens
        self.takes, self.gives = ports(self.main)
        self.offsets = record_offsets(real(self.main.body.yields))

    def _address(self, thing: Any, kind: str = "object") -> Value:
        return address_of(f"sw.{kind}{self.convention.outline.numbers[id(thing)]}")

    def functions(self) -> list[Function]:
        return [c_function(self.entry, ENTRY), c_function(self.attempt)]

    def entry(self, own: Value, args: Value, count: Value, keywords: Value) -> Value:
        def fall_back() -> Value:
            return call("PyObject_Vectorcall", read(own + objects.ITEMS), args, count, keywords)

        is_plain = keywords.eq(0) & count.eq(len(self.convention.params))
        outcome = either(is_plain, lambda: call("stepwell_attempt", args), lambda: 0)
        return either(outcome.eq(0), fall_back, lambda: outcome & ~_RAISED)

    def attempt(self, args: Value) -> Value:
        """The result, or `_RAISED`, or zero if the arguments do not fit."""
        guards = self.convention.guards
        passed = self._unbox_all(args)
        if guards:
            give_up_unless(call("stepwell_guards_hold", self._address(guards), len(guards)).ne(0))
        status_slot = machine.scratch(words=2 + CALL_WORDS)
        record, results = status_slot + WORD, machine.scratch(words=self.offsets[-1])
        self.record = record
        heap.begin_call(record)
        write(record + ARGUMENTS, args)
        if self.listens:
            do("stepwell_listen", record)
        thread = call("PyEval_SaveThread") if self.releases_gil else None
        status = extern(record, results, *passed, symbol=self.symbol, results=(I64,))
        if thread is not None:
            do("PyEval_RestoreThread", thread)
        outcome = either(
            status.eq(0),
            lambda: self._succeed(results, args),
            lambda: self._fail(status, status_slot),
        )
        do("stepwell_end_call", record)
        return outcome

    def _unbox_all(self, args: Value) -> list[Value]:
        passed: list[Value] = []
        spans: list[_Span] = []
        takes = iter(self.takes)
        for position, param in enumerate(self.convention.params):
            given = read(args + position * WORD)
            match param:
                case FixedParam(value):
                    give_up_unless(given.eq(self._address(value)))
                case ScalarParam(kind):
                    give_up_unless(read(given + objects.TYPE).eq(self._address(kind)))
                    passed.append(_unbox_scalar(given, kind, next(takes)))
                case ArrayParam():
                    next(takes)
                    values, span = _unbox_array(given, param, self._address(param.dtype))
                    passed += values
                    spans.append(span)
        for a, b in itertools.combinations(spans, 2):
            if a.written or b.written:
                is_empty = a.start.eq(a.stop) | b.start.eq(b.stop)
                give_up_unless((a.stop <= b.start) | (b.stop <= a.start) | is_empty)
        return passed

    def _succeed(self, results: Value, args: Value) -> Value:
        boxed = self._box(self.convention.result, results, args)

        def discard() -> int:
            do("Py_DecRef", boxed)
            return _RAISED

        return either(call("PyErr_Occurred").eq(0), lambda: boxed, discard)

    def _fail(self, status: Value, status_slot: Value) -> Value:
        def raise_error() -> int:
            write(status_slot, status)
            record = call("PyBytes_FromStringAndSize", status_slot, (1 + MAX_CHECK_DETAILS) * WORD)
            when(record.ne(0), lambda: set_error(record))
            return _RAISED

        def set_error(record: Value) -> None:
            error = call("PyObject_CallOneArg", address_of("sw.make_exception"), record)
            when(error.ne(0), lambda: do("PyErr_SetObject", read(error + objects.TYPE), error))
            do("Py_DecRef", error)
            do("Py_DecRef", record)

        def unless_raised() -> Value:
            return either(call("PyErr_Occurred").eq(0), raise_error, lambda: _RAISED)

        is_error = status.ne(0)
        for number, (error, _) in enumerate(self.failures):
            if error == MISFIT:
                is_error &= status.ne(number)
        return either(is_error, unless_raised, lambda: 0)

    def _box(self, result: Result, results: Value, args: Value) -> Value:
        """A new reference, which is null or incomplete if an error was set."""
        spans = spread(self.gives, real(self.main.body.yields))
        slots = [results + self.offsets[at.start] * WORD for at in spans]
        match result:
            case FixedResult(value):
                return new_reference(self._address(value))
            case ArgumentResult(position):
                return new_reference(read(args + position * WORD))
            case ScalarResult(index, kind):
                return _box_scalar(
                    slots[index], kind, self.gives[index], self._address(kind, "dtype")
                )
            case ArrayResult(index, order, extents):
                shape = None if extents is None else [read(slots[at]) for at in extents]
                return _box_array(self.record, slots[index], self.gives[index], order, shape)
            case EitherResult(index, options):

                def option(number: int) -> Value:
                    def this() -> Value:
                        return self._box(options[number], results, args)

                    if number == len(options) - 1:
                        return this()
                    return either(read(slots[index]).eq(number), this, lambda: option(number + 1))

                return option(0)
        whole = call("PyTuple_New", len(result))

        def fill() -> None:
            for position, part in enumerate(result):
                do("PyTuple_SetItem", whole, position, self._box(part, results, args))

        when(whole.ne(0), fill)
        return whole


def _unbox_scalar(given: Value, kind: type, port: Port) -> Value:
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


def _dense_strides(extents: Sequence[Value], itemsize: int) -> list[Value]:
    """The size in bytes, then the stride of each axis."""
    strides = [word(itemsize)]
    for extent in reversed(extents):
        strides.append(strides[-1] * extent)
    return strides[::-1]


def _unbox_array(
    given: Value, param: ArrayParam, expected_dtype: Value
) -> tuple[list[Value], _Span]:
    dtype, shape, order, written = param
    ascending = tuple(range(len(order)))
    layout = {ascending[::-1]: objects.F_CONTIGUOUS, ascending: objects.C_CONTIGUOUS}.get(order, 0)
    flags = objects.ALIGNED | layout | objects.WRITEABLE * written
    give_up_unless(call("stepwell_is_array", given, expected_dtype, len(shape), flags).ne(0))
    extents = [read(read(given + objects.EXTENTS) + axis * WORD) for axis in order]
    size, *strides = _dense_strides(extents, dtype.itemsize)
    for axis, extent, stride in zip(order, extents, strides, strict=True):
        if (expected := shape[axis]) is not None:
            give_up_unless(extent.eq(expected))
        if not layout:
            found = read(read(given + objects.STRIDES) + axis * WORD)
            give_up_unless(found.eq(stride) | extent.eq(1) | size.eq(0))
    data = read(given + objects.DATA)
    unknown = [extent for axis, extent in zip(order, extents, strict=True) if shape[axis] is None]
    return [data, *unknown], _Span(data, data + size, written)


def _box_scalar(slot: Value, kind: type, port: Port, dtype: Value) -> Value:
    if kind is float:
        return call("PyFloat_FromDouble", machine.peek(slot, type=F64))
    if kind is complex:
        parts = (machine.peek(slot + offset, type=F64) for offset in (0, WORD))
        return call("PyComplex_FromDoubles", *parts)
    if kind is int:
        return call("PyLong_FromLongLong", read(slot))
    if port.dtype == "bool":
        flag = read(slot, U8) & 1  # LLVM leaves the other bits of a stored i1 undefined
        if kind is bool:
            return call("PyBool_FromLong", flag)
        write(slot, convert(flag, U8))
    return machine.invoke(address_of("sw.new_scalar"), slot, dtype, word(0), results=(I64,))


def _box_array(
    record: Value, slot: Value, port: Port, order: Sequence[int], extents: Sequence[Value] | None
) -> Value:
    dtype, rank = np.dtype(port.dtype), len(order)
    unknown = (read(slot + position * WORD) for position in itertools.count(1))
    if extents is None:
        extents = [next(unknown) if n is None else word(n) for n in port.shape or ()]
    size, *strides = _dense_strides(extents, dtype.itemsize)
    table = machine.scratch(words=2 * rank)
    for axis, extent, stride in zip(order, extents, strides, strict=True):
        write(table + axis * WORD, extent)
        write(table + (rank + axis) * WORD, stride)
    data = call("stepwell_claim", record, read(slot), size)
    return call(
        "stepwell_new_array", data, address_of(f"sw.{dtype.name}"), rank, table, table + rank * WORD
    )
