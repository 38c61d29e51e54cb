"""Move a loop into its kernel where the arrays that it carries take turns, point by point.

    for k: p, q = q, f(p, q)  =>  for each point: for k: p, q = q, f(p, q)

The trips then pass elements along in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Effect, Function, Op, Region, Replacement, Rewriter, Rule, Value, active
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_, for_range
from stepwell_buffer.axioms import (
    alloc,
    allocate,
    copy,
    dim,
    for_each,
    is_buffer,
    map_,
    memory_of,
    read,
    write,
)
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.rewrites.neighbours import may_copy
from stepwell_schedule.rewrites.sink_loops import fits_registers
from stepwell_schedule.rewrites.sparing import OutsideKernels, regions_outside_kernels
from stepwell_schedule.rewrites.trips import as_handed_on
from stepwell_schedule.rewrites.windows import covers


def _is_pointwise(op: Op) -> bool:
    """Whether its one kernel uses only a point's own elements of what the loop carries or makes."""
    (region,) = op.regions
    if not (op.results and all(map(is_buffer, op.results)) and region.ops) or op.attrs:
        return False
    *prelude, kernel = region.ops
    if op.operands[0].type is not INDEX or kernel.axiom is not map_ or kernel.attrs:
        return False
    own = {*region.params[1:], *(each.result for each in prelude if each.axiom is alloc)}
    rest = [each for each in prelude if each.axiom is not alloc]
    if op.effects & Effect.FAIL or any(x.effects & ~Effect.READ or own & {*x.uses} for x in rest):
        return False
    loop, (body,) = Kernel(op), kernel.regions
    uses = [each for each in body.walk() if not own.isdisjoint(each.mentions)]
    in_place = [a for a in loop.accesses if memory_of(a.buffer) in loop.written - own]
    return (
        Kernel(kernel).is_leaf
        and loop.is_outer(*kernel.operands)
        and own >= {*region.yields}
        and all(a.buffer in loop.written and a.coordinates == body.params for a in in_place)
        and all(a.buffer.type.is_dense and a.buffer not in op.operands for a in in_place)
        and len({*region.yields}) == len(region.yields)
        and all(covers(kernel, grid) and may_copy(grid) and grid.type.is_dense for grid in own)
        and all(each in body.ops and each.axiom in (read, write) for each in uses)
        and all(Access.of(each).coordinates == body.params for each in uses)
        and _writes_first(uses, own - {*region.params})
        and fits_registers(loop, kernel)
    )


def _writes_first(uses: Sequence[Op], made: set[Value]) -> bool:
    first = {op.operands[0]: op.axiom for op in reversed(uses)}
    return all(first.get(grid) is write for grid in made)


def _only_renews(loop: Op) -> bool:
    """Whether it leaves its operands alone, and in the end gives only buffers that trips made."""
    (region,) = loop.regions
    sources = list(region.yields)
    for _ in region.yields:
        sources = [region.yields[grid.index - 1] for grid in sources if grid.is_param]
    return not sources and Kernel(loop).written.isdisjoint(region.params)


def _ends_in(loop: Op, grid: Value, region: Region) -> bool:
    """Whether it is a temporary that has no other name, and that nothing uses after the loop."""
    if grid.made_by(alloc) not in region.ops or grid in (*region.yields, *loop.regions[0].captures):
        return False
    *earlier, last = (op for op in region.ops if grid in op.uses)
    users = (each for op in earlier for each in op.walk() if grid in each.mentions)
    is_once = last is loop and loop.operands.count(grid) == 1
    return is_once and all(each.axiom in (read, write, copy, dim) for each in users)


def _sink(loop: Op) -> Sequence[Value]:
    (region,), (start, stop, *given) = loop.regions, loop.operands
    *prelude, kernel = region.ops
    results = [allocate(grid.type.element, kernel.operands) for grid in given]

    def point(*at: Value) -> None:
        def trip(counter: Value, *elements: Value) -> list[Value]:
            held = dict(zip(region.params[1:], elements, strict=True))

            def access(new: Rewriter, op: Op) -> Replacement:
                if op.axiom is read or op.operands[0] in region.captures:
                    return held.get(op.operands[0])
                (held[op.operands[0]],) = new.all(op.operands[1:2])
                return ()

            new = Rewriter([Rule((read, write), access)], {region.params[0]: counter})
            for op in (op for op in prelude if op.axiom is not alloc):
                new.visit(op)
            new.inline(kernel.regions[0], *at)
            return [held[grid] for grid in region.yields]

        last = for_range(start, stop, trip, [grid[at] for grid in given])
        for result, element in zip(results, last, strict=True):
            result[at] = element

    for_each(kernel.operands, point)
    return results


class RecurrenceSinker(OutsideKernels):
    def __init__(self) -> None:
        super().__init__([Rule((for_,), RecurrenceSinker._replace)])
        self.loops: dict[Op, bool] = {}

    def apply(self, function: Function) -> Function:
        for region in regions_outside_kernels(function.body):
            for op in region.ops:
                if op.axiom is for_ and _is_pointwise(op):
                    is_private = all(_ends_in(op, grid, region) for grid in op.operands[2:])
                    if is_private or _only_renews(op):
                        self.loops[op] = is_private
        return self.function(function) if self.loops else function

    def _replace(self, op: Op) -> Replacement:
        if op not in self.loops:
            return None
        loop = self.draft(op)
        if not _is_pointwise(loop):
            return active().place(loop)
        results = _sink(loop)
        return (
            results
            if self.loops[op]
            else [as_handed_on(loop, *pair) for pair in enumerate(results)]
        )
