"""Take several trips of a time loop in one pass over grids that outgrow the cache.

The rows are cut into bands, and each stage follows one band behind the stage before it. Each thread
has a chunk of the bands. It first does all that needs no other chunk, which for each later stage is
a band less at both ends, and then fills the gap between its chunk and the next.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import Function, Op, Rewriter, Target, Value, active
from stepwell.structure import branch
from stepwell_affine.algebra import choose, maximum, minimum, product
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.loops import for_, for_range
from stepwell_affine.ranges import form
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import alloc, for_each, is_buffer, map_
from stepwell_buffer.strides import duplicate
from stepwell_schedule import costs
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.decide_map import ROWS_OF_A_STENCIL
from stepwell_schedule.rewrites.sparing import OutsideTasks
from stepwell_schedule.rewrites.stages import Stage, Trip, trip_of
from stepwell_schedule.rewrites.trips import as_handed_on

_FEWEST_TRIPS = 4
_FEWEST_SWEEPS, _MOST_SWEEPS = 4, 16  # in a pass
_BAND = 2048  # elements
_LARGE = 6 << 20  # bytes for each thread; the last cache feeds smaller grids fast enough
_MOST_UNEVEN = 16  # rows by which sweeps differ, and which the last band takes


class _Plan(NamedTuple):
    trip: Trip
    band: int
    trips: int
    """Of one pass."""
    chains: dict[Op, list[int]]
    """For each grid that a trip makes: the numbers of the carried values that it then becomes."""


def _chains(loop: Kernel) -> dict[Op, list[int]] | None:
    """None unless every carried buffer is on one, or only changes places with others."""
    (region,) = loop.op.regions
    params, yields = region.params[1:], region.yields
    chains: dict[Op, list[int]] = {op: [] for op in region.ops if op.axiom is alloc}
    for op, chain in chains.items():
        value = op.result
        while yields.count(value) == 1:
            chain.append(yields.index(value))
            value = params[chain[-1]]
        is_steady = loop.is_outer(*op.operands) and not (chain and None in op.result.type.shape)
        if not is_steady or value in yields or any(params[at] in loop.written for at in chain):
            return None
    chained = {at for chain in chains.values() for at in chain}
    rest = [at for at, value in enumerate(params) if is_buffer(value) and at not in chained]
    return chains if {params[at] for at in rest} == {yields[at] for at in rest} else None


def _sweeps(trip: Trip) -> list[Op]:
    return [stage.ops[0] for stage in trip.stages if stage.sweeps]


def _bytes_of_a_point(trip: Trip) -> int:
    return sum(size_of(grid.type.element) for grid in trip.grids)


def _plan(op: Op, target: Target) -> _Plan | None:
    if op.attrs or op.operands[0].type is not INDEX or costs.trips(op) < _FEWEST_TRIPS:
        return None
    least = _LARGE * target.threads
    buffers = {v for each in op.walk() for v in each.operands if is_buffer(v)}
    if sum(map(_most_bytes, buffers)) < least:
        return None
    loop = Kernel(op)
    if (trip := trip_of(loop)) is None or (chains := _chains(loop)) is None:
        return None
    sweeps = _sweeps(trip)
    if not sweeps or not all(loop.is_outer(*sweep.operands) for sweep in sweeps):
        return None
    heights = [costs.typical(form(sweep.operands[0])) for sweep in sweeps]
    row = max(math.prod(map(costs.guess, sweep.operands[1:])) for sweep in sweeps)
    group = ROWS_OF_A_STENCIL if len(sweeps[0].operands) == 2 else 1
    band = -(-max(trip.reach, _BAND // row) // group) * group
    fitting = target.l2_cache // (band * row * _bytes_of_a_point(trip))
    stages = min(max(fitting, _FEWEST_SWEEPS), _MOST_SWEEPS)
    trips = max(stages // len(trip.stages), -(-_FEWEST_SWEEPS // len(sweeps)))
    if all(sweep.operands[0].constant is not None for sweep in sweeps):
        room = min(heights) // band // target.threads // 2 + 1
        trips = min(trips, room // len(trip.stages))
    repays = trips * len(sweeps) > 1 and max(heights) - min(heights) <= _MOST_UNEVEN
    return _Plan(trip, band, trips, chains) if repays else None


def _most_bytes(buffer: Value) -> float:
    extents = (math.inf if extent is None else extent for extent in buffer.type.shape)
    return math.prod(extents) * size_of(buffer.type.element)


class _Passes:
    """Builds a loop's passes. Its carried values are followed by one for each `alloc` in a trip."""

    def __init__(self, loop: Op, plan: _Plan, target: Target) -> None:
        self.loop, self.plan, self.threads = loop, plan, target.threads
        sweeps = _sweeps(plan.trip)
        self.bands = functools.reduce(minimum, (op.operands[0] for op in sweeps)) // plan.band
        size = index(product(max(sweeps, key=lambda op: len(op.operands)).operands))
        is_large = size * _bytes_of_a_point(plan.trip) >= _LARGE * self.threads
        gap = 2 * max(plan.trips * len(plan.trip.stages) - 1, 1)
        self.repays = is_large & (self.bands >= self.threads * gap)

    def emit(self) -> Sequence[Value]:
        start, stop, *initial = self.loop.operands
        chained = {at for chain in self.plan.chains.values() for at in chain}
        own = [duplicate(v) if at in chained else v for at, v in enumerate(initial)]
        spares = [alloc(*op.operands, **op.attrs) for op in self.plan.chains]
        results = [*for_range(start, stop, self._pass, [*own, *spares], self.plan.trips)]
        for at in sorted(chained):
            results[at] = as_handed_on(self.loop, at, results[at])
        return results[: len(initial)]

    def _pass(self, first: Value, *carried: Value) -> Sequence[Value]:
        last = minimum(first + self.plan.trips, self.loop.operands[1])
        count = len(self.plan.trip.stages)

        def run(half: Value, chunk: Value) -> None:
            begin, end = (self.bands * n // self.threads for n in (chunk, chunk + 1))
            is_gap = half.eq(1)
            origin = choose(is_gap, end, begin)
            waves = choose(is_gap, 2 * ((last - first) * count - 1), end - begin)

            def wave(number: Value) -> None:
                def do(new: Rewriter, t: Value, at: int) -> None:
                    lag = (t - first) * count + at
                    band = origin + number - lag
                    band = choose(band < self.bands, band, band - self.bands)
                    is_due = (2 * lag > number) ^ ~is_gap
                    self._stage(new, self.plan.trip.stages[at], band, is_due)

                for_range(first, last, functools.partial(self._trip, do), carried)

            for_range(0, waves, wave)

        threads = (0,) if self.threads > 1 else ()
        for_range(
            0,
            2,
            lambda half: for_each([self.threads], functools.partial(run, half), threads=threads),
        )
        return for_range(first, last, functools.partial(self._trip, lambda *_: None), carried)

    def _trip(
        self, do: Callable[[Rewriter, Value, int], None], t: Value, *carried: Value
    ) -> Sequence[Value]:
        (region,), new, chains = self.loop.regions, Rewriter(), self.plan.chains
        new.bind([*region.params, *(op.result for op in chains)], [t, *carried])
        staged = {op for stage in self.plan.trip.stages for op in stage.ops}
        for op in region.ops:
            if op not in staged and op not in chains:
                new.visit(op)
        for at in range(len(self.plan.trip.stages)):
            do(new, t, at)
        spares = [carried[chain[-1]] if chain else new[op.result] for op, chain in chains.items()]
        return [*new.all(region.yields), *spares]

    def _stage(self, new: Rewriter, stage: Stage, band: Value, is_due: Value) -> None:
        size, (op, *_) = self.plan.band, stage.ops

        def at_its_row() -> None:
            for each in stage.ops:
                new.visit(each)

        def sweep() -> None:
            extent, *inner = op.operands
            rest = maximum(extent - self.bands * size, 0)
            rows = choose(band < self.bands - 1, 0, rest) + size
            top = minimum(maximum(band, 0) * size, extent - rows)  # so that ranges are known
            for_each([rows, *inner], lambda i, *at: new.inline(op.regions[0], top + i, *at))

        active().location = op.location
        if stage.sweeps:
            branch(is_due, sweep)
        else:
            own = minimum(maximum(index(stage.row), 0) // size, self.bands - 1)
            branch(is_due & band.eq(own), at_its_row)


class Wavefronts(OutsideTasks):
    def __init__(self, target: Target) -> None:
        super().__init__(())
        self.target, self.loops = target, set[Op]()

    def _may_take(self, op: Op) -> bool:
        return op.axiom is for_ and map_ in op.regions[0].axioms and bool(_plan(op, self.target))

    def apply(self, function: Function) -> Function:
        if function.attrs.get("distinct") and for_ in function.body.axioms:
            self.loops = set(filter(self._may_take, function.body.walk()))
        return self.function(function, reuse=False) if self.loops else function

    def visit(self, op: Op) -> None:
        if op not in self.loops:
            super().visit(op)
            return
        active().location = op.location
        loop = self.draft(op)
        if (plan := _plan(loop, self.target)) is None:
            self.bind(op.results, active().place(loop))
            return
        passes = _Passes(loop, plan, self.target)
        self.bind(op.results, branch(passes.repays, passes.emit, lambda: Rewriter().clone(loop)))


def trips_in_a_pass(op: Op) -> int | None:
    """For the outermost loop that `Wavefronts` builds."""
    halves = next((x for x in op.regions[0].ops if x.regions), None) if op.axiom is for_ else None
    if halves is None or [bound.constant for bound in halves.operands] != [0, 2]:
        return None
    chunks = [x for x in halves.regions[0].ops if x.axiom is map_ and "threads" in x.attrs]
    return op.attrs.get("step", 1) if chunks and map_ in chunks[0].regions[0].axioms else None
