"""Find the kernel that is all that a loop or a kernel does, and join kernels that nest so."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Effect, Op, Replacement, Rewriter, Value, active, rule
from stepwell_buffer.axioms import for_each, map_, memory_of
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel


def only_kernel(op: Op) -> Op | None:
    """The undecided kernel that ends an op's region, if all before it could be repeated in it."""
    *prelude, last = op.regions[0].ops or (op,)
    if last is op or last.axiom is not map_ or last.attrs:
        return None
    written = {memory_of(access.buffer) for access in accesses_in([last]) if access.writes}
    made = {*op.regions[0].params, *(result for each in prelude for result in each.results)}
    is_movable = not any(each.effects & ~Effect.READ for each in prelude) and written.isdisjoint(
        memory_of(value) for each in prelude for value in each.uses
    )
    return last if is_movable and made.isdisjoint(last.operands) else None


def inline_at(new: Rewriter, op: Op, counters: Sequence[Value], point: Sequence[Value]) -> None:
    """One point of the `only_kernel` of an op."""
    *prelude, kernel = op.regions[0].ops
    new.bind(op.regions[0].params, counters)
    for each in prelude:
        new.visit(each)
    new.inline(kernel.regions[0], *point)


@rule(map_)
def join_nested_kernels(new: Rewriter, op: Op) -> Replacement:
    """A kernel that only holds another is one kernel with the axes of both."""
    if op.attrs or map_ not in op.regions[0].axioms:
        return None
    op = new.draft(op)
    if (inner := only_kernel(op)) is None or not Kernel(inner).is_leaf:
        return active().place(op)
    rank = len(op.operands)
    for_each(
        [*op.operands, *inner.operands], lambda *at: inline_at(Rewriter(), op, at[:rank], at[rank:])
    )
    return ()
