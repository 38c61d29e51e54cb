"""Turn each launch into a function, and the rest of the host's device memory ops into `gpu` ones.

A kernel that has checks gets a record in global memory, for the number of the check that failed
and its details. The host reads that after the launch, and fails in turn.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from stepwell import (
    BOOL,
    Context,
    Function,
    IRError,
    Op,
    Replacement,
    Rewriter,
    Rule,
    Value,
    active,
    build_function,
    rule,
    types_of,
)
from stepwell.structure import branch, check, const
from stepwell_affine.ranges import GREATEST
from stepwell_arith.axioms import complex_, constant
from stepwell_arith.complexes import parts
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, U8, is_complex, lanes_of
from stepwell_arith.vectors import extract, pack
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.axioms import GLOBAL, MOST_PARAMETERS
from stepwell_gpu.remainders import divide_by_long_division
from stepwell_mem import axioms as mem

_PIECE_BITS = 22  # beside a thread's number, of 41 bits at most
_PIECE = (1 << _PIECE_BITS) - 1
_SHIFTS = range(0, 64, _PIECE_BITS)


def _word(number: int) -> Value:
    return constant(number, I64)


def _taken_apart(value: Value) -> tuple[Sequence[Value], Callable[..., Value]]:
    """Numbers and pointers that a kernel can take, and what puts the value together from them."""
    if is_complex(value.type):
        return parts(value), complex_
    if lanes := lanes_of(value.type):
        pieces = [_taken_apart(extract(value, lane=lane)) for lane in range(lanes)]
        return [piece[0][0] for piece in pieces], lambda *given: pack(*map(pieces[0][1], given))
    if value.type is BOOL:
        return [convert(value, U8)], lambda byte: byte.ne(0)
    return [value], lambda same: same


def _is_literal(value: Value) -> bool:
    return bool(value.made_by(const) or value.made_by(mem.constant))


def base_of(pointer: Value) -> Value:
    while op := pointer.made_by(mem.lea) or pointer.made_by(mem.parts):
        pointer = op.operands[0]
    return pointer


class _Outliner:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.kernels: list[Function] = []

    def outline(self, new: Rewriter, op: Op) -> Replacement:
        (region,), (groups, *stream) = op.regions, new.all(op.operands)
        passed = {v: _taken_apart(new[v]) for v in region.captures if not _is_literal(v)}
        args = [piece for pieces, _ in passed.values() for piece in pieces]
        report = _Report(op, stream)

        def body(*params: Value) -> None:
            rest, inner = iter(params), Rewriter([divide_by_long_division])
            for value in region.captures:
                if value in passed:
                    pieces, join = passed[value]
                    inner.values[value] = join(*(next(rest) for _ in pieces))
                elif value.op:
                    inner.visit(value.op)
            if report.checks:
                inner.rules[check] = [report.recording(params[-1])]
            inner.inline(region, threads.group(), threads.item())

        args += report.records
        if len(args) > MOST_PARAMETERS:
            cause = f"gpu.launch: it uses {len(args)} outer values, and may use {MOST_PARAMETERS}"
            raise IRError(cause, op.location, "pass them in a buffer")
        kernel = build_function(self._name(), types_of(args), body, **self._attrs(op))
        self.kernels.append(kernel)
        active().location = op.location
        gpu.start.emit(groups, *args, *stream, callee=kernel.name, items=op.attrs["items"])
        report.read()
        return ()

    def _name(self) -> str:
        """Profilers show it, and PTX takes only these characters."""
        stem = re.sub(r"(?a)\W", lambda found: f"_{ord(found[0]):x}", self.function.name)
        return f"kernel{len(self.kernels)}_{stem}"

    def _attrs(self, op: Op) -> dict[str, object]:
        given, (region,) = self.function.attrs, op.regions
        bases = [base_of(v) for v in region.captures if isinstance(v.type, mem.PointerType)]
        # LLVM would move an access that nothing can alias across a barrier.
        is_distinct = len({*bases}) == len(bases) and threads.barrier not in region.axioms
        flags = {
            "distinct": is_distinct and given.get("distinct"),
            "fastmath": given.get("fastmath"),
        }
        return {"items": op.attrs["items"], **{name: True for name, on in flags.items() if on}}


class _Report:
    """Each word of the record is the least of what failing threads offer for it: the thread's
    number, followed by a piece of its report. So all pieces come from the lowest thread."""

    def __init__(self, launch: Op, stream: Sequence[Value]) -> None:
        self.checks = [op for op in launch.walk() if op.axiom is check]
        self.stream, self.items = stream, launch.attrs["items"]
        self.records: list[Value] = []
        if self.checks:
            self.size = 1 + len(_SHIFTS) * max(len(op.operands) - 1 for op in self.checks)
            blank = mem.constant(values=(GREATEST,) * self.size, type=mem.PointerType(I64))
            self.records.append(gpu.alloc_copy(blank, _word(self.size), *stream))

    def recording(self, record: Value) -> Rule:
        def record_failure(new: Rewriter, op: Op) -> Replacement:
            holds, *details = new.all(op.operands)

            def offer() -> None:
                rank = (threads.group() * self.items + threads.item()) << _PIECE_BITS
                pieces = [(detail >> shift) & _PIECE for detail in details for shift in _SHIFTS]
                for at, piece in enumerate([_word(self.checks.index(op)), *pieces]):
                    threads.atomic(mem.lea(record, _word(at)), rank | piece, operation="min")

            branch(~holds, offer)
            return check.emit(holds, error=op.attrs["error"])

        return Rule((check,), record_failure)

    def read(self) -> None:
        for record in self.records:
            copy = mem.lea(mem.slot(type=mem.PointerType(I64, (self.size,))), _word(0))
            if self.stream:
                gpu.synchronize.emit(*self.stream)
            gpu.copy_to_host.emit(copy, record, _word(self.size))
            gpu.free.emit(record)
            words = (
                mem.load(mem.lea(copy, _word(at)), type=I64) & _PIECE for at in range(self.size)
            )
            number = next(words)
            details = [
                sum((next(words) << shift for shift in _SHIFTS), _word(0))
                for _ in range(self.size // len(_SHIFTS))
            ]
            for at, op in enumerate(self.checks):
                check.emit(number.ne(at), *details[: len(op.operands) - 1], **op.attrs)


@rule(mem.alloc, mem.free, mem.memcpy)
def manage_global_memory(new: Rewriter, op: Op) -> Replacement:
    pointer = op.result if op.axiom is mem.alloc else op.operands[0]
    ours = {mem.alloc: gpu.alloc, mem.free: gpu.free, mem.memcpy: gpu.copy_to_device}[op.axiom]
    return ours.emit(*new.all(op.operands), **op.attrs) if pointer.type.space == GLOBAL else None


@rule(gpu.in_order)
def drop_marker(new: Rewriter, op: Op) -> Replacement:
    return ()


def run(function: Function, context: Context) -> list[Function]:
    outliner = _Outliner(function)
    rules = [
        *context.rules,
        Rule((gpu.launch,), outliner.outline),
        manage_global_memory,
        drop_marker,
    ]
    return [Rewriter(rules).function(function), *outliner.kernels]
