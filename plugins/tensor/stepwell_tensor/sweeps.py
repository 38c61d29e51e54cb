"""Ops in which each step needs the one before: loops that carry their result and write in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import Op, Value, inline
from stepwell.structure import branch
from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import INDEX, from_int, index, within
from stepwell_affine.loops import for_range, reduce_over
from stepwell_affine.ranges import MAX_EXTENT
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import I64
from stepwell_buffer.shaped import extents_of
from stepwell_tensor.arranging import agreed
from stepwell_tensor.axioms import generate, get
from stepwell_tensor.builders import empty, fold, update
from stepwell_tensor.reading import tensors_used


def scan(source: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    extents = extents_of(source)

    def along_axis(outer: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
        def step(k: Value, so_far: Value) -> Value:
            def change(*inner: Value) -> tuple[Value, Sequence[Value]]:
                at = [*outer, k, *inner]
                return combine(so_far[[*outer, k - 1, *inner]], so_far[at]), at

            return update(so_far, extents[axis + 1 :], change)

        return for_range(1, extents[axis], step, carried)

    def along_row(outer: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
        """The running value stays in a register."""

        def step(k: Value, so_far: Value, last: Value) -> list[Value]:
            value = combine(last, element(so_far, [*outer, k]))
            return [update(so_far, [], lambda: (value, [*outer, k])), value]

        def from_first(_: Value, row: Value) -> Value:
            first = element(row, at := [*outer, index(0)])
            row = update(row, [], lambda: (first, at)) if copying else row
            return for_range(1, extents[axis], step, [row, first])[0]

        return for_range(0, minimum(extents[axis], 1), from_first, carried)

    def element(row: Value, at: Sequence[Value]) -> Value:
        return inline(copying.regions[0], *at)[0] if copying else row[at]

    if extents[axis + 1 :]:
        return fold(extents[:axis], [source], along_axis)[0]
    copying = _copy_of_an_argument(source)
    start = empty(source.type.element, extents) if copying else source
    return fold(extents[:axis], [start], along_row)[0]


def _copy_of_an_argument(tensor: Value) -> Op | None:
    """Its kernel, if that does so little that a loop may as well read the argument itself."""
    made = tensor.made_by(generate)
    if made is None or len(made.results) > 1 or any(each.op for each in tensors_used(made)):
        return None
    work = [op for op in made.regions[0].ops if not op.results or op.result.type is not INDEX]
    return made if [op.axiom for op in work] in ([get], [get, arith.cast]) else None


def compress(source: Value, mask: Value) -> Value:
    extents, rank = extents_of(source), len(mask.type.shape)
    grid, rest = agreed(extents[:rank], extents_of(mask)), extents[rank:]
    (total,) = reduce_over(
        grid,
        [arith.constant(0, I64)],
        lambda *args: args[-1] + convert(mask[args[:-1]], I64),
        arith.add,
    )
    count = within(from_int(total), index(0), index(MAX_EXTENT))

    def step(point: Sequence[Value], carried: Sequence[Value]) -> Sequence[Value]:
        kept, position = carried

        def append() -> list[Value]:
            longer = update(kept, rest, lambda *at: (source[[*point, *at]], [position, *at]))
            return [longer, position + 1]

        return branch(mask[point], append, lambda: carried)

    return fold(grid, [empty(source.type.element, [count, *rest]), index(0)], step)[0]
