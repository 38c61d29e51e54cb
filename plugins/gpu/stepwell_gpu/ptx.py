"""Kernels as PTX, through the `llvm` plugin's emitter and LLVM's NVPTX target.

Pointers are emitted in the generic address space, and LLVM infers the specific one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm

from stepwell import CompileError, Function, Module, Op, Rule, rule
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of, lanes_of, size_of
from stepwell_gpu import threads
from stepwell_gpu.axioms import CONSTANT, WARP
from stepwell_llvm.emit_memory import emit_constant_data
from stepwell_llvm.emitter import Emitter, llvm_type, quoted
from stepwell_llvm.machine import Machine
from stepwell_mem import axioms as mem

TRIPLE = "nvptx64-nvidia-cuda"
ARCHITECTURE = "sm_75"
"""The driver compiles this PTX for any later architecture too."""

_ITEMS_WITH_ALL_REGISTERS = 256  # told of a smaller group, ptxas would spill to fit more of them
_SHUFFLES = {"xor": "bfly", "up": "up", "down": "down", "index": "idx"}


class _Machine(Machine):
    def optimized(self, text: str) -> Any:
        """The whole pipeline: unlike the CPU's, these kernels rely on it to simplify addresses."""
        with self._exclusively():
            module = self._parse(text)
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_vectorization = options.slp_vectorization = False
            builder = llvm.create_pass_builder(self._tuned, options)
            builder.getModulePassManager().run(module, builder)
            return module


@functools.cache
def machine() -> Machine:
    return _Machine(TRIPLE, ARCHITECTURE, "")


class _KernelEmitter(Emitter):
    def is_plain(self, function: Function) -> bool:
        return True

    def as_it_stands(self) -> str:
        """No schedule has unrolled these loops, so LLVM and the driver may."""
        name = self.fresh("!")
        self.globals[name] = f"{name} = distinct !{{{name}}}"
        return name

    def define(self, function: Function) -> str:
        head, _, body = super().define(function).partition(" {\n")
        if "items" in function.attrs:
            head = head.replace("define ", "define ptx_kernel ", 1)
        if function.attrs.get("items", 0) > _ITEMS_WITH_ALL_REGISTERS:
            head += f' "nvvm.maxntid"="{function.attrs["items"]}"'
        return f"{head} {{\n{body}"


@rule(threads.group, threads.item)
def emit_number(out: Emitter, op: Op) -> Any:
    register = "ctaid" if op.axiom is threads.group else "tid"
    number = out.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.x")
    if op.axiom is threads.item:
        is_inside = out.value(f"icmp ult i32 {number}, {out.function.attrs['items']}")
        out.call("void", "llvm.assume", f"i1 {is_inside}")
    return out.value(f"zext i32 {number} to i64")


@rule(threads.shared)
def emit_shared(out: Emitter, op: Op) -> Any:
    name, size = out.fresh("@sw.shared"), max(threads.bytes_of(op.result.type), 1)
    out.globals[name] = f"{name} = internal addrspace(3) global [{size} x i8] undef, align 16"
    return out.value(f"addrspacecast ptr addrspace(3) {name} to ptr")


@rule(mem.constant)
def emit_constant_memory(out: Emitter, op: Op) -> Any:
    if op.result.type.space != CONSTANT:
        return None
    name: Any = emit_constant_data.apply(out, op)
    out.globals[name] = out.globals[name].replace(" constant ", " addrspace(4) constant ", 1)
    return out.value(f"addrspacecast ptr addrspace(4) {name} to ptr")


@rule(mem.load, mem.store)
def assume_alignment(out: Emitter, op: Op) -> Any:
    """It leaves the access itself to the usual emitter."""
    value = op.result if op.axiom is mem.load else op.operands[1]
    if lanes_of(value.type):
        out.call("void", "llvm.assume", "i1 true")
        out.lines[-1] += (
            f' ["align"({out.typed(op.operands[0])}, i64 {threads.alignment_of(value.type)})]'
        )
    return None


@rule(arith.minimum, arith.maximum)
def emit_float_extreme(out: Emitter, op: Op) -> Any:
    """LLVM's intrinsic would also order the two zeros, at three times the cost."""
    x, y = op.operands
    if kind_of(x.type) != "f" or lanes_of(x.type):
        return None
    wins = out.value(
        f"fcmp {'olt' if op.axiom is arith.minimum else 'ogt'} {out.typed(x)}, {out[y]}"
    )
    is_nan = out.value(f"fcmp uno {out.typed(x)}, {out[x]}")
    return out.value(f"select i1 {out.value(f'or i1 {wins}, {is_nan}')}, {out.typed(x, y)}")


@rule(threads.barrier)
def emit_barrier(out: Emitter, op: Op) -> Any:
    out.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0")
    return ()


@rule(threads.shuffle)
def emit_shuffle(out: Emitter, op: Op) -> Any:
    """The instruction moves 32 bits. Its last operand is the lane where a search stops."""
    (value, distance), mode = op.operands, op.attrs["mode"]
    type, bits = llvm_type(value.type), getattr(value.type, "bits", 1)
    lanes, last = out.value(f"trunc {out.typed(distance)} to i32"), 0 if mode == "up" else WARP - 1
    given = out.value(f"bitcast {out.typed(value)} to i{bits}")
    given = given if bits == 64 else out.value(f"zext i{bits} {given} to i64")
    found = "0"
    for shift in range(0, bits, 32):
        part = out.value(f"trunc i64 {out.value(f'lshr i64 {given}, {shift}')} to i32")
        args = ("i32 -1", f"i32 {part}", f"i32 {lanes}", f"i32 {last}")
        moved = out.call("i32", f"llvm.nvvm.shfl.sync.{_SHUFFLES[mode]}.i32", *args)
        placed = out.value(f"shl i64 {out.value(f'zext i32 {moved} to i64')}, {shift}")
        found = out.value(f"or i64 {found}, {placed}")
    found = found if bits == 64 else out.value(f"trunc i64 {found} to i{bits}")
    return out.value(f"bitcast i{bits} {found} to {type}")


@rule(threads.atomic)
def emit_atomic(out: Emitter, op: Op) -> Any:
    kind, name = kind_of(op.result.type), op.attrs["operation"].replace("exchange", "xchg")
    prefix = "f" if kind == "f" else "u" if kind == "u" and name in ("min", "max") else ""
    order = f'syncscope("device") monotonic, align {size_of(op.result.type)}'
    return out.value(f"atomicrmw {prefix}{name} {out.typed(*op.operands)} {order}")


RULES = [
    emit_number,
    emit_shared,
    emit_constant_memory,
    assume_alignment,
    emit_float_extreme,
    emit_barrier,
    emit_shuffle,
    emit_atomic,
]


def ptx(kernels: Module, rules: Sequence[Rule]) -> str:
    """`rules` are the `llvm` backend's."""
    named = (replace(f, attrs={**f.attrs, "c": "items" in f.attrs}) for f in kernels.functions)
    text = machine().assembly(_KernelEmitter(Module(tuple(named)), [*RULES, *rules], TRIPLE).text())
    if missing := re.search(r"^\.extern \.func (?:\(.*?\) )?(\S+)", text, re.MULTILINE):
        raise CompileError(f"a kernel calls {quoted(missing[1])}, which the device does not have")
    return text
