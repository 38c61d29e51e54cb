"""What the trips of a nest of ordered loops have to do with each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value
from stepwell_affine.algebra import linearize
from stepwell_affine.axioms import INDEX
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import map_, memory_of
from stepwell_buffer.kernels import dependences
from stepwell_gpu import grids
from stepwell_schedule.accesses import Access, accesses_in, common_coordinates, pace


def coordinates_of(level: Op) -> Sequence[Value]:
    return level.regions[0].params[: 1 if level.axiom is for_ else None]


def extents_of_level(level: Op) -> list[Form]:
    if level.axiom is for_:
        return [form(level.operands[1]) - form(level.operands[0])]
    return [form(extent) for extent in level.operands]


def points_of(levels: Iterable[Op]) -> int:
    """A guess."""
    count = 1
    for level in levels:
        for extent in extents_of_level(level):
            count *= grids.guess(extent)
    return count


def derived_from(sources: Iterable[Value], ops: Iterable[Op]) -> set[Value]:
    """The sources, and what the ops compute from them, at any depth."""
    found = set(sources)
    for op in ops:
        if not found.isdisjoint(op.uses):
            found.update(op.results)
            for region in op.regions:
                found |= derived_from([*found, *region.params], region.ops)
    return found


class Nest:
    """`levels` are the loops and kernels in an op that have one range, and hold all that it does.

    They come outermost first. `written` lists all accesses to each buffer that is written.
    """

    def __init__(self, op: Op) -> None:
        self.op, self.inside = op, dependences(op)
        acts = {each for each in op.walk() if each.effects & Effect.OBSERVABLE and not each.regions}
        self.levels = [
            each for each in op.walk() if self._has_one_range(each) and acts <= {*each.walk()}
        ]
        found: dict[Value, list[Access]] = defaultdict(list)
        for access in accesses_in([op]):
            found[memory_of(access.buffer)].append(access)
        self.written = [each for each in found.values() if any(a.writes for a in each)]

    def _has_one_range(self, op: Op) -> bool:
        if op.axiom is for_:
            is_plain = op.attrs.get("step", 1) == 1 and op.operands[0].type is INDEX
            return is_plain and self.inside.keys().isdisjoint(op.operands[:2])
        return op.axiom is map_ and self.inside.keys().isdisjoint(op.operands)

    def has_one_name(self, accesses: Sequence[Access]) -> bool:
        """Whether coordinates tell these accesses' elements apart."""
        (buffer, *others) = {access.buffer for access in accesses}
        return not others and buffer.type.is_dense and buffer not in self.inside

    def keeps_apart(self, level: Op, accesses: Sequence[Access]) -> bool:
        """Whether no two trips of the level meet in an element, by these accesses to one buffer."""
        agreed = common_coordinates(access.coordinates for access in accesses)
        return self.has_one_name(accesses) and all(
            grids.guess(extent) == 1 or any(pace(place, loop, self.inside) for place in agreed)
            for loop, extent in zip(coordinates_of(level), extents_of_level(level), strict=True)
        )


def one_trip(levels: Sequence[Op], point: Sequence[Value]) -> Rule:
    """A rule that runs these levels at one point of their joint grid, which counts from zero."""
    rest = iter(point)
    trips = {level: [next(rest) for _ in coordinates_of(level)] for level in levels}

    def enter(new: Rewriter, op: Op) -> Replacement:
        if op not in trips:
            return None
        if op.axiom is map_:
            return new.inline(op.regions[0], *trips[op])
        start, _, *carried = new.all(op.operands)
        return new.inline(op.regions[0], start + trips[op][0], *carried)

    return Rule((for_, map_), enter)


def grid_of(levels: Sequence[Op]) -> grids.Grid:
    return grids.Grid(extent for level in levels for extent in extents_of_level(level))


def number_of(levels: Sequence[Op], point: Sequence[Value]) -> Value:
    return linearize(point, grid_of(levels).extents)
