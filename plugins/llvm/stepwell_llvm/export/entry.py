"""The function that C calls: it checks the arguments, runs the code and hands over the results."""

from __future__ import annotations

import functools
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepwell import BOOL, Function, Type, Value, build_function
from stepwell.convention import (
    MISFIT,
    ArgumentResult,
    ArrayResult,
    EitherResult,
    FixedResult,
    Result,
    ScalarResult,
)
from stepwell.structure import MAX_CHECK_DETAILS, boolean, extern
from stepwell_arith.axioms import complex_, constant, overflows
from stepwell_arith.operators import convert, where
from stepwell_arith.types import I32, I64, U8, from_dtype, part_of
from stepwell_llvm import axioms as machine
from stepwell_llvm import heap
from stepwell_llvm.arguments import Span, are_apart, dense_strides
from stepwell_llvm.export.interface import (
    MESSAGE_BYTES,
    STATUSES,
    Input,
    Interface,
    Output,
    status_of,
)
from stepwell_llvm.record import CALL_WORDS, OUT_OF_MEMORY, WORD
from stepwell_llvm.results import Results
from stepwell_llvm.words import address_of, atomic, call, do, either, read, state, when, word, write

RUN, RELEASE = "stepwell_exported", "stepwell_release"

_BAD_ARGUMENTS = -1  # a status beside those of the code
_COMPLAINT = "an extent is negative or too large, or an array that is written overlaps another"
_MISFIT = "the arguments differ from the example in a way that the code was compiled to rule out"


class CEntry:
    """`after_fork` names the functions that a forked child must call."""

    def __init__(
        self, interface: Interface, symbol: str, failures: Sequence[Any], after_fork: Sequence[str]
    ) -> None:
        self.interface, self.symbol = interface, symbol
        self.failures, self.after_fork = failures, after_fork

    def functions(self) -> list[Function]:
        types = [type for each in self.interface.inputs for type in _types(each)]
        types += [I64] * (len(self.interface.outputs) + 1)
        return [
            build_function(RUN, types, self.run, c=True),
            build_function(RELEASE, [I64], _release, c=True),
        ]

    def run(self, *params: Value) -> Value:
        rest, self.record = iter(params), machine.scratch(words=CALL_WORDS)
        self.arrays: dict[int, tuple[Value, list[Value]]] = {}
        self.is_valid, self.spans = boolean(True), list[Span]()
        passed = [value for each in self.interface.inputs for value in self._take(each, rest)]
        *targets, error = rest
        for symbol in self.after_fork:
            _call_after_fork(symbol)
        is_valid = self.is_valid & are_apart(self.spans)
        status = either(is_valid, lambda: self._attempt(passed, targets), lambda: _BAD_ARGUMENTS)
        return convert(either(status.eq(0), lambda: 0, lambda: self._report(status, error)), I32)

    def _take(self, given: Input, rest: Iterator[Value]) -> list[Value]:
        first, array = next(rest), given.array
        if array is None:
            return [_load(first, _element(given.dtype)) if given.dtype.kind == "c" else first]
        extents = [next(rest) if n is None else word(n) for n in array.shape]
        reach = word(given.dtype.itemsize)
        for extent in extents:
            self.is_valid &= (extent >= 0) & ~overflows(reach, extent, operation="mul")
            reach *= where(extent > 0, extent, 1)
        size = dense_strides(extents, given.dtype.itemsize)[0]
        self.spans.append(Span(first, first + size, array.written))
        self.arrays[given.position] = first, extents
        return [first, *(extents[axis] for axis in array.order if array.shape[axis] is None)]

    def _attempt(self, passed: Sequence[Value], targets: Sequence[Value]) -> Value:
        self.results = Results(self.interface.main)
        heap.begin_call(self.record)
        status = extern(self.record, self.results.row, *passed, symbol=self.symbol, results=(I64,))
        status = either(status.eq(0), lambda: self._hand_over(targets), lambda: status)
        do("stepwell_end_call", self.record)
        return status

    def _hand_over(self, targets: Sequence[Value]) -> Value:
        places = list(zip(targets, self.interface.outputs, strict=True))
        self._store(self.interface.convention.result, places, is_certain=True)
        blocks = [read(target) for target, output in places if output.rank is not None]
        lacks_memory = functools.reduce(lambda found, b: found | b.eq(0), blocks, boolean(False))

        def give_up() -> int:
            for block in blocks:
                _release(block)
            return OUT_OF_MEMORY

        return either(lacks_memory, give_up, lambda: 0)

    def _store(
        self, result: Result, places: Sequence[tuple[Value, Output]], is_certain: bool
    ) -> None:
        match result:
            case _ if not places:
                pass
            case ArrayResult(_, order):
                self._store_array(*places[0], *self.results.array(result), order)
            case ScalarResult(index):
                type = _element(np.dtype(self.interface.gives[index].dtype))
                _store_number(*places[0], _load(self.results.slot(index), type))
            case FixedResult(value):
                _store_number(*places[0], _number(value))
            case ArgumentResult(position):
                param: Any = self.interface.convention.params[position]
                if position in self.arrays:
                    data, extents = self.arrays[position]
                    stored = [extents[axis] for axis in param.order]
                    self._store_array(*places[0], data, stored, param.order)
                else:
                    _store_number(*places[0], _number(param.value))
            case EitherResult(index, options):
                chosen = read(self.results.slot(index))
                for number, option in enumerate(options):
                    when(chosen.eq(number), functools.partial(self._store, option, places, False))
            case tuple():
                for part in result:
                    count = len(self.interface.outputs_of(part, is_certain))
                    self._store(part, places[:count], is_certain)
                    places = places[count:]

    def _store_array(
        self,
        target: Value,
        output: Output,
        data: Value,
        extents: Sequence[Value],
        order: Sequence[int],
    ) -> None:
        count, *strides = dense_strides(extents, 1)
        owned = call("stepwell_claim", self.record, data, count * output.dtype.itemsize)
        when(owned.ne(0), lambda: heap.unlist(owned))
        write(target, owned)
        for axis, extent, stride in zip(order, extents, strides, strict=True):
            write(target + (1 + axis) * WORD, extent)
            write(target + (1 + len(order) + axis) * WORD, stride)

    def _report(self, status: Value, error: Value) -> Value:
        """Write the message, and give the status that C sees."""
        code, text = word(list(STATUSES).index("BAD_ARGUMENTS")), machine.text(value=_COMPLAINT)
        for number, (name, message) in enumerate(self.failures[1:], start=1):
            is_this = status.eq(number)
            if name != MISFIT:
                raised = self.interface.convention.exception(name, message)
                code = where(is_this, status_of(raised), code)
            template = _MISFIT if name == MISFIT else _template(raised, message)
            text = where(is_this, machine.text(value=template), text)

        def describe() -> None:
            details = [read(self.record + i * WORD) for i in range(MAX_CHECK_DETAILS)]
            args = (error, word(MESSAGE_BYTES), text, *details)
            machine.invoke.emit(address_of("snprintf"), *args, named=3)

        when(error.ne(0), describe)
        return code


def _element(dtype: np.dtype[Any]) -> Type:
    type = from_dtype(dtype)
    assert type
    return type


def _types(given: Input) -> list[Type]:
    """Compilers differ on how a complex number is passed, so it goes by its address."""
    if given.array or given.dtype.kind == "c":
        return [I64] * (1 + len(given.open_axes))
    return [_element(given.dtype)]


def _release(data: Value) -> None:
    when(data.ne(0), lambda: do("stepwell_give", data))


def _call_after_fork(symbol: str) -> None:
    def register() -> None:
        is_first = atomic("xchg", flag, 1).eq(0)
        when(is_first, lambda: do("pthread_atfork", 0, 0, address_of(symbol)))

    flag = state(symbol, WORD)
    when(read(flag, atomic=True).eq(0), register)


def _load(address: Value, type: Any) -> Value:
    if type is BOOL:  # LLVM leaves the other bits of a stored i1 undefined
        return (read(address, U8) & 1).ne(0)
    return machine.peek(address, type=type)


def _number(value: Any) -> Value:
    given = np.asarray(value)
    type = _element(given.dtype)
    if given.dtype.kind == "c":
        return complex_(*(constant(x.item(), part_of(type)) for x in (given.real, given.imag)))
    return constant(given.item(), type)


def _store_number(target: Value, output: Output, value: Value) -> None:
    write(target, convert(value, U8 if output.dtype == bool else _element(output.dtype)))


def _template(raised: BaseException, message: str) -> str:
    """A format for `snprintf`. An exception that was made while compiling has its own words."""
    parts = string.Formatter().parse(message) if message else [(str(raised), None, None, None)]
    text = "".join(part[0].replace("%", "%%") + "%lld" * (part[1] is not None) for part in parts)
    return type(raised).__name__.replace("%", "%%") + (f": {text}" if text else "")
