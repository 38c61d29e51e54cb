"""The `chains` pattern: several accumulators for a sum down so few columns that one vector holds
them all. With one, each step would wait for the last."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Value
from stepwell_affine.algebra import maximum
from stepwell_affine.loops import for_range, reduce_over
from stepwell_affine.ranges import at_most
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of
from stepwell_buffer.axioms import for_each
from stepwell_schedule import costs
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel, step_of
from stepwell_schedule.nests.reduction import Separated, why_not_separable

_CHAINS = 4
_FEWEST_STEPS = 64
_HEAVIEST_STEP = 6


def match(kernel: Kernel) -> str | None:
    if reason := why_not_separable(kernel):
        return reason
    parts = Separated(kernel)
    is_plain = len(parts.loops) == len(parts.initial) == 1
    return None if is_plain else "the reduction must have one loop and one result"


def suits(kernel: Kernel, site: Site) -> bool:
    parts = Separated(kernel)
    is_sum = {op.axiom for op in parts.op.regions[1].ops} == {arith.add}
    strides = {kernel.stride(access, parts.loops[0]) for access in accesses_in([parts.op])}
    return (
        is_sum
        and kind_of(parts.op.result.type) == "f"
        and costs.points(kernel) <= kernel.native_lanes(site.target)
        and not at_most(parts.extents[0], _FEWEST_STEPS)
        and costs.weight(step_of(parts.op).ops) <= _HEAVIEST_STEP
        and not strides <= {-1, 0, 1}  # or else its own steps go in lanes
    )


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    parts = Separated(kernel)
    length = maximum(parts.extents[0], 0)

    def merge(*both: Value) -> list[Value]:
        return [parts.merge(*both[n::_CHAINS])[0] for n in range(_CHAINS)]

    def point(*at: Value) -> None:
        def step(k: Value, so_far: Value) -> Value:
            return parts.step(at, k, so_far)[0]

        def steps(number: Value, *sums: Value) -> list[Value]:
            return [step(number * _CHAINS + n, so_far) for n, so_far in enumerate(sums)]

        total: Sequence[Value] = for_range(length - length % _CHAINS, length, step, parts.initial)
        for chain in reduce_over([length // _CHAINS], [*parts.initial] * _CHAINS, steps, merge):
            total = parts.merge(*total, chain)
        parts.finish(at, total)

    for_each(kernel.op.operands, point, expansion="map")
    return ()


CHAINS = Expansion("chains", match, emit, suits=suits, priority=8)
