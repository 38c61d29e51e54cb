"""Emitters for the machine-level ops, in which the runtime is written."""

from typing import Any

from stepwell import Op, rule
from stepwell_llvm import axioms as machine
from stepwell_llvm.emit_memory import alignment
from stepwell_llvm.emitter import Emitter, llvm_type, quoted, real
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


def _at(out: Emitter, op: Op) -> str:
    return "ptr " + out.value(f"inttoptr {out.typed(op.operands[0])} to ptr")


@rule(machine.peek)
def emit_peek(out: Emitter, op: Op) -> Any:
    access = f"{llvm_type(op.result.type)}, {_at(out, op)}"
    access = f"atomic {access} seq_cst" if op.attrs.get("atomic") else access
    return out.value(f"load {access}, align {alignment(op.result.type)}")


@rule(machine.poke)
def emit_poke(out: Emitter, op: Op) -> Any:
    value = op.operands[1]
    access = f"{out.typed(value)}, {_at(out, op)}"
    access = f"atomic {access} release" if op.attrs.get("release") else access
    out.do(f"store {access}, align {alignment(value.type)}")
    return ()


@rule(machine.atomic)
def emit_atomic(out: Emitter, op: Op) -> Any:
    operands = f"{_at(out, op)}, {out.typed(op.operands[1])}"
    return out.value(f"atomicrmw {op.attrs['operation']} {operands} seq_cst")


@rule(machine.compare_and_swap)
def emit_compare_and_swap(out: Emitter, op: Op) -> Any:
    both = out.value(f"cmpxchg {_at(out, op)}, {out.typed(*op.operands[1:3])} seq_cst seq_cst")
    return out.value(f"extractvalue {{i64, i1}} {both}, 0")


@rule(machine.pause)
def emit_pause(out: Emitter, op: Op) -> Any:
    if out.triple.startswith("x86"):
        out.call("void", "llvm.x86.sse2.pause")
    elif out.triple.startswith(("aarch64", "arm64")):
        out.call("void", "llvm.aarch64.isb", "i32 15")  # `yield` takes no time on most cores
    return ()


@rule(machine.scratch)
def emit_scratch(out: Emitter, op: Op) -> Any:
    words = out.alloca(f"[{op.attrs['words']} x i64]")
    return out.value(f"ptrtoint ptr {words} to i64")


@rule(machine.invoke)
def emit_invoke(out: Emitter, op: Op) -> Any:
    address, *args = real(op.operands)
    callee = out.value(f"inttoptr {out.typed(address)} to ptr")
    returns = out.types(real(op.results)) or "void"
    if named := op.attrs.get("named"):
        callee = f"({out.types(args[:named])}, ...) {callee}"
    return out.invoke(returns, callee, out.typed(*args)) or ()
