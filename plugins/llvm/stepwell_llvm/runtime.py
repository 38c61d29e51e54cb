"""The native code that all compiled functions share. Each part is loaded when first needed."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from stepwell import Function, Module
from stepwell.backend import Remember
from stepwell_llvm import objects, plugin
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.linker import Library
from stepwell_llvm.machine import host

_Symbols = dict[str, int]
_loaded: dict[str, _Symbols] = {}


def object_code(functions: Sequence[Function]) -> bytes:
    """Glue code, which is not worth the time that optimizing it would take."""
    emitter = Emitter(Module(tuple(functions)), plugin.stepwell_llvm_emitters(), host().triple)
    return host().object_code(emitter.text(), optimize=False)


def symbols(parts: Iterable[str], remember: Remember) -> _Symbols:
    """The addresses in these parts, each of which may use those before it."""
    found: _Symbols = {}
    for part in parts:
        if part not in _loaded:
            _loaded[part] = _PARTS[part](functools.partial(_load, part, found, remember))
        found |= _loaded[part]
    return found


def _load(
    part: str,
    earlier: _Symbols,
    remember: Remember,
    functions: Callable[[], Sequence[Function]],
    imports: Mapping[str, int],
) -> _Symbols:
    def build() -> bytes:
        built = functions()
        return " ".join(each.name for each in built).encode() + b"\n" + object_code(built)

    image = remember(["runtime", part, str(host().target.threads)], build)
    listed, _, code = image.partition(b"\n")
    library = Library([code], listed.decode().split(), {**earlier, **imports})
    library.keep_for_good()
    return {**imports, **library.addresses}


def _function(address: int, arity: int = 0) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arity)(address)


def _memory(load: Callable[..., _Symbols]) -> _Symbols:
    def functions() -> list[Function]:
        from stepwell_llvm.heap import Heap

        return [*Heap().functions(), *objects.functions()]

    objects.verify_layouts()
    found = load(functions, objects.known_addresses())
    _function(found["stepwell_make_handler"])()
    os.register_at_fork(after_in_child=_function(found["stepwell_forget_blocks"]))
    return found


def _interrupts(load: Callable[..., _Symbols]) -> _Symbols:
    def functions() -> list[Function]:
        from stepwell_llvm import interrupts

        return interrupts.functions()

    found = load(functions, {})
    reset = _function(found["stepwell_reset_alarm"], 1)
    reset(threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))
    return found


def _threads(load: Callable[..., _Symbols]) -> _Symbols:
    def functions() -> list[Function]:
        from stepwell_llvm.pool import Pool

        return Pool(lambda: host().target.threads, is_interruptible=True).functions()

    found = load(functions, {})
    os.register_at_fork(after_in_child=_function(found["stepwell_forget_workers"]))
    return found


_PARTS = {"memory": _memory, "interrupts": _interrupts, "threads": _threads}
