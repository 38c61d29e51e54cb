"""The native function of each place where code calls Python. It gives zero if an error is set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from stepwell import BOOL, Function, Op, Value
from stepwell.callbacks import CALLS_PYTHON, CFunction, Recipe
from stepwell.convention import ArrayParam, CarriedParam, Convention, FixedParam, spread
from stepwell.results import ArrayResult
from stepwell.structure import boolean
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, from_dtype
from stepwell_llvm import axioms as machine
from stepwell_llvm import loans, objects
from stepwell_llvm.arguments import dense_strides, naming, unbox
from stepwell_llvm.boxing import Boxer, Needs, dense_array, table_of
from stepwell_llvm.callbacks import SITE
from stepwell_llvm.emitter import real
from stepwell_llvm.record import ARGUMENTS, WORD
from stepwell_llvm.results import Row
from stepwell_llvm.words import (
    address_of,
    c_function,
    call,
    call_for_int,
    do,
    either,
    give_up_unless,
    read,
    when,
    word,
    write,
)

_LARGEST_COPIED = 1 << 14  # bytes of a result


def site_functions(
    ops: Sequence[Op], convention: Convention, needs: Needs, arguments: Mapping[Value, int]
) -> list[Function]:
    """`arguments` has, for the values that start a parameter, its position in the convention."""
    sites = (_Site(number, op, convention, needs, arguments) for number, op in enumerate(ops))
    return [function for site in sites for function in site.functions()]


class _Site:
    def __init__(
        self,
        number: int,
        op: Op,
        convention: Convention,
        needs: Needs,
        arguments: Mapping[Value, int],
    ) -> None:
        ports = CALLS_PYTHON.get(op.axiom)
        assert ports
        self.takes, self.gives = ports(op)
        self.number, self.name, self.operands = number, SITE.format(number), real(op.operands)
        self.convention, self.needs, self.address = convention, needs, naming(convention)
        firsts = (self.operands[at.start] for at in spread(self.takes, self.operands))
        self.positions = [*map(arguments.get, firsts)]
        self.callback = callback = convention.callbacks[op.attrs["callback"]]
        self.recipe = callback if isinstance(callback, Recipe) else None

    def functions(self) -> list[Function]:
        if isinstance(self.callback, CFunction):
            return [c_function(self._call_c, self.name)]
        takes_itself = self.recipe and self.recipe.params is not None
        take = [c_function(self._take, f"{self.name}_take")] if takes_itself else []
        return [c_function(self._call_python, self.name), *take]

    def _call_c(self, record: Value, row: Value) -> Value:
        address, lock, *args = (
            machine.peek(row + at * WORD, type=each.type) for at, each in enumerate(self.operands)
        )

        def run() -> int:
            types = (from_dtype(np.dtype(self.gives[0].dtype)),)
            write(row, machine.invoke(address, *args, results=types))
            return 1

        def on_lock(method: str) -> Value:
            name = address_of(f"sw.{method}")
            answer = call("PyObject_VectorcallMethod", name, table_of([lock]), 1, 0)
            do("Py_DecRef", answer)
            return answer

        def run_locked() -> Value:
            state = call("PyGILState_Ensure")
            answer = either(
                on_lock("acquire").ne(0), lambda: run() and on_lock("release"), lambda: 0
            )
            do("PyGILState_Release", state)
            return answer

        return either(lock.eq(0), run, run_locked)

    def _call_python(self, record: Value, row: Value) -> Value:
        state, operands = call("PyGILState_Ensure"), Row(row, self.operands, self.takes)
        ranks = {at: len(shape) for at, (_, shape) in enumerate(self.takes) if shape is not None}
        lender, lent = table_of([0]), machine.scratch(words=len(self.takes))
        is_ready = call_for_int("PyErr_CheckSignals").eq(0)  # a function in C may never look
        for at, rank in ranks.items():
            data, size, described = dense_array(operands, ArrayResult(at, tuple(range(rank))))
            position = self.positions[at]
            argument = 0 if position is None else read(read(record + ARGUMENTS) + position * WORD)
            array = self.needs.call(loans.lend, record, lender, argument, data, size, *described)
            write(lent + at * WORD, array)
            is_ready &= array.ne(0)
        answer = either(is_ready, lambda: self._answer(record, operands, lent), lambda: 0)
        for at in ranks:
            do("Py_DecRef", read(lent + at * WORD))
        if ranks:
            end = lambda: self.needs.call(loans.end_loans, record, self.number, read(lender))  # noqa: E731
            answer *= either(read(lender).eq(0), lambda: 1, end)
        do("PyGILState_Release", state)
        return answer

    def _answer(self, record: Value, operands: Row, lent: Value) -> Value:
        def serve(found: Value | int) -> Value:
            given = record, self.number, operands.row, lent, found
            answer = loans.ask_server("serve", "LLLLL", *given)
            do("Py_DecRef", answer)
            return answer

        def settle() -> Value:
            if recipe.params is None:
                return serve(found)
            is_taken = call(f"{self.name}_take", record, operands.row, found).ne(0)
            return either(is_taken, lambda: 1, lambda: serve(found))

        if self.recipe is None:
            return serve(0)
        recipe, boxer = self.recipe, Boxer(self.convention, self.needs, record, operands, lent)
        found = self._follow(recipe, boxer)
        answer = either(found.ne(0), settle, lambda: 0)
        do("Py_DecRef", found)
        return answer

    def _follow(self, recipe: Recipe, boxer: Boxer) -> Value:
        settings = []
        for at in range(len(recipe.context.value)):
            variable, value = (
                _item(_item(self.address(recipe.context.value), at), n) for n in (0, 1)
            )
            settings.append((variable, call("PyContextVar_Set", variable, value)))
        if gives_arrays := any(isinstance(each, ArrayParam) for each in recipe.params or ()):
            use_ours = lambda: objects.call_numpy("set_handler", call("stepwell_our_handler"))  # noqa: E731
            earlier = either(read(self._were_small()).eq(0), use_ours, lambda: 0)
        found = boxer.box(recipe.call)
        if gives_arrays:
            when(earlier.ne(0), lambda: self.needs.call(loans.restore_handler, earlier))
        for setting in settings:
            self.needs.call(loans.restore, *setting)
        return found

    def _were_small(self) -> Value:
        """A word that says so of the last results. To copy such costs less than a handler."""
        return machine.symbol(name=f"{self.name}_were_small", size=WORD)

    def _take(self, record: Value, row: Value, found: Value) -> Value:
        """Zero if Python must settle what was found. The row is then as it was."""
        assert self.recipe and self.recipe.params is not None
        params, container = self.recipe.params, self.recipe.container
        if container:
            give_up_unless(read(found + objects.TYPE).eq(self.address(container)))
            give_up_unless(read(found + objects.SIZE).eq(len(params)))
        leaves = found + objects.ITEMS if container else table_of([found])
        is_ours = convert(loans.is_unshared(found), I64)
        values, words = iter(unbox(params, self.gives, leaves, self.address)), []
        arrays = {
            at: read(leaves + at * WORD) for at, p in enumerate(params) if isinstance(p, ArrayParam)
        }
        owners = {at: self.needs.call(loans.owner_of, array) for at, array in arrays.items()}
        for owner in owners.values():  # before any is kept, as nothing would free that block
            give_up_unless(owner.ne(0))
        are_small = boolean(True)
        for at, param in enumerate(params):
            if isinstance(param, FixedParam | CarriedParam):
                continue
            words.append(next(values))
            if isinstance(param, ArrayParam):
                extents = [next(values) if n is None else word(n) for n in _stored(param)]
                size = dense_strides(extents, param.dtype.itemsize)[0]
                given = record, arrays[at], owners[at], size, is_ours
                words[-1] = self.needs.call(loans.keep, *given)
                give_up_unless(words[-1].ne(0))
                words += [x for x, n in zip(extents, _stored(param), strict=True) if n is None]
                are_small &= size <= _LARGEST_COPIED
        if arrays:
            write(self._were_small(), convert(are_small, I64))
        for at, value in enumerate(words):
            write(row + at * WORD, convert(value, I64) if value.type is BOOL else value)
        return word(1)


def _item(of_tuple: Value, position: int) -> Value:
    return read(of_tuple + (objects.ITEMS + position * WORD))


def _stored(param: ArrayParam) -> list[int | None]:
    return [param.shape[axis] for axis in param.order]
