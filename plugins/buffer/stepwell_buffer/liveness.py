"""Where values are last used, and how branches and loops pass them along."""

from collections.abc import Callable, Container, Iterator, Sequence

from stepwell import Axiom, Function, Op, Region, Value
from stepwell.structure import CARRIES, if_


def last_uses(region: Region, owner: Callable[[Value], Value] = lambda v: v) -> dict[Value, int]:
    """For the `owner` of each value: the position of its last user. Yields come after all ops."""
    last = {owner(value): at for at, op in enumerate(region.ops) for value in op.uses}
    return last | {owner(value): len(region.ops) for value in region.yields}


def used_whole(function: Function, by_element: Container[Axiom]) -> dict[Value, None]:
    """In order, the values that are returned, yielded, or given to an op of another axiom."""
    others = (op for op in function.body.walk() if op.axiom not in by_element)
    return dict.fromkeys([*(v for op in others for v in op.mentions), *function.body.yields])


def carried(op: Op, values: Sequence[Value]) -> Sequence[Value]:
    """Those of a loop's operands, parameters or yields that are carried."""
    count = CARRIES.get(op.axiom)
    assert count
    return values[len(values) - count(op) :]


def handovers(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each pair of values where a branch or a loop may make the second one be the first."""
    if op.axiom is if_:
        for region in op.regions:
            yield from zip(region.yields, op.results, strict=True)
    elif op.axiom in CARRIES:
        params = carried(op, op.regions[0].params)
        for sources in (op.operands, op.regions[0].yields):
            yield from zip(carried(op, sources), params, strict=True)
        yield from zip(params, op.results, strict=True)
