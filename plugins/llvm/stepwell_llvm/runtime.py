"""The native code that all compiled functions share: the heap, the thread pool and interrupts."""

from __future__ import annotations

__lazy_modules__ = ["stepwell_llvm.interrupts", "stepwell_llvm.pool"]  # needless with a warm cache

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
from stepwell_llvm.pool import Pool

_prepared: list[bytes] = []
_loaded: dict[str, int] = {}


def text_of(functions: Sequence[Function]) -> str:
    return Emitter(Module(tuple(functions)), plugin.stepwell_llvm_emitters(), host().triple).text()


def prepare(remember: Remember) -> None:
    """Do the part of loading that needs no LLVM."""
    if not (_loaded or _prepared):
        _prepared.append(remember(["runtime's text", str(host().target.threads)], _write))


def symbols(remember: Remember) -> dict[str, int]:
    """The addresses that compiled code may name. The first call loads the runtime."""

    def assemble() -> bytes:
        prepare(remember)
        listed, _, text = _prepared.pop().partition(b"\n")
        return listed + b"\n" + host().glue_code(text.decode())

    if not _loaded:
        objects.verify_layouts()
        known = objects.known_addresses()
        image = remember(["runtime", str(host().target.threads)], assemble)
        listed, _, code = image.partition(b"\n")
        library = Library([code], listed.decode().split(), known)
        library.keep_for_good()
        _start(library.addresses)
        _loaded.update(known | library.addresses)
    return _loaded


def _write() -> bytes:
    """The names of its functions on one line, then their LLVM IR."""
    pool = Pool(lambda: host().target.threads, host().triple, is_interruptible=True)
    built = [*Heap().functions(), *objects.functions(), *interrupts.functions(), *pool.functions()]
    return "\n".join([" ".join(each.name for each in built), text_of(built)]).encode()


def _start(addresses: Mapping[str, int]) -> None:
    def function(name: str, arity: int = 0) -> Callable[..., int]:
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arity)
        return signature(addresses[f"stepwell_{name}"])

    function("make_handler")()
    reset_alarm = function("reset_alarm", 1)
    reset_alarm(threading.main_thread().ident)
    os.register_at_fork(after_in_child=function("forget_blocks"))
    os.register_at_fork(after_in_child=function("forget_workers"))
    os.register_at_fork(after_in_child=lambda: reset_alarm(threading.get_ident()))
