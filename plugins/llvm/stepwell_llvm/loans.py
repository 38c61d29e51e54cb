"""Arrays on their way to a Python function and back.

A small operand is a copy, or a view of the argument that it is. A large one is lent: its array has
as its base the call's lender, a list, whose reference count shows whether a view is left over.

While a function runs whose results may be large, NumPy allocates from our heap, so that the call
can take those over as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from stepwell import Value
from stepwell_arith.operators import convert
from stepwell_arith.types import I32, I64
from stepwell_llvm import axioms as machine
from stepwell_llvm import heap, objects
from stepwell_llvm.boxing import based_on
from stepwell_llvm.objects import FLAGS, HANDLER, OWNS_DATA, new_reference
from stepwell_llvm.words import (
    Word,
    address_of,
    call,
    do,
    either,
    give_up_unless,
    read,
    when,
    word,
    write,
)

_LARGEST_COPIED = 1 << 16  # bytes


def is_unshared(given: Value) -> Value:
    return read(given + objects.REFERENCES, I32).eq(1)


def ask_server(method: str, formats: str, *args: Word) -> Value:
    """Call a method of the `Server`. `formats` has L for each integer and O for each object."""
    names = (machine.text(value=text) for text in (method, formats))
    given = address_of("sw.server"), *names, *map(word, args)
    return machine.invoke(address_of("PyObject_CallMethod"), *given, results=(I64,), named=3)


def lend(
    record: Value,
    place: Value,
    argument: Value,
    data: Value,
    size: Value,
    dtype: Value,
    rank: Value,
    table: Value,
) -> Value:
    """A read-only array. `place` is where the lender is kept once it has been made.

    `argument` is the object whose memory this is, or else zero.
    """

    def holder() -> Value:
        held = call("PyTuple_New", 1)  # or a view would pass for an array of its own
        when(held.ne(0), lambda: write(held + objects.ITEMS, new_reference(argument)))
        return held

    def lender() -> Value:
        when(read(place).eq(0), lambda: write(place, call("PyList_New", 0)))
        return new_reference(read(place))

    is_on_stack = (data > place) & (data < record)  # where no lender could keep it
    is_small = (size <= _LARGEST_COPIED) | is_on_stack
    is_copied = is_small & argument.eq(0)
    copy = partial(call, "PyBytes_FromStringAndSize", data, size)
    owner = either(is_small, lambda: either(is_copied, copy, holder), lender)
    give_up_unless(owner.ne(0))
    start = either(is_copied, lambda: call("PyBytes_AsString", owner), lambda: data)
    return based_on(objects.array_over(start, dtype, rank, table, 0), owner)


@contextmanager
def _error_set_aside() -> Iterator[None]:
    """After the block, the error that is set, if any, is the one that was before it."""
    error = call("PyErr_GetRaisedException")
    yield
    do("PyErr_SetRaisedException", error)


def end_loans(record: Value, site: Value, lender: Value) -> Value:
    """Zero if a view outlives the function, in which case an error is set."""

    def bequeath() -> int:
        earlier = call("PyErr_GetRaisedException")  # unless there is one, its own error stands
        do("Py_DecRef", ask_server("bequeath", "LLO", record, site, lender))
        when(earlier.ne(0), lambda: do("PyErr_SetRaisedException", earlier))
        return 0

    may_be_garbage = ~is_unshared(lender) & call("PyErr_Occurred").eq(0)
    when(may_be_garbage, lambda: do("Py_DecRef", ask_server("collect", "")))
    has_ended = either(is_unshared(lender), lambda: 1, bequeath)
    do("Py_DecRef", lender)
    return has_ended


def owner_of(array: Value) -> Value:
    """The array that owns its memory. It is zero for a view of an operand, for one."""
    base = read(array + objects.BASE)
    owner = either(base.eq(0), lambda: array, lambda: base)
    give_up_unless(read(owner + objects.TYPE).eq(address_of("sw.ndarray")))
    give_up_unless((read(owner + FLAGS, I32) & OWNS_DATA).ne(0))
    return owner


def keep(record: Value, array: Value, owner: Value, size: Value, is_ours: Value) -> Value:
    """A block of the call with a dense array's elements. `is_ours` is not zero if nothing else
    refers to what holds the array."""
    data = read(array + objects.DATA)

    def adopt() -> Value:
        write(owner + FLAGS, convert(read(owner + FLAGS, I32) & ~OWNS_DATA, I32))
        do("Py_DecRef", read(owner + HANDLER))
        write(owner + HANDLER, 0)
        do("PyTraceMalloc_Untrack", np.lib.tracemalloc_domain, data)
        heap.enlist(record, data)
        return data

    is_free = is_ours.ne(0) & is_unshared(array) & is_unshared(owner)
    is_on_our_heap = read(owner + HANDLER).eq(call("stepwell_our_handler"))
    is_block = is_on_our_heap & read(owner + objects.DATA).eq(data)
    return either(is_free & is_block, adopt, lambda: heap.copy_of(record, data, size))


def restore(variable: Value, token: Value) -> Value:
    """Reset a context variable."""
    give_up_unless(token.ne(0))
    with _error_set_aside():
        do("PyContextVar_Reset", variable, token)
        do("Py_DecRef", token)
    return word(1)


def restore_handler(earlier: Value) -> Value:
    with _error_set_aside():
        do("Py_DecRef", objects.call_numpy("set_handler", earlier))
        do("Py_DecRef", earlier)
    return word(1)
