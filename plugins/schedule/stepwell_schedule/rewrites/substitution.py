"""Keep the elements that the last few trips wrote out of a sum's vectors.

In a triangular solve or a recursive filter, each dot product reads the result of the one before.
A vector load would wait for that store to reach the cache, and the merging of lanes for the load.
With the newest steps done last and one by one, the products of several trips overlap.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Op, Replacement, Rewriter, Rule, Value, rule
from stepwell.structure import branch
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import INDEX
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, for_range, reduce, reduce_over
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_buffer.axioms import write
from stepwell_buffer.kernels import is_long
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.rewrites.blocked_solves import in_blocks, is_triangular

_NEWEST = 3  # steps that are never in vectors
_LANES = 8


def _newest_end(loop: Op, op: Op) -> int | None:
    """0 or -1, if the op is a sum whose first or last step reads what the trip before wrote."""
    if op.axiom is not reduce or op.attrs != {"rank": 1} or not is_long(op):
        return None
    if any(each.axiom is not arith.add for each in op.regions[1].ops):
        return None  # any other step may count on its order, as to keep the first of a tie
    (region,), k, kernel = loop.regions, step_of(op).params[0], Kernel(op)
    if not kernel.is_leaf or k in kernel.unmaskable or any(x.regions for x in step_of(op).ops):
        return None
    counter = region.params[0]
    earlier = {counter: form(counter) - loop.attrs.get("step", 1)}
    written = [Access.of(each).place(earlier) for each in region.ops if each.axiom is write]
    for end, at in ((-1, form(op.operands[0]) - 1), (0, Form.of(0))):
        moving = (a for a in kernel.accesses if any(k in form(x).atoms for x in a.coordinates))
        if any(access.place({k: at}) in written for access in moving):
            return end
    return None


def _newest_last(new: Rewriter, op: Op, end: int) -> Sequence[Value]:
    count, *initial = new.all(op.operands)
    bulk = maximum(count - _NEWEST, 0) // _LANES * _LANES

    def step(k: Value, *so_far: Value) -> Sequence[Value]:
        return new.inline(step_of(op), k, *so_far)

    def in_vectors() -> Sequence[Value]:
        first = 0 if end else count - bulk
        merge = lambda *both: new.inline(op.regions[1], *both)  # noqa: E731
        return reduce_over([bulk], initial, lambda k, *v: step(first + k, *v), merge, lanes=_LANES)

    older = branch(bulk > 0, in_vectors, lambda: initial)
    return for_range(bulk, count, lambda k, *v: step(k if end else count - 1 - k, *v), older)


@rule(for_)
def take_newest_steps_last(new: Rewriter, op: Op) -> Replacement:
    (region,) = op.regions
    if not {reduce, write} <= region.axioms or op.operands[0].type is not INDEX:
        return None
    ends = {each: end for each in region.ops if (end := _newest_end(op, each)) is not None}
    if not ends:
        return None
    if solve := next((each for each in ends if ends[each] and is_triangular(op, each)), None):
        return in_blocks(new, op, solve)

    def split(inner: Rewriter, each: Op) -> Replacement:
        return _newest_last(inner, each, ends[each]) if each in ends else None

    return new.nested(op, [Rule((reduce,), split)]).clone(op)
