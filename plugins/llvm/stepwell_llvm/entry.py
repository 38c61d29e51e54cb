"""Compile a `Convention` to a CPython `METH_FASTCALL` function around the compiled code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from stepwell import Function, Value
from stepwell.convention import MISFIT, Convention, ports, spread
from stepwell.structure import MAX_CHECK_DETAILS, boolean, extern
from stepwell_arith.types import I64
from stepwell_llvm import axioms as machine
from stepwell_llvm import heap, objects
from stepwell_llvm.arguments import Gatherer, first_ports, naming, unbox
from stepwell_llvm.boxing import Boxer, Needs
from stepwell_llvm.emitter import Emitter, real
from stepwell_llvm.image import ENTRY
from stepwell_llvm.record import ARGUMENTS, CALL_WORDS, WORD
from stepwell_llvm.results import Results
from stepwell_llvm.words import (
    address_of,
    c_function,
    call,
    do,
    either,
    give_up_unless,
    read,
    when,
    write,
)
from stepwell_llvm.work import integers_below

MOST_OPS_WITH_THE_GIL = 50_000  # some microseconds, for which releasing it is not worth while
_RAISED = 1  # no object has this address


class EntryBuilder:
    """The entry's `self` is a tuple whose first item is the fallback.

    If it `listens`, the compiled code polls for signals.
    """

    def __init__(self, code: Emitter, convention: Convention, listens: bool) -> None:
        self.main, self.failures, self.convention = code.module.main, code.failures, convention
        self.symbol, self.listens = code.symbols[self.main.name], listens
        self.short_below = integers_below(code.module, MOST_OPS_WITH_THE_GIL)
        binding, count = convention.binding, len(convention.params)
        self.is_recursive = bool(code.polls and self.main.name in code.polls.recursive)
        self._address, self.sites = naming(convention), code.callbacks
        self.gatherer = Gatherer(binding, count, self._address) if binding else None
        self.takes, self.needs = ports(self.main)[0], Needs()

    def functions(self) -> list[Function]:
        gather = [c_function(self.gatherer.gather)] if self.gatherer else []  # the entry needs it
        own = [c_function(self.entry, ENTRY), c_function(self.attempt), *gather]
        if self.sites:
            from stepwell_llvm.sites import site_functions  # here, as most code calls no Python

            own += site_functions(self.sites, self.convention, self.needs, self._positions())
        return own + self.needs.functions()

    def _positions(self) -> dict[Value, int]:
        """The parameters that are surely the caller's arguments."""
        if self.is_recursive:
            return {}
        values, params = real(self.main.body.params), self.convention.params
        starts = [values[at.start] for at in spread(self.takes, values)]
        return {starts[port]: at for at, port in first_ports(params).items()}

    def entry(self, own: Value, args: Value, count: Value, keywords: Value) -> Value:
        def fall_back() -> Value:
            return call("PyObject_Vectorcall", read(own + objects.ITEMS), args, count, keywords)

        binding = self.convention.binding
        named = len(binding.keywords) if binding else 0
        fits = count.eq(len(binding.arguments if binding else self.convention.params) - named)
        fits &= keywords.ne(0) if named else keywords.eq(0)
        outcome = either(fits, lambda: self._gather_and_attempt(args, keywords), lambda: 0)
        return either(outcome.eq(0), fall_back, lambda: outcome & ~_RAISED)

    def _gather_and_attempt(self, args: Value, keywords: Value) -> Value:
        if not self.gatherer:
            return call("stepwell_attempt", args)
        row = machine.scratch(words=self.gatherer.size)
        for place in self.gatherer.held:
            write(row + place * WORD, 0)
        is_found = call("stepwell_gather", args, keywords, row).ne(0)
        outcome = either(is_found, lambda: call("stepwell_attempt", row), lambda: 0)
        for place in self.gatherer.held:
            do("Py_DecRef", read(row + place * WORD))
        return outcome

    def attempt(self, args: Value) -> Value:
        """The result, or `_RAISED`, or zero if the arguments do not fit."""
        guards = self.convention.guards
        passed = unbox(self.convention.params, self.takes, args, self._address)
        if guards:
            give_up_unless(call("stepwell_guards_hold", self._address(guards), len(guards)).ne(0))
        status_slot = machine.scratch(words=2 + CALL_WORDS)
        record, results = status_slot + WORD, Results(self.main)
        self.record = record
        heap.begin_call(record)
        write(record + ARGUMENTS, args)
        if self.listens:
            do("stepwell_listen", record)
        is_long = self._may_be_long(passed)
        thread = either(is_long, lambda: call("PyEval_SaveThread"), lambda: 0)
        status = extern(record, results.row, *passed, symbol=self.symbol, results=(I64,))
        when(is_long, lambda: do("PyEval_RestoreThread", thread))
        outcome = either(
            status.eq(0),
            lambda: self._succeed(results, args),
            lambda: self._fail(status, status_slot),
        )
        do("stepwell_end_call", record)
        return outcome

    def _may_be_long(self, passed: Sequence[Value]) -> Value:
        if not self.short_below:
            return boolean(self.short_below is None)
        pairs = zip(passed, real(self.main.body.params), strict=True)
        bits = functools.reduce(operator.or_, [value for value, p in pairs if p.type is I64])
        return (bits & -self.short_below).ne(0)

    def _succeed(self, results: Results, args: Value) -> Value:
        boxer = Boxer(self.convention, self.needs, self.record, results, args)
        boxed = boxer.box(self.convention.result)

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
