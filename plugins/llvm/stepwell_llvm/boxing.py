"""Make the Python objects that a `Result` describes: the native form of `results.assemble`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from stepwell import Function, Value
from stepwell.builder import Yields
from stepwell.convention import Convention
from stepwell.results import (
    ArgumentResult,
    ArrayResult,
    CalledResult,
    EitherResult,
    FixedResult,
    ObjectResult,
    Result,
    ScalarResult,
    SharedResult,
    ViewResult,
    walk,
)
from stepwell_arith.operators import convert
from stepwell_arith.types import F64, I32, U8
from stepwell_llvm import axioms as machine
from stepwell_llvm import objects
from stepwell_llvm.arguments import dense_strides, naming
from stepwell_llvm.objects import new_reference
from stepwell_llvm.record import WORD
from stepwell_llvm.results import Row
from stepwell_llvm.words import (
    Word,
    address_of,
    c_function,
    call,
    do,
    each_below,
    either,
    give_up_unless,
    read,
    when,
    write,
)


class Needs:
    """Helpers that are compiled with the code that calls them, as most code calls none."""

    def __init__(self) -> None:
        self._builders: dict[Callable[..., Yields], None] = {}

    def call(self, build: Callable[..., Value], *args: Word) -> Value:
        self._builders[build] = None
        return call(f"stepwell_{build.__name__}", *args)

    def functions(self) -> list[Function]:
        return [c_function(build) for build in self._builders]


class Boxer:
    """`values` has what the results number, and `args` is the address of a row of objects."""

    def __init__(
        self, convention: Convention, needs: Needs, record: Value, values: Row, args: Value
    ) -> None:
        self.address, self.dtype_of = naming(convention), naming(convention, "dtype")
        self.needs, self.record, self.values, self.args = needs, record, values, args

    def box(self, result: Result) -> Value:
        """A new reference, which is null or incomplete if an error was set."""
        keys = {part.key: None for part in walk(result) if isinstance(part, SharedResult)}
        self.shared = {key: table_of([0]) for key in keys}
        boxed = self._any(result)
        for place in self.shared.values():
            do("Py_DecRef", read(place))
        return boxed

    def _any(self, result: Result) -> Value:
        match result:
            case FixedResult(value):
                return new_reference(self.address(value))
            case ArgumentResult(position):
                return new_reference(read(self.args + position * WORD))
            case ObjectResult(index):
                return new_reference(self._number(index))
            case ScalarResult(index, kind):
                return self._scalar(index, kind)
            case ArrayResult():
                return self._array(result)
            case EitherResult(index, options):
                return self._chosen(self._number(index), options, 0)
            case ViewResult(owner, numbers, writeable):
                offset, *table = map(self._number, numbers)
                flags, rank = objects.WRITEABLE * writeable, len(table) // 2
                given = self._any(owner), offset, rank, table_of(table), flags
                return self.needs.call(new_view, *given)
            case CalledResult(FixedResult(function), parts, FixedResult(names)):
                row, keywords = (
                    table_of([*map(self._any, parts)]),
                    self.address(names) if names else 0,
                )
                counts = len(parts), len(names)
                return self.needs.call(call_with, self.address(function), row, *counts, keywords)
            case SharedResult(key, inner):
                place = self.shared[key]
                when(read(place).eq(0), lambda: write(place, self._any(inner)))
                return new_reference(read(place))
        whole = call("PyTuple_New", len(result))

        def fill() -> None:
            for position, part in enumerate(result):
                do("PyTuple_SetItem", whole, position, self._any(part))

        when(whole.ne(0), fill)
        return whole

    def _number(self, index: int) -> Value:
        return read(self.values.slot(index))

    def _chosen(self, tag: Value, options: Sequence[Result], number: int) -> Value:
        if number == len(options) - 1:
            return self._any(options[number])
        return either(
            tag.eq(number),
            lambda: self._any(options[number]),
            lambda: self._chosen(tag, options, number + 1),
        )

    def _scalar(self, index: int, kind: type) -> Value:
        slot = self.values.slot(index)
        if kind is float:
            return call("PyFloat_FromDouble", machine.peek(slot, type=F64))
        if kind is complex:
            parts = (machine.peek(slot + offset, type=F64) for offset in (0, WORD))
            return call("PyComplex_FromDoubles", *parts)
        if kind is int:
            return call("PyLong_FromLongLong", read(slot))
        if self.values.ports[index].dtype == "bool":
            flag = read(slot, U8) & 1  # LLVM leaves the other bits of a stored i1 undefined
            if kind is bool:
                return call("PyBool_FromLong", flag)
            write(slot, convert(flag, U8))
        return objects.call_numpy("new_scalar", slot, self.dtype_of(kind), 0)

    def _array(self, result: ArrayResult) -> Value:
        data, size, described = dense_array(self.values, result)
        return call(
            "stepwell_new_array", call("stepwell_claim", self.record, data, size), *described
        )


def dense_array(values: Row, result: ArrayResult) -> tuple[Value, Value, tuple[Word, ...]]:
    """Its address and its size, then what `objects.array_over` takes to describe it."""
    dtype, (data, extents) = np.dtype(values.ports[result.index].dtype), values.array(result)
    size, *strides = dense_strides(extents, dtype.itemsize)
    places = np.argsort(result.order).tolist()
    table = table_of([each[at] for each in (extents, strides) for at in places])
    return data, size, (address_of(f"sw.{dtype.name}"), len(places), table)


def table_of(words: Sequence[Word]) -> Value:
    table = machine.scratch(words=len(words))
    for position, value in enumerate(words):
        write(table + position * WORD, value)
    return table


def call_with(function: Value, row: Value, count: Value, named: Value, keywords: Value) -> Value:
    """This takes over the references in the row, which are incomplete if an error is set."""
    found = either(
        call("PyErr_Occurred").eq(0),
        lambda: call("PyObject_Vectorcall", function, row, count - named, keywords),
        lambda: 0,
    )
    each_below(count, lambda position: do("Py_DecRef", read(row + position * WORD)))
    return found


def new_view(owner: Value, offset: Value, rank: Value, table: Value, flags: Value) -> Value:
    """This takes over the reference to the owner."""
    give_up_unless(owner.ne(0))
    data, dtype = read(owner + objects.DATA) + offset, read(owner + objects.DTYPE)
    allowed = flags & read(owner + objects.FLAGS, I32)
    return based_on(objects.array_over(data, dtype, rank, table, allowed), owner)


def based_on(array: Value, owner: Value) -> Value:
    """The array, which may be null. It takes over the reference to the owner of its memory."""
    when(array.eq(0), lambda: do("Py_DecRef", owner))
    when(array.ne(0), lambda: objects.call_numpy("set_base", array, owner))
    return array
