"""Recognize the reductions that find the least and the greatest of some indices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from stepwell import Effect, Op, Region, Value
from stepwell_affine.loops import reduce
from stepwell_arith import axioms as arith

CLAMPS = (arith.minimum, arith.maximum)


def bounded_term(op: Op) -> tuple[Value, Value | None] | None:
    """What a reduction takes the least and the greatest of, and the mask that it does so under."""
    if op.axiom is not reduce or op.decisions or len(op.results) != 2:
        return None
    step, merge = op.regions
    if [each.axiom for each in merge.ops] != list(CLAMPS) or op.effects & Effect.OBSERVABLE:
        return None
    found = set()
    for axiom, before, after in zip(CLAMPS, step.params[-2:], step.yields, strict=True):
        mask, choice = None, after.made_by(arith.select)
        if choice and choice.operands[2] is before:
            mask, after = choice.operands[:2]
        made = after.made_by(axiom)
        if made is None or made.operands[0] is not before:
            return None
        found.add((made.operands[1], mask))
    users = [each for each in step.walk() if not {*each.operands}.isdisjoint(step.params[-2:])]
    (term, mask), *others = found
    return None if others or len(users) != (2 if mask is None else 4) else (term, mask)


class Formulas:
    """Names values by how they follow from a point of a grid, so that two loops can be compared.

    Values of one name are equal at equal points, as long as nothing is written.
    """

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}

    def of(self, region: Region, coordinates: Sequence[Value]) -> dict[Value, Hashable]:
        """The names for one loop's body. Any other value is its own name."""
        names: dict[Value, Hashable] = {value: ("axis", n) for n, value in enumerate(coordinates)}
        for op in region.ops:
            if len(op.results) == 1 and not op.regions:
                operands = [names.get(value, value) for value in op.operands]
                formula = op.axiom, op.result.type, repr(dict(op.attrs)), *operands
                names[op.result] = self.numbers.setdefault(formula, len(self.numbers))
        return names
