"""Emitters for addresses that the linker fills in."""

from typing import Any

from stepwell import Op, rule
from stepwell_llvm import axioms as machine
from stepwell_llvm.emitter import Emitter, quoted
from stepwell_llvm.words import CACHE_LINE


@rule(machine.symbol)
def emit_symbol(out: Emitter, op: Op) -> Any:
    """What is defined is weak, so that the objects of one program share it."""
    name, size = quoted(op.attrs["name"]), op.attrs.get("size")
    defined = f"weak global [{size} x i8] zeroinitializer, align {CACHE_LINE}"
    out.globals.setdefault(name, f"{name} = {defined if size else 'external global i8'}")
    return f"ptrtoint (ptr {name} to i64)"


@rule(machine.text)
def emit_text(out: Emitter, op: Op) -> Any:
    name = out.constant_bytes("@sw.text", op.attrs["value"].encode(errors="replace") + b"\0", 1)
    return f"ptrtoint (ptr {name} to i64)"
