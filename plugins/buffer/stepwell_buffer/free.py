"""Release each buffer after its last use, and put small ones on the stack.

A buffer has one owner, which frees it or hands it on. Where a branch or a loop may hand on either
its own buffer or a borrowed one, a bool travels beside it. Functions borrow their parameters and
return buffers that they own. When a check fails, the runtime releases what the call still holds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from stepwell import BOOL, Body, Context, Function, Op, Phase, Region, Rewriter, Value, active
from stepwell.structure import CARRIES, boolean, branch, call, if_
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import BufferType, alloc, duplicate, free, memory_of
from stepwell_buffer.liveness import carried, handovers, last_uses

Owned = dict[Value, Value]
"""The old buffers that a region must dispose of, each with whether it owns the memory."""


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, BufferType)


def _stack_buffers(function: Function, largest: int, total: int) -> set[Op]:
    ops = list(function.body.walk())
    leaving = [*function.body.yields, *(source for op in ops for source, _ in handovers(op))]
    escaping = set(map(memory_of, leaving))
    chosen = set()
    for op in ops:
        if op.axiom is alloc and None not in op.result.type.shape and op.result not in escaping:
            size = math.prod(op.result.type.shape) * size_of(op.result.type.element)
            if size <= min(largest, total):
                chosen.add(op)
                total -= size
    return chosen


class _Freer(Rewriter):
    def __init__(self, function: Function, context: Context) -> None:
        super().__init__(context.rules)
        self.top = function.body
        options = context.options
        self.on_stack = _stack_buffers(function, options["max-stack-buffer"], options["max-stack"])

    def is_untouched(self, op: Op) -> bool:
        makes = any(not region.axioms.isdisjoint((alloc, call)) for region in op.regions)
        return not makes and super().is_untouched(op)

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        self.bind(region.params, args)
        values, flags = self._block(region, {})
        if region is not self.top:
            return values
        owns = iter(flags)
        return [self._own(value, next(owns)) if _is_buffer(value) else value for value in values]

    def _own(self, buffer: Value, is_owned: Value) -> Value:
        return branch(is_owned, lambda: buffer, lambda: duplicate(buffer))[0]

    def _block(self, region: Region, owned: Owned) -> tuple[Sequence[Value], list[Value]]:
        """Copy the region. Returns its yields, and whether it owns each buffer among them."""
        last = last_uses(region, memory_of)
        self._release(owned, [buffer for buffer in owned if buffer not in last])
        for at, op in enumerate(region.ops):
            used = dict.fromkeys(memory_of(value) for value in op.uses if _is_buffer(value))
            dying = [buffer for buffer in used if buffer in owned and last[buffer] == at]
            active().location = op.location
            flags = self._op(op, owned, dying)
            made = [result for result in op.results if _is_buffer(result)]
            owned.update(zip(made, flags, strict=False))
            self._release(owned, dying + [buffer for buffer in made if buffer not in last])
        return self.all(region.yields), self._hand_on(region.yields, owned)

    def _op(self, op: Op, owned: Owned, dying: list[Value]) -> Sequence[Value]:
        """Copy the op. Returns whether the region owns each buffer that it makes."""
        passes_buffers = any(map(_is_buffer, op.results))
        if op in self.on_stack:
            self.bind(op.results, self.clone(op, stack=True))
            return []
        if passes_buffers and op.axiom is if_:
            return self._branch(op, owned, dying)
        if passes_buffers and op.axiom in CARRIES:
            return self._loop(op, owned, dying)
        self.visit(op)
        allocates = op.axiom is call or (op.axiom is alloc and not op.attrs.get("stack"))
        return [boolean(True)] * len(op.results) if allocates else []

    def _branch(self, op: Op, owned: Owned, dying: list[Value]) -> Sequence[Value]:
        given = {buffer: owned.pop(buffer) for buffer in dying}
        self._lend(op, owned)

        def side(region: Region) -> list[Value]:
            values, flags = self._block(region, dict(given))
            return [*values, *flags]

        then, otherwise = op.regions
        results = branch(self[op.operands[0]], lambda: side(then), lambda: side(otherwise))
        self.bind(op.results, results[: len(op.results)])
        return results[len(op.results) :]

    def _loop(self, op: Op, owned: Owned, dying: list[Value]) -> Sequence[Value]:
        (region,) = op.regions
        seen_inside = set(map(memory_of, region.captures))
        initial = [memory_of(value) for value in carried(op, op.operands) if _is_buffer(value)]
        movable = [b for b in dying if b not in seen_inside and initial.count(b) == 1]
        flags = self._hand_on(initial, {buffer: owned.pop(buffer) for buffer in movable})
        self._lend(op, owned)

        def trip(*args: Value) -> list[Value]:
            count = len(region.params)
            self.bind(region.params, args[:count])
            buffers = filter(_is_buffer, region.params)
            values, next_flags = self._block(region, dict(zip(buffers, args[count:], strict=True)))
            return [*values, *next_flags]

        body = Body([*self.converted(region.params), *[BOOL] * len(flags)], trip)
        results = op.axiom.emit(*self.all(op.operands), *flags, regions=[body], **op.attrs)
        self.bind(op.results, results[: len(op.results)])
        return results[len(op.results) :]

    def _lend(self, op: Op, owned: Owned) -> None:
        """A buffer that stays in use under a second name lasts to the end of the call."""
        for inner in op.walk():
            for source, _ in handovers(inner):
                owned.pop(memory_of(source), None)

    def _hand_on(self, values: Sequence[Value], owned: Owned) -> list[Value]:
        buffers = [memory_of(value) for value in values if _is_buffer(value)]
        flags = [owned.get(buffer) if buffers.count(buffer) == 1 else None for buffer in buffers]
        return [boolean(False) if flag is None else flag for flag in flags]

    def _release(self, owned: Owned, buffers: Sequence[Value]) -> None:
        for buffer in buffers:
            if buffer in owned:
                branch(owned.pop(buffer), partial(free.emit, self[buffer]))


def _run(function: Function, context: Context) -> Function:
    if free in function.body.axioms:
        return function  # it manages its own memory
    return _Freer(function, context).function(function)


FREE = Phase(
    "buffer.free",
    "Release each temporary after its last use, and put small ones on the stack.",
    _run,
    after=["tensor.lower_to_mem", "schedule.expand"],
    always=True,  # a function that only returns its parameter holds no buffer op
    options={"max-stack-buffer": 16 << 10, "max-stack": 128 << 10},
)
