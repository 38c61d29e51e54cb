"""Recognize loops whose trips depend on each other only through a running sum, or the like."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell import Axiom, Effect, Op, Region, Value
from stepwell.structure import CARRIES, if_
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_
from stepwell_affine.ranges import form, interval
from stepwell_arith import axioms as arith
from stepwell_arith.types import is_scalar, kind_of
from stepwell_gpu.axioms import WARP
from stepwell_gpu.nests import Nest, derived_from, points_of
from stepwell_schedule.accesses import Access

OPERATIONS = {
    arith.add: "add",
    arith.accumulate: "add",
    arith.minimum: "min",
    arith.maximum: "max",
    arith.and_: "and",
    arith.or_: "or",
    arith.xor: "xor",
}
"""Those that may be applied in any order, with their names as atomics."""


def identity(combine: Axiom, type: Any) -> Value:
    kind = kind_of(type)
    ends = (-float("inf"), float("inf")) if kind == "f" else getattr(type, "limits", (0, 1))
    by_name = {"min": ends[1], "max": ends[0], "and": -1}
    return arith.constant(by_name.get(OPERATIONS[combine], -0.0), type)


class Scan(NamedTuple):
    """A nest of `levels` that carry one value, which each trip combines with a term of its own.

    A trip touches only elements of its own, or appends one where the value counts them.
    """

    levels: list[Op]
    combine: Axiom
    trials: list[Op]
    """The writes that the next trip overwrites, unless this one has counted."""

    @staticmethod
    def of(loop: Op) -> Scan | None:
        if loop.axiom is not for_ or len(loop.results) != 1 or loop.effects & Effect.FAIL:
            return None
        nest, type = Nest(loop), loop.result.type
        if loop not in nest.levels or not nest.written or not (type is INDEX or is_scalar(type)):
            return None
        levels = [loop]
        while inner := _only_inner_loop(levels[-1], nest):
            levels.append(inner)
        body = levels[-1].regions[0]
        carried, found = body.params[1], set[Axiom]()
        dependent = derived_from([carried], body.ops)
        if any(op.effects & Effect.WRITE for op in body.walk() if op.axiom in CARRIES):
            return None
        if not _is_chain(body.yields[0], carried, dependent, found) or len(found) != 1:
            return None
        (combine,) = found
        stored = [a.op.operands[1] for each in nest.written for a in each if a.writes]
        if kind_of(type) == "f" and combine is arith.add and stored != [body.yields[0]]:
            return None  # only a plain running sum may round differently
        trials = [each[0].op for each in nest.written if _appends_on_trial(each, body)]
        is_parallel = all(
            all(nest.keeps_apart(level, each) for level in levels)
            or (nest.has_one_name(each) and (each[0].op in trials or _appends(each, body)))
            for each in nest.written
        )
        # A term is found without the trip's writes, so it cannot read them back.
        reads_first = all(not any(a.writes for a in each[:-1]) for each in nest.written)
        is_long = points_of(levels) > WARP
        return Scan(levels, combine, trials) if is_parallel and reads_first and is_long else None


def _only_inner_loop(outer: Op, nest: Nest) -> Op | None:
    """The level that takes the carried value, and alone does anything with it."""
    region = outer.regions[0]
    inner = region.yields[0].made_by(for_)
    if inner is None or inner not in nest.levels or inner.operands[2:] != region.params[1:]:
        return None
    users = [op for op in region.ops if {region.params[1], inner.result} & {*op.uses}]
    return inner if users == [inner] and region.params[1] not in inner.regions[0].captures else None


def _is_chain(value: Value, carried: Value, dependent: set[Value], found: set[Axiom]) -> bool:
    """Whether the value is the carried one combined with terms. `found` gets the operations."""
    op = value.op
    if value is carried or op is None or value.is_param:
        return value is carried
    if op.axiom in (if_, arith.select):
        sides = [r.yields[value.index] for r in op.regions] or list(op.operands[1:])
        is_free = op.operands[0] not in dependent
        return is_free and all(_is_chain(side, carried, dependent, found) for side in sides)
    if value.type is INDEX:
        found.add(arith.add)
        return (form(value) - form(carried)).atoms.isdisjoint(dependent)
    if op.axiom not in OPERATIONS:
        return False
    found.add(arith.add if op.axiom is arith.accumulate else op.axiom)
    chains = [operand for operand in op.operands if operand in dependent]
    return len(chains) == 1 and _is_chain(chains[0], carried, dependent, found)


def _is_at_count(accesses: Sequence[Access], count: Value) -> bool:
    return count.type is INDEX and not accesses[1:] and count in accesses[0].coordinates


def _appends(accesses: Sequence[Access], body: Region) -> bool:
    """if ...: out[count] = ...; count + 1, else count"""
    count, made = body.params[1], body.yields[0].made_by(if_)
    if made is None or not _is_at_count(accesses, count):
        return False
    then, otherwise = (region.yields[body.yields[0].index] for region in made.regions)
    is_guarded = accesses[0].op in made.regions[0].walk()
    return is_guarded and otherwise is count and form(then) == form(count) + 1


def _appends_on_trial(accesses: Sequence[Access], body: Region) -> bool:
    """out[count] = ...; count + (0 or 1)"""
    count = body.params[1]
    if not (_is_at_count(accesses, count) and accesses[0].op in body.ops):
        return False
    least, greatest = interval(form(body.yields[0]) - form(count))
    is_plain = all(at is count or at.constant is not None for at in accesses[0].coordinates)
    return is_plain and least >= 0 and greatest <= 1
