"""Ordered loops that can run as kernels after all: independent trips, scatters and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value, active
from stepwell.builder import Yields
from stepwell.structure import CARRIES, branch, check
from stepwell_affine.axioms import to_int
from stepwell_affine.loops import for_
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64
from stepwell_buffer.axioms import for_each, map_, write
from stepwell_buffer.shaped import extents_of
from stepwell_gpu import grids, threads
from stepwell_gpu.axioms import WARP
from stepwell_gpu.nests import Nest, coordinates_of, grid_of, number_of, one_trip, points_of
from stepwell_gpu.results import in_one_point
from stepwell_gpu.scans import OPERATIONS, Scan
from stepwell_schedule.accesses import Access


def as_kernels(loop: Op, may_fail: bool) -> Callable[[], Yields] | None:
    """What builds kernels in place of a loop whose buffers are distinct, if anything can.

    `may_fail` says that nobody sees what the loop has written if one of its checks fails.
    """
    if loop.axiom is not for_ or not loop.effects & Effect.WRITE:
        return None
    errors = {op.attrs["error"] for op in loop.walk() if op.axiom is check}
    if len(errors) > may_fail:  # it would matter which trip fails first
        return None
    if loop.results:
        return partial(in_one_point, loop) if Scan.of(loop) else None
    nest = Nest(loop)
    return _independent(nest) or (None if errors else _scatter(nest))


def _each_trip(
    nest: Nest,
    levels: Sequence[Op],
    rules: Callable[..., list[Rule]],
    in_memory_order: bool = False,
) -> None:
    """Threads that are neighbours should write neighbours, unless the order of failures matters."""
    loops = [loop for level in levels for loop in coordinates_of(level)]
    order = loops
    if in_memory_order and not nest.op.effects & Effect.FAIL:
        place = [form(at).atoms for at in nest.written[0][0].coordinates]
        order = sorted(loops, key=lambda loop: [loop in atoms for atoms in reversed(place)])

    def body(*given: Value) -> None:
        point = [given[order.index(loop)] for loop in loops]
        Rewriter([one_trip(levels, point), *rules(*point)]).visit(nest.op)

    extents = grid_of(levels).extents
    for_each([extents[loops.index(loop)] for loop in order], body)


def _independent(nest: Nest) -> Callable[[], Yields] | None:
    """for i: for k: y[i] += a[i, k]  =>  map i: for k: ..., wherever the loop over i is."""
    free = [
        level
        for level in nest.levels
        if not level.results and all(nest.keeps_apart(level, each) for each in nest.written)
    ]
    ordered = [op for op in nest.op.walk() if op not in free and _repeats(op)]
    if not free or any(op.axiom is map_ and points_of([op]) > WARP for op in ordered):
        return None
    if any(grids.long_reductions(op.walk()) for op in ordered):
        return None  # a launch for each trip gives those reductions their threads
    has_threads = points_of(free) > WARP or any(level.axiom is map_ for level in free)
    if has_threads or (ordered and all(Scan.of(op) for op in ordered)):
        return partial(_each_trip, nest, free, lambda *point: [], in_memory_order=True)
    return None


def _repeats(op: Op) -> bool:
    return op.axiom is map_ or op.axiom in CARRIES


def _scatter(nest: Nest) -> Callable[[], Yields] | None:
    """Trips whose writes may land anywhere, and do not depend on what other trips wrote."""
    levels = nest.levels
    if nest.op not in levels or points_of(levels) <= WARP or any(op.results for op in levels):
        return None
    others = [op for op in nest.op.walk() if op not in levels and op.effects & Effect.WRITE]
    if any(map(_repeats, others)):
        return None
    if not all(map(nest.has_one_name, nest.written)):
        return None
    updates = dict(filter(None, (_update(nest, accesses) for accesses in nest.written)))
    if len(updates) == len(nest.written):
        return partial(_each_trip, nest, levels, lambda *point: [_atomically(updates)])
    (accesses, *more) = nest.written
    return None if more or accesses[1:] else partial(_last_wins, nest, accesses[0])


def _update(nest: Nest, accesses: Sequence[Access]) -> tuple[Op, tuple[str, Value]] | None:
    """For `b[at] = b[at] + term` and the like: the write, the operation and the term."""
    if len(accesses) != 2 or accesses[0].writes or accesses[0][1:] != accesses[1][1:]:
        return None
    old, written = accesses[0].op.result, accesses[1].op
    combined = written.operands[1].op
    if combined is None or combined.axiom not in OPERATIONS or combined.operands.count(old) != 1:
        return None
    regions = [region for op in nest.op.walk() for region in op.regions]
    users = [op for op in nest.op.walk() if {old, combined.result} & {*op.operands}]
    if users != [combined, written] or any({old, combined.result} & {*r.yields} for r in regions):
        return None
    name, (term,) = OPERATIONS[combined.axiom], {*combined.operands} - {old}
    return (written, (name, term)) if term.type in threads.ATOMICS[name] else None


def _atomically(updates: dict[Op, tuple[str, Value]]) -> Rule:
    def update(new: Rewriter, op: Op) -> Replacement:
        (name, term), (_, target, at) = updates[op], Access.of(op)
        threads.buf_atomic(*new.all([target, term, *at]), operation=name)
        return ()

    return Rule((write,), update)


def _last_wins(nest: Nest, access: Access) -> None:
    """Each element that is hit first finds the last trip that hits it, which then writes alone."""
    winners = grids.on_device(I64, extents_of(access.buffer))

    def reset(number: Value, new: Rewriter, at: Sequence[Value]) -> None:
        threads.buf_atomic(winners, arith.constant(0, I64), *at, operation="exchange")

    def claim(number: Value, new: Rewriter, at: Sequence[Value]) -> None:
        threads.buf_atomic(winners, number, *at, operation="max")

    def deliver(number: Value, new: Rewriter, at: Sequence[Value]) -> None:
        branch(winners[at].eq(number), lambda: new.clone(access.op))

    def rules(act: Callable[..., None], *point: Value) -> list[Rule]:
        def instead(new: Rewriter, op: Op) -> Replacement:
            act(to_int(number_of(nest.levels, point)), new, new.all(access.coordinates))
            return ()

        return [Rule((write,), instead)]

    for act in (reset, claim, deliver):
        active().location = nest.op.location
        _each_trip(nest, nest.levels, partial(rules, act))
