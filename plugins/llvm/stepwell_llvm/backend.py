"""The `llvm` backend: native code for the processor at hand."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from stepwell import Axiom, Backend, CompileError, Module
from stepwell.backend import Entry, Linker
from stepwell.convention import Convention
from stepwell.errors import DisabledPluginError
from stepwell.structure import extern
from stepwell_affine.loops import spawn
from stepwell_llvm import runtime
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.entry import ENTRY, EntryBuilder
from stepwell_llvm.machine import host, link

if TYPE_CHECKING:
    from stepwell.registry import Registry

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


class LlvmBackend(Backend):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        if not hasattr(registry.hook, "stepwell_llvm_emitters"):
            raise DisabledPluginError("the llvm backend needs the llvm plugin, which is disabled")
        self.machine = host()
        self.target = self.machine.target
        self.rules = [rule for rules in registry.hook.stepwell_llvm_emitters() for rule in rules]
        self.axioms = {axiom for rule in self.rules for axiom in rule.axioms}

    def accepts(self, axiom: Axiom) -> bool:
        return axiom in self.axioms

    def code(self, module: Module) -> str:
        return Emitter(module, self.rules, self.machine.triple).text()

    def load(self, module: Module, convention: Convention) -> Linker:
        if module.main.attrs.get("c"):
            raise CompileError(f"@{module.main.name} is a C function, which Python cannot enter")
        emitter = Emitter(module, self.rules, self.machine.triple)
        imports = runtime.symbols(threaded=spawn in module.axioms)
        _require_externs(module, {*imports, *emitter.symbols.values()})
        code = self.machine.object_code(emitter.text())
        symbol = emitter.symbols[module.main.name]
        entry = EntryBuilder(module, symbol, convention, emitter.failures)
        library = link([code, runtime.object_code(entry.functions())], [ENTRY], imports)
        definition = _MethodDef(b"compiled", library[ENTRY], _FASTCALL_WITH_KEYWORDS, None)

        def with_fallback(fallback: Entry) -> Any:
            own = (fallback, definition, library, entry)  # all but the first are only kept alive
            return _new_builtin(ctypes.addressof(definition), own, None)

        return with_fallback
