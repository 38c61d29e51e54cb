"""Which loops of kernels may take several trips at once, whatever the form of a trip."""

from __future__ import annotations

from collections.abc import Callable

from stepwell import Effect, Op, Replacement, Rewriter, active
from stepwell_affine.axioms import INDEX
from stepwell_buffer.axioms import map_


def _is_plain(loop: Op) -> bool:
    is_counted = not (loop.results or loop.attrs) and loop.operands[0].type is INDEX
    return is_counted and not loop.effects & Effect.FAIL


def jammed[T](
    new: Rewriter, op: Op, find: Callable[[Op], T | None], build: Callable[[Op, T], Replacement]
) -> Replacement:
    """`find` runs again on the draft, in which inner loops may have been rewritten."""
    if map_ not in op.regions[0].axioms or not _is_plain(op) or find(op) is None:
        return None
    loop = new.draft(op)
    found = find(loop) if _is_plain(loop) else None
    return active().place(loop) if found is None else build(loop, found)
