"""Python's side of the calls that compiled code makes, where `sites.py` cannot do without it."""

from __future__ import annotations

import ctypes
import gc
import struct
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from stepwell import Port
from stepwell.callbacks import Callback, Loan
from stepwell.convention import Convention
from stepwell.results import object_at
from stepwell_llvm import heap
from stepwell_llvm.callbacks import Site
from stepwell_llvm.record import ARGUMENTS, CALL_WORDS, OWNER, RING, WORD
from stepwell_llvm.words import set_word, word_at

_Allocate = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 4)
_EndCall = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def _ports(listed: Sequence[Any]) -> list[Any]:
    """With dtypes in place of their names, which are slow to compare."""
    made: Any = Port
    return [made(np.dtype(dtype), shape if shape is None else (*shape,)) for dtype, shape in listed]


class _Estate(SimpleNamespace):
    """Holds the memory of a call for the views that outlive it."""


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

    def serve(self, record: int, number: int, row: int, lent: int, found: int) -> None:
        """All are addresses but `number`. If `found` is not 0, a recipe has been followed."""
        site, callback = self.sites[number], self.callbacks[number]

        def keep(position: int, array: Any) -> bytes:
            if not (address := self.allocate(record, array.size, array.itemsize)):
                raise MemoryError("out of memory")
            target = Loan(address, array.dtype, array.shape, None, read_only=False)
            np.asarray(target)[...] = array
            shape = zip(array.shape, site.gives[position].shape or (), strict=True)
            words = [address, *(extent for extent, known in shape if known is None)]
            return struct.pack("q" * len(words), *words)

        function: Any = callback.function
        if found:
            function = partial(function.settle.value, object_at(found))
        results = callback.checked(function(*_operands(site, row, lent)), site.gives, keep)
        answer = b"".join([x if type(x) is bytes else x.tobytes().ljust(WORD) for x in results])
        ctypes.memmove(row, answer, len(answer))

    collect = staticmethod(gc.collect)

    def bequeath(self, record: int, number: int, lender: list[Any]) -> None:
        """The call is over, but views are left, as in a traceback. Its memory lasts as they do."""
        arguments = (ctypes.py_object * self.arity).from_address(word_at(record + ARGUMENTS))
        lender.append(estate := _Estate(held=[self.library, *arguments]))
        heir = (ctypes.c_int64 * CALL_WORDS)()
        _move_blocks(record, ctypes.addressof(heir))
        weakref.finalize(estate, self.end_call, heir).atexit = False
        raise self.callbacks[number].kept_a_loan()


def _operands(site: Site, row: int, lent: int) -> list[Any]:
    given, place, operands = ctypes.string_at(row, site.words * WORD), 0, list[Any]()
    for position, (dtype, shape) in enumerate(site.takes):
        if shape is not None:
            operands.append(object_at(word_at(lent + position * WORD)))
        elif dtype == np.bool_:  # LLVM leaves the other bits of a stored i1 undefined
            operands.append(np.bool_(given[place] & 1))
        else:
            operands.append(np.ndarray((), dtype, given, place)[()])
        place += WORD * (1 + (shape or ()).count(None))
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
