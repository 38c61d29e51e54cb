"""The native code that all compiled functions share: the heap, the thread pool and interrupts."""

from __future__ import annotations

# These are needless with a warm cache.
__lazy_modules__ = ["stepwell_llvm.interrupts", "stepwell_llvm.overlap", "stepwell_llvm.pool"]

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence

import stepwell_llvm.interrupts as interrupts
from stepwell import Function, Module
from stepwell.backend import Remember
from stepwell_llvm import objects, plugin
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.heap import Heap
from stepwell_llvm.linker import Library
from stepwell_llvm.machine import host
from stepwell_llvm.overlap import overlapped
from stepwell_llvm.pool import Pool

PARALLEL = "stepwell_parallel"

_loaded: dict[str, int] = {}


def text_of(functions: Sequence[Function]) -> str:
    return Emitter(Module(tuple(functions)), plugin.stepwell_llvm_emitters(), host().triple).text()


def _base() -> list[Function]:
    return [*Heap().functions(), *objects.functions(), *interrupts.functions()]


def _pool() -> list[Function]:
    return Pool(lambda: host().target.threads, host().triple, is_interruptible=True).functions()


_PARTS = {"stepwell_allocate": _base, PARALLEL: _pool}
"""Each by a name that it defines."""


def symbols(remember: Remember, has_threads: bool) -> dict[str, int]:
    """The addresses that compiled code may name. This loads what it lacks of the runtime."""
    prepared(remember, has_threads)()
    return _loaded


def prepared(remember: Remember, has_threads: bool) -> Callable[[], None]:
    """Do the part of loading that needs no LLVM, and give the rest."""
    parts = [name for name in _PARTS if name not in _loaded and (has_threads or name != PARALLEL)]
    if not parts:
        return lambda: None
    key = ["runtime", *parts, str(host().target.threads)]
    if image := remember.find(key):
        return lambda: _load(image)
    built = [function for part in parts for function in _PARTS[part]()]
    names, text = " ".join(each.name for each in built), text_of(built)

    def assemble() -> bytes:
        with host().gluing(text) as step:
            return names.encode() + b"\n" + overlapped(remember.get_ready, step)[1]

    return lambda: _load(remember(key, assemble))


def _load(image: bytes) -> None:
    """An image has the names of its functions on one line, then their object code."""
    if not _loaded:
        objects.verify_layouts()
    known = _loaded or objects.known_addresses()
    listed, _, code = image.partition(b"\n")
    library = Library([code], listed.decode().split(), known)
    library.keep_for_good()
    _start(library.addresses)
    _loaded.update(known | library.addresses)


def _start(addresses: Mapping[str, int]) -> None:
    def function(name: str, arity: int = 0) -> Callable[..., int]:
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arity)
        return signature(addresses[f"stepwell_{name}"])

    if PARALLEL in addresses:
        os.register_at_fork(after_in_child=function("forget_workers"))
    if not _loaded:
        function("make_handler")()
        reset_alarm = function("reset_alarm", 1)
        reset_alarm(threading.main_thread().ident)
        os.register_at_fork(after_in_child=function("forget_blocks"))
        os.register_at_fork(after_in_child=lambda: reset_alarm(threading.get_ident()))
