"""Python's side of the calls that `callbacks.py` has compiled code make."""

from __future__ import annotations

import ctypes
import math
import struct
import weakref
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stepwell import Port
from stepwell.callbacks import Callback, Loan
from stepwell.convention import Convention
from stepwell_llvm import heap
from stepwell_llvm.callbacks import REQUEST, Site
from stepwell_llvm.record import ARGUMENTS, CALL_WORDS, OWNER, RING, WORD
from stepwell_llvm.words import set_word, word_at

_LARGEST_COPIED = 1 << 16  # bytes
_Allocate = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 4)
_EndCall = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def _ports(listed: Sequence[Any]) -> list[Any]:
    """With dtypes in place of their names, which are slow to compare."""
    made: Any = Port
    return [made(np.dtype(dtype), shape if shape is None else (*shape,)) for dtype, shape in listed]


class _Lender(SimpleNamespace):
    """What views of a call's memory refer to. It holds that memory if they outlive the call."""


class Server:
    """Python's side of a module's callbacks. `library` is the code, whose constants it may lend."""

    def __init__(
        self, sites: Sequence[Any], convention: Convention, runtime: Mapping[str, int]
    ) -> None:
        self.sites = [Site(name, words, *map(_ports, ports)) for name, words, *ports in sites]
        self.callbacks = [Callback(s.name, convention.callbacks[s.name]) for s in self.sites]
        self.arity = len(convention.params)
        self.allocate = _Allocate(runtime["stepwell_allocate"])
        self.end_call = _EndCall(runtime["stepwell_end_call"])
        self.library: Any = None

    def __call__(self, request: bytes) -> None:
        record, number, row, deepest = REQUEST.unpack(request)
        site, lender = self.sites[number], _Lender()

        def keep(position: int, array: Any) -> bytes:
            if not (address := self.allocate(record, array.size, array.itemsize)):
                raise MemoryError("out of memory")
            if (size := array.nbytes) <= _LARGEST_COPIED:
                ctypes.memmove(address, array.tobytes(), size)
            else:
                target = Loan(address, array.dtype, array.shape, lender, read_only=False)
                np.asarray(target)[...] = array
            words, shape = [address], site.gives[position].shape or ()
            if None in shape:
                words += [array.shape[axis] for axis, n in enumerate(shape) if n is None]
            return struct.pack("q" * len(words), *words)

        try:
            args = _operands(site, row, lender, stack=range(deepest, record))
            found = self.callbacks[number].call(args, site.gives, keep)
        except BaseException:
            self._bequeath(record, lender)
            raise
        answer = b"".join([x if type(x) is bytes else x.tobytes().ljust(WORD) for x in found])
        ctypes.memmove(row, answer, len(answer))

    def _bequeath(self, record: int, lender: _Lender) -> None:
        """The call is over, but a traceback may hold views. Its memory lasts as long as they do."""
        arguments = (ctypes.py_object * self.arity).from_address(word_at(record + ARGUMENTS))
        lender.held = [self.library, *arguments]
        heir = (ctypes.c_int64 * CALL_WORDS)()
        _move_blocks(record, ctypes.addressof(heir))
        weakref.finalize(lender, self.end_call, heir).atexit = False


def _operands(site: Site, row: int, lender: _Lender, stack: range) -> list[Any]:
    """Small arrays are copied, which is quicker than to lend them. No lender can hold a frame."""
    given = memoryview(ctypes.string_at(row, site.words * WORD))
    words, at, operands = given.cast("q").tolist() if given else [], 0, list[Any]()
    for dtype, shape in site.takes:
        first, at = words[at], at + 1
        if shape is None:  # LLVM leaves the other bits of a stored i1 undefined
            is_flag, place = dtype == np.bool_, (at - 1) * WORD
            operands.append(
                np.bool_(first & 1) if is_flag else np.ndarray((), dtype, given, place)[()]
            )
            continue
        if None in shape:
            rest, at = iter(words[at:]), at + shape.count(None)
            shape = tuple([next(rest) if n is None else n for n in shape])
        size = math.prod(shape) * dtype.itemsize
        if size <= _LARGEST_COPIED or first in stack:
            operands.append(np.ndarray(shape, dtype, ctypes.string_at(first, size)))
        else:
            operands.append(Loan(first, dtype, shape, lender))
    return operands


def _move_blocks(record: int, heir: int) -> None:
    """Give the ring of one record to another, whose words are zero."""
    old, new = record + RING, heir + RING
    first, last = word_at(old + heap.NEXT), word_at(old + heap.PREVIOUS)
    first, last = (new, new) if first == old else (first, last)
    for before, after in ((old, old), (new, first), (last, new)):
        set_word(before + heap.NEXT, after)
        set_word(after + heap.PREVIOUS, before)
    set_word(heir + OWNER, heir)
