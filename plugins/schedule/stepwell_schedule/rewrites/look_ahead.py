"""Have a loop's update of a vector compute the next trip's dot product with it, in one pass.

Gram-Schmidt, Kaczmarz's method and coordinate descent all take turns between the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Op, Replacement, Rewriter, Value, active, rule
from stepwell.structure import branch
from stepwell_affine.algebra import choose, maximum
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_, for_range, reduce, reduce_over
from stepwell_affine.ranges import at_most, form
from stepwell_arith.types import F32, F64
from stepwell_buffer.axioms import allocate, for_each, map_, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.rewrites.early_sums import may_run_early, on_trip
from stepwell_schedule.rewrites.pack_reads import last_step

_LANES_AND_STEPS = {F32: (32, 64), F64: (16, 512)}
"""More steps would need a sum in blocks to stay accurate, and soon repay threads."""

_FEWEST_STEPS = 4
_HEAVIEST = 24


def _streams(op: Op) -> bool:
    """Whether it is a few plain ops on consecutive elements."""
    kernel, (region, *_) = Kernel(op), op.regions
    is_plain = all(
        x.axiom in (read, write) or (x.axiom.total and not x.regions) for x in region.ops
    )
    strides = {(a.writes, last_step(kernel, a, region.params[0])) for a in kernel.accesses}
    is_dense = strides <= {(False, 0), (False, 1), (True, 1)}
    is_dense = is_dense and all(access.buffer.type.is_dense for access in kernel.accesses)
    is_light = costs.weight(region.ops) <= _HEAVIEST
    return is_plain and is_dense and is_light and kernel.is_leaf and not kernel.unmaskable


def _follows(loop: Kernel, dot: Op, update: Op) -> bool:
    """Whether each step of the next product needs only what the update writes at that point."""
    k, point = step_of(dot).params[0], update.regions[0].params[0]
    changing = [a for a in accesses_in([dot]) if memory_of(a.buffer) in loop.written]
    for access in changing:
        memory, place = memory_of(access.buffer), access.place({k: form(point)})
        writes = [a for a in loop.accesses if a.writes and memory_of(a.buffer) is memory]
        if not all(a.op in update.regions[0].ops and a.place() == place for a in writes):
            return False
        if not loop.is_outer(*{atom for at in place[1] for atom in at.atoms} - {point}):
            return False
    return bool(changing)


def _pair(loop: Op) -> tuple[Op, Op] | None:
    """A product, and the update that comes after it."""
    kernels = [op for op in loop.regions[0].ops if op.axiom in (reduce, map_)]
    if [op.axiom for op in kernels] != [reduce, map_] or loop.operands[0].type is not INDEX:
        return None
    dot, update = kernels
    is_sum = len(dot.operands) == 2 and dot.result.type in _LANES_AND_STEPS
    if not is_sum or dot.decisions or update.attrs or update.operands != dot.operands[:1]:
        return None
    if at_most(dot.operands[0], _FEWEST_STEPS * _LANES_AND_STEPS[dot.result.type][0]):
        return None
    kernel = Kernel(loop)
    is_steady = kernel.is_outer(*dot.operands) and may_run_early(kernel, dot)
    fits = is_steady and _streams(dot) and _streams(update) and _follows(kernel, dot, update)
    return (dot, update) if fits else None


@rule(for_)
def look_ahead(new: Rewriter, loop: Op) -> Replacement:
    """for i: s = dot(i); update(s)  =>  s = dot(first); for i: s = update(s) with dot(i + 1)"""
    if not (found := _pair(loop)):
        return None
    (dot, update), (region,) = found, loop.regions
    (start, stop, *initial), (count, zero) = new.all(loop.operands), new.all(dot.operands)
    length = maximum(count, 0)
    lanes, most_steps = _LANES_AND_STEPS[zero.type]

    def merge(*both: Value) -> Sequence[Value]:
        return new.inline(dot.regions[1], *both)

    def in_one_pass(now: Rewriter, ahead: Rewriter) -> Sequence[Value]:
        def step(k: Value, so_far: Value) -> Sequence[Value]:
            now.nested(update).inline(update.regions[0], k)
            return ahead.nested(dot).inline(step_of(dot), k, so_far)

        # A reduction may not write, so each lane is a point that has a loop.
        def lane(at: Value) -> None:
            (sums[at],) = for_range(0, steps, lambda n, *sum: step(n * lanes + at, *sum), [zero])

        active().location = update.location
        steps, sums = length // lanes, allocate(zero.type, [lanes])
        rest = for_range(steps * lanes, length, step, [zero])
        for_each([lanes], lane, vector=0, lanes=lanes, threads=())
        wide: dict[str, Any] = {"expansion": "reduce", "lanes": lanes}
        total = reduce_over([lanes], [zero], lambda at, sum: merge(sum, sums[at]), merge, **wide)
        return merge(*total, *rest)

    def trip(i: Value, product: Value, *carried: Value) -> list[Value]:
        now, following = new.nested(loop), i + loop.attrs.get("step", 1)
        now.bind([*region.params, dot.result], [i, *carried, product])
        for op in region.ops:
            if op is update:
                ahead = on_trip(new, loop, dot, choose(following < stop, following, i))
                (product,) = in_one_pass(now, ahead)
            elif op is not dot:
                now.visit(op)
        return [product, *now.all(region.yields)]

    def rotated() -> Sequence[Value]:
        active().location = dot.location
        first = on_trip(new, loop, dot, start).clone(dot, expansion="reduce")
        return for_range(start, stop, trip, [*first, *initial], **loop.attrs)[1:]

    # A short sum of run-time length is also spared its masks and its tests for threads.
    repays = length <= most_steps * lanes
    return branch(
        repays,
        lambda: branch(start < stop, rotated, lambda: initial),
        lambda: new.nested(loop).clone(loop),
    )
