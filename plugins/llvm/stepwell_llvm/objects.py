"""Where CPython and NumPy keep things, and runtime functions that read and make their objects.

The layouts are those of `PyArrayObject_fields` and `PyDataMem_Handler` in NumPy 2's
`ndarraytypes.h`. `verify_layouts` compares them with live objects before any is relied on.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import CompileError, Function, Value
from stepwell.convention import ABSENT
from stepwell_arith.operators import convert, where
from stepwell_arith.types import I32
from stepwell_llvm import axioms as machine
from stepwell_llvm.heap import unlist
from stepwell_llvm.words import (
    WORD,
    c_function,
    call,
    do,
    each_below,
    either,
    give_up_unless,
    immortal_bytes,
    read,
    set_word,
    when,
    word,
    write,
)

HEAD = object.__basicsize__
TYPE = HEAD - WORD
NUMBER = HEAD  # the value of a Python float or a NumPy scalar
ITEMS = tuple.__basicsize__
DATA, RANK, EXTENTS, STRIDES, _BASE, DTYPE, FLAGS, _, _, HANDLER = range(
    HEAD, HEAD + 10 * WORD, WORD
)
C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400
PY_EQ = 2
NEW_FROM_DESCR, NEW_SCALAR = 94, 60  # rows of NumPy's table of C functions


def _word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def verify_layouts() -> None:
    array, number, pair = np.zeros((2, 3)), np.int64(7), (None, ABSENT)
    expected = {
        id(array) + TYPE: id(np.ndarray),
        id(array) + DATA: array.ctypes.data,
        id(array) + DTYPE: id(array.dtype),
        id(number) + NUMBER: 7,
        id(pair) + ITEMS + WORD: id(ABSENT),
    }
    fits = np.ndarray.__basicsize__ == HANDLER + WORD and ctypes.sizeof(ctypes.c_void_p) == WORD
    if not (fits and all(_word_at(address) == value for address, value in expected.items())):
        raise CompileError("the llvm backend does not know this Python's or NumPy's object layout")


@functools.cache
def numpy_function(row: int) -> int:
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    return _word_at(unwrap(table, None) + row * WORD)


def immortal_text(text: bytes) -> int:
    address = immortal_bytes(len(text) + 1)
    ctypes.memmove(address, text, len(text))
    return address


def new_reference(address: Value | int) -> Value:
    do("Py_IncRef", address)
    return word(address)


class Objects:
    """A result array owns its block through `handler`, so NumPy frees and resizes it our way."""

    def __init__(self) -> None:
        verify_layouts()
        self.allocator = immortal_text(b"stepwell".ljust(127, b"\0") + b"\1" + bytes(5 * WORD))
        wrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * 3)(
            ("PyCapsule_New", ctypes.pythonapi)
        )
        self.handler: int = wrap(self.allocator, immortal_text(b"mem_handler"), None)

    def use_allocator(self, functions: Sequence[int]) -> None:
        for position, address in enumerate(functions, start=1):
            set_word(self.allocator + 128 + position * WORD, address)

    def functions(self) -> list[Function]:
        return [c_function(f) for f in (self.guards_hold, self.is_array, self.new_array)]

    def guards_hold(self, guards: Value, count: Value) -> Value:
        """The native form of `Guard.read`, over a tuple of them."""

        def test(position: Value) -> None:
            def attribute() -> Value:
                found = call("PyObject_GetAttr", holder, key)
                when(found.eq(0), lambda: do("PyErr_Clear"))
                do("Py_DecRef", found)  # only its address is needed
                return found

            guard = read(guards + position * WORD + ITEMS)
            holder, key, expected = (read(guard + (ITEMS + i * WORD)) for i in range(3))
            is_dict = read(holder + TYPE).eq(id(dict))
            found = either(is_dict, lambda: call("PyDict_GetItem", holder, key), attribute)
            give_up_unless(where(found.eq(0), id(ABSENT), found).eq(expected))

        each_below(count, test)
        return word(1)

    def is_array(self, given: Value, dtype: Value, rank: Value, flags: Value) -> Value:
        give_up_unless(read(given + TYPE).eq(id(np.ndarray)))
        give_up_unless(
            read(given + RANK, I32).eq(rank) & (read(given + FLAGS, I32) & flags).eq(flags)
        )
        # Nearly always the same object. But `long` and `long long`, for one, are equal too.
        found = read(given + DTYPE)
        compare = lambda: call("PyObject_RichCompareBool", found, dtype, PY_EQ)  # noqa: E731
        give_up_unless(convert(either(found.eq(dtype), lambda: 1, compare), I32).eq(1))
        return word(1)

    def new_array(
        self, data: Value, dtype: Value, rank: Value, extents: Value, strides: Value
    ) -> Value:
        when(data.eq(0), lambda: do("PyErr_NoMemory"))
        give_up_unless(data.ne(0))
        args: list[Any] = [id(np.ndarray), new_reference(dtype), rank, extents, strides, data]
        make = word(numpy_function(NEW_FROM_DESCR))
        array = machine.invoke(make, *map(word, [*args, WRITEABLE, 0]), results=(data.type,))
        give_up_unless(array.ne(0))
        unlist(data)
        write(array + FLAGS, convert(read(array + FLAGS, I32) | OWNS_DATA, I32))
        write(array + HANDLER, new_reference(self.handler))
        return array
