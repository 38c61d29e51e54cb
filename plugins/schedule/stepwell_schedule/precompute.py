"""Take out of an ordered loop the costly values that need no earlier trip, a block at a time.

    for i: s = s * exp(t[i])  =>  for each block: e = exp(t[block]); for i in it: s = s * e[i]

The first part is a kernel, and so gets lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepwell import Axiom, Op, Region, Replacement, Rewriter, Rule, Value, rule
from stepwell.structure import CARRIES, if_
from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import INDEX, from_int
from stepwell_affine.loops import for_, for_range, reduce
from stepwell_arith import axioms as arith
from stepwell_arith.expand_math import ROUTINES
from stepwell_arith.types import is_scalar
from stepwell_buffer.axioms import allocate, for_each, memory_of, read
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.trips import is_transparent

_BLOCK = 64
_FEWEST_TRIPS = 32
_MOST_VALUES = 24


def _is_costly(axiom: Axiom) -> bool:
    return axiom is arith.sqrt or axiom in ROUTINES


def _ops_of_a_trip(region: Region) -> Iterator[Op]:
    for op in region.ops:
        yield op
        for arm in op.regions if op.axiom is if_ else ():
            yield from _ops_of_a_trip(arm)


def _independent_ops(loop: Kernel) -> list[Op]:
    """Those that could run for any trip at any time, whichever branch they are in."""
    (region,), found = loop.op.regions, []
    known = {region.params[0]}
    for op in _ops_of_a_trip(region):
        if op.regions or not all(v in known or loop.is_outer(v) for v in op.operands):
            continue
        if op.axiom is read:
            access = Access.of(op)
            is_free = memory_of(access.buffer) not in loop.written and access.is_in_bounds
        else:
            may_be_wasted = op.axiom in ROUTINES and op not in region.ops
            is_free = op.axiom.total and op.axiom is not from_int and not may_be_wasted
        if is_free:
            found.append(op)
            known.update(op.results)
    return found


def _costly_values(loop: Kernel, ops: Sequence[Op]) -> list[Value]:
    """The last of the independent values that follow from a costly op."""
    costly: dict[Value, None] = {}
    for op in ops:
        varies = loop.varies(*op.operands)
        if (varies and _is_costly(op.axiom)) or not costly.keys().isdisjoint(op.operands):
            costly |= dict.fromkeys(op.results)
    used = {value for op in loop.op.walk() if op not in ops for value in op.mentions}
    return [value for value in costly if value in used]


@rule(for_)
def precompute_costly_values(new: Rewriter, op: Op) -> Replacement:
    (region,) = op.regions
    if op.operands[0].type is not INDEX or op.attrs or not any(map(_is_costly, region.axioms)):
        return None
    if any(each in CARRIES or each is reduce for each in region.axioms):
        return None
    if costs.trips(op) < _FEWEST_TRIPS or not is_leaf(op) or not is_transparent(loop := Kernel(op)):
        return None
    early = _independent_ops(loop)
    values = _costly_values(loop, early)
    if not 0 < len(values) <= _MOST_VALUES or not all(is_scalar(v.type) for v in values):
        return None
    start, stop, *initial = new.all(op.operands)
    kept = {value: allocate(value.type, [_BLOCK]) for value in values}

    def block(first: Value, *carried: Value) -> Sequence[Value]:
        def fill(at: Value) -> None:
            inner = new.nested(op)
            inner.bind(region.params[:1], [first + at])
            for each in early:
                inner.visit(each)
            for value, row in kept.items():
                row[at] = inner[value]

        def trip(at: Value, *now: Value) -> Sequence[Value]:
            def fetch(_: Rewriter, each: Op) -> Replacement:
                return kept[each.result][at] if each.result in kept else None

            axioms = tuple({value.op.axiom for value in values if value.op})
            return new.nested(op, [Rule(axioms, fetch)]).inline(region, first + at, *now)

        count = minimum(_BLOCK, stop - first)
        for_each([count], fill, threads=())
        return for_range(0, count, trip, carried)

    return for_range(start, stop, block, initial, step=_BLOCK)
