"""Compile a module for this processor, link it, and make it a Python function."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from stepwell import CompileError, Module, Rule
from stepwell.backend import Entry, Linker
from stepwell.convention import Convention
from stepwell.structure import extern
from stepwell_affine.loops import spawn
from stepwell_llvm import runtime
from stepwell_llvm.callbacks import Server
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.entry import ENTRY, EntryBuilder
from stepwell_llvm.machine import host, link
from stepwell_llvm.words import c_function

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def _require_externs(module: Module, defined: set[str]) -> None:
    """The linker's own complaint does not say which symbol is missing."""
    for op in module.walk() if extern in module.axioms else ():
        if op.axiom is extern and (name := op.attrs["symbol"]) not in defined:
            try:
                ctypes.pythonapi[name]
            except (AttributeError, TypeError, ValueError):
                raise CompileError(f"the process has no C function {name!r}", op.location) from None


def load(module: Module, rules: Sequence[Rule], convention: Convention) -> Linker:
    if module.main.attrs.get("c"):
        raise CompileError(f"@{module.main.name} is a C function, which Python cannot enter")
    emitter = Emitter(module, rules, host().triple)
    imports = runtime.symbols(threaded=spawn in module.axioms)
    _require_externs(module, {*imports, *emitter.symbols.values()})
    code = host().object_code(emitter.text())
    symbol = emitter.symbols[module.main.name]
    entry = EntryBuilder(module, symbol, convention, emitter.failures)
    glue, server = entry.functions(), None
    if emitter.callbacks:
        server = Server(module, emitter.callbacks, convention, imports)
        glue.append(c_function(server.call_python))
    library = link([code, runtime.object_code(glue)], [ENTRY], imports)
    if server:
        server.library = library
    definition = _MethodDef(b"compiled", library[ENTRY], _FASTCALL_WITH_KEYWORDS, None)

    def with_fallback(fallback: Entry) -> Any:
        own = (fallback, definition, library, entry, server)  # all but the first are kept alive
        return _new_builtin(ctypes.addressof(definition), own, None)

    return with_fallback
