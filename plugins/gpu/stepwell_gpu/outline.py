"""Turn each launch into a function, and the rest of the host's device memory ops into `gpu` ones.

A kernel that has checks gets a record in global memory: a count of failures, the number of the
first check that failed, and its details. The host reads that after the launch, and fails in turn.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from stepwell import (
    BOOL,
    Context,
    Function,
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
from stepwell.structure import MAX_CHECK_DETAILS, branch, check, const
from stepwell_arith.axioms import complex_, constant
from stepwell_arith.complexes import parts
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, U8, is_complex, lanes_of
from stepwell_arith.vectors import extract, pack
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.axioms import GLOBAL
from stepwell_gpu.remainders import divide_by_long_division
from stepwell_mem import axioms as mem

_RECORD = 2 + MAX_CHECK_DETAILS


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
        checks = [each for each in region.walk() if each.axiom is check]
        passed = {v: _taken_apart(new[v]) for v in region.captures if not _is_literal(v)}
        args = [piece for pieces, _ in passed.values() for piece in pieces]
        report = _Report(checks, stream)

        def body(*params: Value) -> None:
            rest, inner = iter(params), Rewriter([divide_by_long_division])
            for value in region.captures:
                if value in passed:
                    pieces, join = passed[value]
                    inner.values[value] = join(*(next(rest) for _ in pieces))
                elif value.op:
                    inner.visit(value.op)
            if checks:
                inner.rules[check] = [report.recording(params[-1])]
            inner.inline(region, threads.group(), threads.item())

        args += report.records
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
    def __init__(self, checks: Sequence[Op], stream: Sequence[Value]) -> None:
        self.checks, self.stream = checks, stream
        self.records: list[Value] = []
        if checks:
            zeros = mem.constant(values=(0,) * _RECORD, type=mem.PointerType(I64))
            self.records.append(gpu.alloc_copy(zeros, _word(_RECORD), *stream))

    def recording(self, record: Value) -> Rule:
        def record_failure(new: Rewriter, op: Op) -> Replacement:
            holds, *details = new.all(op.operands)

            def describe() -> None:
                for at, word in enumerate([_word(self.checks.index(op)), *details], 1):
                    mem.store.emit(mem.lea(record, _word(at)), word)

            def count() -> None:
                branch(threads.atomic(record, _word(1), operation="add").eq(0), describe)

            branch(~holds, count)
            return check.emit(holds, error=op.attrs["error"])

        return Rule((check,), record_failure)

    def read(self) -> None:
        for record in self.records:
            copy = mem.lea(mem.slot(type=mem.PointerType(I64, (_RECORD,))), _word(0))
            gpu.synchronize.emit(*self.stream)
            gpu.copy_to_host.emit(copy, record, _word(_RECORD))
            gpu.free.emit(record)
            failures, number, *details = (
                mem.load(mem.lea(copy, _word(at)), type=I64) for at in range(_RECORD)
            )
            for at, op in enumerate(self.checks):
                holds = failures.eq(0) | number.ne(at)
                check.emit(holds, *details[: len(op.operands) - 1], **op.attrs)


@rule(mem.alloc, mem.free, mem.memcpy)
def manage_global_memory(new: Rewriter, op: Op) -> Replacement:
    pointer = op.result if op.axiom is mem.alloc else op.operands[0]
    ours = {mem.alloc: gpu.alloc, mem.free: gpu.free, mem.memcpy: gpu.copy_to_device}[op.axiom]
    return ours.emit(*new.all(op.operands), **op.attrs) if pointer.type.space == GLOBAL else None


def run(function: Function, context: Context) -> list[Function]:
    outliner = _Outliner(function)
    rules = [*context.rules, Rule((gpu.launch,), outliner.outline), manage_global_memory]
    return [Rewriter(rules).function(function), *outliner.kernels]
