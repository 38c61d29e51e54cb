"""Where CPython and NumPy keep things, and runtime functions that read and make their objects.

The layouts are those of `PyArrayObject_fields` and `PyDataMem_Handler` in NumPy 2's
`ndarraytypes.h`. `verify_layouts` compares them with live objects before any is relied on.
"""

from __future__ import annotations

import ctypes
import sys
from types import FunctionType
from typing import Any

import numpy as np

from stepwell import CompileError, Function, Value
from stepwell.binding import ABSENT
from stepwell.results import capsule_pointer
from stepwell_arith.axioms import minimum
from stepwell_arith.operators import convert
from stepwell_arith.types import I32, I64, U8
from stepwell_llvm import axioms as machine
from stepwell_llvm.heap import CAPACITY, fresh_block, unlist
from stepwell_llvm.record import WORD
from stepwell_llvm.words import (
    address_of,
    c_function,
    call,
    call_for_int,
    do,
    each_below,
    either,
    give_up_unless,
    read,
    state,
    when,
    word,
    word_at,
    write,
)

HEAD = object.__basicsize__
TYPE = HEAD - WORD
REFERENCES = 0  # its low half is the count
NUMBER = HEAD  # the value of a Python float or a NumPy scalar
SIZE = HEAD  # of a tuple or a list
ITEMS, LIST_ITEMS = tuple.__basicsize__, HEAD + WORD  # a list has there the address of its items
DATA, RANK, EXTENTS, STRIDES, BASE, DTYPE, FLAGS, _, _, HANDLER = range(
    HEAD, HEAD + 10 * WORD, WORD
)
C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400
_VERSION, _ALLOCATOR, _CAPSULE = 127, 128, 128 + 5 * WORD
PY_EQ = 2
_NUMPY_ROWS = {"new_scalar": 60, "new_array": 94, "set_base": 282, "set_handler": 304}
"""In NumPy's table of C functions."""


def verify_layouts() -> None:
    array, number, pair = np.zeros((2, 3)), np.int64(7), (None, ABSENT)
    expected = {
        id(array) + TYPE: id(np.ndarray),
        id(array) + DATA: array.ctypes.data,
        id(array) + DTYPE: id(array.dtype),
        id(number) + NUMBER: 7,
        id(pair) + ITEMS + WORD: id(ABSENT),
        id(pair) + SIZE: 2,
    }
    fits = np.ndarray.__basicsize__ == HANDLER + WORD and ctypes.sizeof(ctypes.c_void_p) == WORD
    count = ctypes.c_int32.from_address(id(array) + REFERENCES)
    before, more = count.value, [array] * 3
    fits &= count.value == before + len(more)
    if not (fits and all(word_at(address) == value for address, value in expected.items())):
        raise CompileError("the llvm backend does not know this Python's or NumPy's object layout")


def numpy_function(row: int) -> int:
    table = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    return word_at(capsule_pointer(table, None) + row * WORD)


def call_numpy(name: str, *args: Value | int) -> Value:
    return machine.invoke(address_of(f"sw.{name}"), *map(word, args), results=(I64,))


def array_over(data: Value, dtype: Value, rank: Value, table: Value, flags: Value | int) -> Value:
    """An array that does not own its data. The table has its extents, and then its strides."""
    kind, strides = address_of("sw.ndarray"), table + rank * WORD
    return call_numpy("new_array", kind, new_reference(dtype), rank, table, strides, data, flags, 0)


def our_handler() -> Value:
    """The capsule with which NumPy allocates from our heap."""
    return read(_handler() + _CAPSULE)


def new_reference(address: Value | int) -> Value:
    do("Py_IncRef", address)
    return word(address)


def known_addresses() -> dict[str, int]:
    """The symbols by which code names what lies elsewhere in each process."""
    known: dict[str, Any] = {"ndarray": np.ndarray, "dict": dict, "true": True, "absent": ABSENT}
    known |= {"function": FunctionType, "code": sys.intern("__code__")}
    known |= {name: sys.intern(name) for name in ("acquire", "release")}
    known |= {np.dtype(code).name: np.dtype(np.dtype(code).name) for code in "?bBhHiIqQefdFD"}
    return {f"sw.{name}": id(thing) for name, thing in known.items()} | {
        f"sw.{name}": numpy_function(row) for name, row in _NUMPY_ROWS.items()
    }


def functions() -> list[Function]:
    builders: Any = (
        read_state,
        guards_hold,
        is_key,
        is_array,
        new_array,
        make_handler,
        our_handler,
        *numpy_allocator(),
    )
    return [c_function(build) for build in builders]


def _handler() -> Value:
    """The address of our `PyDataMem_Handler`. Its capsule is in the word after it."""
    return state("handler", _CAPSULE + WORD)


def make_handler() -> Value:
    """A result array owns its block through this, so NumPy frees and resizes it our way."""
    do("strcpy", _handler(), machine.text(value="stepwell"))
    write(_handler() + _VERSION, convert(word(1), U8))
    for position, function in enumerate(numpy_allocator(), start=1):
        write(
            _handler() + _ALLOCATOR + position * WORD, address_of(f"stepwell_{function.__name__}")
        )
    capsule = call("PyCapsule_New", _handler(), machine.text(value="mem_handler"), 0)
    write(_handler() + _CAPSULE, capsule)
    return capsule


def numpy_allocator() -> list[Any]:
    """The four functions of a `PyDataMemAllocator`, through which a result owns its block."""

    def numpy_malloc(context: Value, size: Value) -> Value:
        return call("stepwell_take", size)

    def numpy_calloc(context: Value, count: Value, size: Value) -> Value:
        return fresh_block(count * size, is_zeroed=True)

    def numpy_realloc(context: Value, old: Value, size: Value) -> Value:
        def move() -> None:
            do("memcpy", data, old, minimum(size, read(old + CAPACITY)))
            do("stepwell_give", old)

        data = call("stepwell_take", size)
        when(data.ne(0) & old.ne(0), move)
        return data

    def numpy_free(context: Value, data: Value, size: Value) -> None:
        when(data.ne(0), lambda: do("stepwell_give", data))

    return [numpy_malloc, numpy_calloc, numpy_realloc, numpy_free]


def read_state(holder: Value, key: Value) -> Value:
    """The native form of `binding.read_state`, which gives a new reference."""

    def attribute() -> Value:
        found = call("PyObject_GetAttr", holder, key)
        when(found.eq(0), lambda: do("PyErr_Clear"))
        return found

    is_dict = read(holder + TYPE).eq(address_of("sw.dict"))
    found = either(is_dict, lambda: new_reference(call("PyDict_GetItem", holder, key)), attribute)
    return either(found.eq(0), lambda: new_reference(address_of("sw.absent")), lambda: found)


def guards_hold(guards: Value, count: Value) -> Value:
    """Test a tuple of them. Most are on a function's code, which is quicker to get directly."""

    def test(position: Value) -> None:
        def borrowed() -> Value:
            found = call("stepwell_read_state", holder, key)
            do("Py_DecRef", found)  # only its address is needed
            return found

        guard = read(guards + position * WORD + ITEMS)
        holder, key, expected = (read(guard + (ITEMS + i * WORD)) for i in range(3))
        is_function = read(holder + TYPE).eq(address_of("sw.function"))
        is_code = is_function & key.eq(address_of("sw.code"))
        found = either(is_code, lambda: call("PyFunction_GetCode", holder), borrowed)
        give_up_unless(found.eq(expected))

    each_below(count, test)
    return word(1)


def _are_equal(a: Value, b: Value) -> Value:
    compare = lambda: call_for_int("PyObject_RichCompareBool", a, b, PY_EQ)  # noqa: E731
    return either(a.eq(b), lambda: 1, compare).eq(1)


def is_key(given: Value, key: Value) -> Value:
    """Comparing with a string or an int of the same type runs no Python code."""
    give_up_unless(read(given + TYPE).eq(read(key + TYPE)))
    return convert(_are_equal(given, key), I64)


def is_array(given: Value, dtype: Value, rank: Value, flags: Value) -> Value:
    give_up_unless(read(given + TYPE).eq(address_of("sw.ndarray")))
    give_up_unless(read(given + RANK, I32).eq(rank) & (read(given + FLAGS, I32) & flags).eq(flags))
    # Nearly always the same object. But `long` and `long long`, for one, are equal too.
    give_up_unless(_are_equal(read(given + DTYPE), dtype))
    return word(1)


def new_array(data: Value, dtype: Value, rank: Value, table: Value) -> Value:
    when(data.eq(0), lambda: do("PyErr_NoMemory"))
    give_up_unless(data.ne(0))
    array = array_over(data, dtype, rank, table, WRITEABLE)
    give_up_unless(array.ne(0))
    unlist(data)
    write(array + FLAGS, convert(read(array + FLAGS, I32) | OWNS_DATA, I32))
    write(array + HANDLER, new_reference(our_handler()))
    return array
