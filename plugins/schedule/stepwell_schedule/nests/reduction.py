"""Take apart a kernel around its long reduction, for patterns that compute that in pieces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell import Op, Rewriter, Rule, Value, inline
from stepwell_affine.axioms import Index
from stepwell_affine.loops import reduce_over
from stepwell_buffer.axioms import read, write
from stepwell_schedule.kernel import Kernel, loops_of, step_of


def why_not_separable(kernel: Kernel) -> str | None:
    if not kernel.is_leaf or len(kernel.long_reductions) != 1:
        return "it needs a leaf kernel with one long reduction"
    if kernel.may_fail and (kernel.axes or len(kernel.errors) > 1):
        return "it holds a check"
    (reduction,) = kernel.long_reductions
    if not kernel.is_outer(*reduction.operands, *reduction.regions[1].captures):
        return "the reduction's extents, first values or merging vary from point to point"
    if reduction.decisions.keys() - ({"expansion"} if reduction is kernel.op else set()):
        return "the reduction has decisions of its own"
    before = kernel.ops[: kernel.ops.index(reduction)]
    if any(op.axiom is write for outer in before for op in outer.walk()):
        return "it writes before it reduces"
    return None


class Separated:
    """The parts of a kernel that `why_not_separable` accepts. Each takes a point of its grid."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        (self.op,) = kernel.long_reductions
        self.loops, self.extents = list(loops_of(self.op)), list(loops_of(self.op).values())
        self.initial = self.op.operands[len(self.loops) :]
        self.position = kernel.ops.index(self.op)

    def _before(self, point: Sequence[Value], *rules: Rule) -> Rewriter:
        new = Rewriter(rules, dict(zip(self.kernel.axes, point, strict=True)))
        for op in self.kernel.ops[: self.position]:
            new.visit(op)
        return new

    def merge(self, *both: Value) -> Sequence[Value]:
        return inline(self.op.regions[1], *both)

    def part(
        self,
        point: Sequence[Value],
        start: Value,
        count: Index,
        reads: Mapping[Op, Callable[[Value], Value]] | None = None,
        **decisions: Any,
    ) -> Sequence[Value]:
        """The reduction over `count` steps of its first loop.

        `reads` replaces some reads by functions of the step's number.
        """
        number: list[Value] = []
        replaced = reads or {}
        redirect = Rule((read,), lambda _, op: replaced[op](*number) if op in replaced else None)
        new = self._before(point, redirect)

        def step(k: Value, *rest: Value) -> Sequence[Value]:
            number[:] = [k]
            return new.inline(step_of(self.op), start + k, *rest)

        return reduce_over([count, *self.extents[1:]], self.initial, step, self.merge, **decisions)

    def step(self, point: Sequence[Value], *steps_and_accumulators: Value) -> Sequence[Value]:
        return self._before(point).inline(step_of(self.op), *steps_and_accumulators)

    def inner_value(self, value: Value, point: Sequence[Value], *steps: Value) -> Value:
        """A value inside the reduction that does not depend on the accumulators."""
        new = self._before(point)
        new.inline(step_of(self.op), *steps, *self.initial)
        return new.all([value])[0]

    def finish(self, point: Sequence[Value], reduced: Sequence[Value]) -> None:
        """All that the kernel does with the reduction's results."""
        new = self._before(point)
        new.bind(self.op.results, reduced)
        for op in self.kernel.ops[self.position + 1 :]:
            new.visit(op)
