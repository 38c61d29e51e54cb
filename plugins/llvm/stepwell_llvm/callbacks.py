"""Call Python from compiled code.

The code fills a row of words with the operands, and Python overwrites it with the results. An
exception stays set in the thread while the code returns its status, and the entry passes it on.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from stepwell import CompileError, Module, Op, Port, Value, rule
from stepwell.callbacks import CALLS_PYTHON, Callback, Callbacks, Loan
from stepwell.convention import Convention
from stepwell.structure import CALLS
from stepwell_affine.loops import spawn
from stepwell_llvm import axioms as machine
from stepwell_llvm import heap
from stepwell_llvm.emitter import Emitter, real
from stepwell_llvm.record import ARGUMENTS, CALL_WORDS, OWNER, RING, WORD
from stepwell_llvm.words import address_of, call, do, either, set_word, word_at, write
from stepwell_mem.callbacks import callback

_REQUEST = struct.Struct("4q")
_Allocate = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 4)
_EndCall = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


@rule(callback)
def emit_callback(out: Emitter, op: Op) -> Any:
    if out.is_plain(out.function):
        raise CompileError("a C function cannot call Python", op.location)
    operands, results = real(op.operands), real(op.results)
    row = out.record(max(operands, results, key=len))
    out.write_record(row, operands)
    site = f"i64 {len(out.callbacks)}"
    out.callbacks.append(op)
    out.failures.append(("RuntimeError", "a call to Python failed"))
    answer = out.call("i64", "stepwell_call_python", "ptr %call", site, f"ptr {row}")
    out.exit_unless(out.value(f"icmp ne i64 {answer}, 0"), str(len(out.failures) - 1))
    return out.read_record(row, results)


def _require_calling_thread(module: Module) -> None:
    """An exception could not leave a worker."""
    functions = {function.name: function for function in module.functions}
    pending = [op.attrs["callee"] for op in module.walk() if op.axiom is spawn]
    while pending:
        task = functions.pop(pending.pop(), None)
        for op in task.body.walk() if task else ():
            if op.axiom is callback:
                raise CompileError("a parallel loop cannot call Python", op.location)
            pending += [op.attrs["callee"]] if op.axiom in CALLS else []


class Site(NamedTuple):
    """A call to Python, as data that JSON can hold."""

    name: str
    words: int
    takes: Sequence[Port]
    gives: Sequence[Port]


def sites_of(module: Module, ops: Sequence[Op], callbacks: Callbacks) -> list[Site]:
    sites = []
    for op in ops:
        ports = CALLS_PYTHON.get(op.axiom)
        assert ports
        sites.append(
            Site(Callback.named_by(op, callbacks).name, len(real(op.operands)), *ports(op))
        )
    if sites:
        _require_calling_thread(module)
    return sites


def _ports(listed: Sequence[Any]) -> list[Port]:
    return [Port(dtype, None if shape is None else tuple(shape)) for dtype, shape in listed]


def call_python(record: Value, site: Value, row: Value) -> Value:
    """The native side. Gives zero if an exception is set."""
    request = machine.scratch(words=_REQUEST.size // WORD)
    for position, value in enumerate([record, site, row, request]):
        write(request + position * WORD, value)
    state = call("PyGILState_Ensure")
    packed = call("PyBytes_FromStringAndSize", request, _REQUEST.size)
    server = address_of("sw.server")
    answer = either(packed.ne(0), lambda: call("PyObject_CallOneArg", server, packed), lambda: 0)
    do("Py_DecRef", packed)
    do("Py_DecRef", answer)
    do("PyGILState_Release", state)
    return answer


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
        record, number, row, deepest = _REQUEST.unpack(request)
        site, lender = self.sites[number], _Lender()

        def keep(position: int, array: Any) -> bytes:
            if not (address := self.allocate(record, array.size, array.itemsize)):
                raise MemoryError("out of memory")
            np.asarray(Loan(address, array.dtype, array.shape, lender, read_only=False))[...] = (
                array
            )
            extents = zip(site.gives[position].shape or (), array.shape, strict=True)
            words = [address, *(found for known, found in extents if known is None)]
            return struct.pack(f"{len(words)}q", *words)

        try:
            given = ctypes.string_at(row, site.words * WORD)
            args = list(_operands(site.takes, given, lender, stack=range(deepest, record)))
            found = self.callbacks[number].call(args, site.gives, keep)
        except BaseException:
            self._bequeath(record, lender)
            raise
        answer = b"".join(x if type(x) is bytes else x.tobytes().ljust(WORD, b"\0") for x in found)
        ctypes.memmove(row, answer, len(answer))

    def _bequeath(self, record: int, lender: _Lender) -> None:
        """The call is over, but a traceback may hold views. Its memory lasts as long as they do."""
        arguments = (ctypes.py_object * self.arity).from_address(word_at(record + ARGUMENTS))
        lender.held = [self.library, *arguments]
        heir = (ctypes.c_int64 * CALL_WORDS)()
        _move_blocks(record, ctypes.addressof(heir))
        weakref.finalize(lender, self.end_call, heir).atexit = False


def _operands(ports: Sequence[Port], row: bytes, lender: _Lender, stack: range) -> Iterator[Any]:
    words, positions = memoryview(row).cast("q") if row else [], itertools.count()
    for dtype, shape in ports:
        at = next(positions)
        if shape is None:  # LLVM leaves the other bits of a stored i1 undefined
            is_flag = dtype == "bool"
            yield np.bool_(words[at] & 1) if is_flag else np.frombuffer(row, dtype, 1, at * WORD)[0]
            continue
        extents = [words[next(positions)] if n is None else n for n in shape]
        loan = Loan(words[at], dtype, extents, lender)
        yield Loan.of(np.array(loan)) if words[at] in stack else loan  # no lender can hold a frame


def _move_blocks(record: int, heir: int) -> None:
    """Give the ring of one record to another, whose words are zero."""
    old, new = record + RING, heir + RING
    first, last = word_at(old + heap.NEXT), word_at(old + heap.PREVIOUS)
    first, last = (new, new) if first == old else (first, last)
    for before, after in ((old, old), (new, first), (last, new)):
        set_word(before + heap.NEXT, after)
        set_word(after + heap.PREVIOUS, before)
    set_word(heir + OWNER, heir)
