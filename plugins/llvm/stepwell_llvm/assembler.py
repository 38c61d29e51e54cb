"""Compile a module for this processor, with an entry point for Python."""

from __future__ import annotations

__lazy_modules__ = ["stepwell_llvm.entry", "stepwell_llvm.runtime"]  # while LLVM assembles

import ctypes
from collections.abc import Callable, Collection, Sequence

from stepwell import CompileError, Module, Rule
from stepwell.backend import Remember
from stepwell.convention import Convention
from stepwell.garbage import collect_while_waiting
from stepwell.structure import extern
from stepwell_affine.loops import spawn
from stepwell_llvm import callbacks
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.entry import EntryBuilder
from stepwell_llvm.image import Image
from stepwell_llvm.machine import host
from stepwell_llvm.overlap import overlapped
from stepwell_llvm.polling import Polls
from stepwell_llvm.runtime import prepared, text_of


def _require_externs(module: Module, defined: Collection[str]) -> None:
    """The linker's own complaint does not say which symbol is missing."""
    for op in module.walk() if extern in module.axioms else ():
        name = op.attrs["symbol"] if op.axiom is extern else None
        if name is not None and name not in defined and not name.startswith("stepwell_"):
            try:
                ctypes.pythonapi[name]
            except (AttributeError, TypeError, ValueError):
                raise CompileError(f"the process has no C function {name!r}", op.location) from None


def build(
    module: Module, rules: Sequence[Rule], convention: Convention, remember: Remember | None
) -> Image:
    """With `remember`, this also loads the runtime, which it writes while LLVM is at work."""
    if module.main.attrs.get("c"):
        raise CompileError(f"@{module.main.name} is a C function, which Python cannot enter")
    polls = Polls(module)
    emitter = Emitter(module, rules, host().triple, polls)
    _require_externs(module, emitter.symbols.values())
    text = emitter.text()
    sites = callbacks.sites_of(module, emitter.callbacks, convention.callbacks)

    def write_glue() -> str:
        listens = bool(polls.failing) or spawn in module.axioms
        return text_of(EntryBuilder(emitter, convention, listens).functions())

    def write_runtime() -> Callable[[], None]:
        load = prepared(remember, spawn in module.axioms) if remember else lambda: None
        collect_while_waiting()
        return load

    with host().assembling(text) as (optimize, assemble):
        glue, _ = overlapped(write_glue, optimize)
        load_runtime, code = overlapped(write_runtime, assemble)
    load_runtime()
    return Image([code, host().glue_code(glue)], emitter.failures, sites)
