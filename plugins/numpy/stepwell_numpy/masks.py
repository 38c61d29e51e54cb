"""What a boolean mask selects, and how to work on that without compacting it.

A selection is built as a gather at the mask's positions. A reduction or a write that takes each
selected element on its own runs over the mask's whole grid instead, with a coordinate of that grid
for each position. If all users do, nothing needs the positions, and they are never computed.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from stepwell import BOOL, Op, Region, Rewriter, Rule, Type, Value, active, types_of
from stepwell.builder import Yields, as_values
from stepwell.structure import if_
from stepwell_affine.algebra import product
from stepwell_affine.axioms import INDEX, from_int, index, to_int, within
from stepwell_affine.loops import reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, where
from stepwell_arith.types import I64
from stepwell_numpy import memory
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import is_c_ordered
from stepwell_numpy.trace import current
from stepwell_numpy.values import Array, Base
from stepwell_tensor import builders
from stepwell_tensor.axioms import generate, get, is_tensor, set_
from stepwell_tensor.reading import tensors_used

_DEEPEST = 40  # element-wise steps inside one another
_WIDE = 16
_TESTS = (get, arith.compare, arith.and_, arith.or_, arith.not_)
_DEEPEST_TEST = 3


class Mask(NamedTuple):
    """An array of bools as it was in `tensor`. `positions` has one tensor for each axis."""

    array: Array
    tensor: Value
    length: Value
    positions: Sequence[Value]

    def holds(self, point: Point) -> Value:
        return self.tensor[memory.place(self.array, point)]

    def lookups(self) -> list[Array]:
        """The positions, only to index an array that has every point of the mask."""
        return [memory.adopt(tensor, [self.length], [0]) for tensor in self.positions]


def mask_of(array: Array) -> Mask:
    """Masks with the same elements get the same length, as one value."""
    tensor = memory.version(array.base)
    key = (Mask, tensor, array.extents, array.layout)
    length, *positions = active().remember(key, lambda: _compacted(array))
    mask = current().masks[length] = Mask(array, tensor, length, positions)
    return mask


def _compacted(array: Array) -> list[Value]:
    read = memory.reader(array)
    if array.layout.is_flat or not is_c_ordered(array):  # so that it is listed in memory order
        read = memory.reader(memory.create(array.extents, read))

    def tally(*args: Value) -> Value:
        return args[-1] + convert(read(args[:-1]), I64)

    def append(point: Point, carried: Sequence[Value]) -> list[Value]:
        found, *tensors = carried
        longer = [set_(t, to_int(at), found) for t, at in zip(tensors, point, strict=True)]
        return [found + from_int(convert(read(point), I64)), *longer]

    (total,) = reduce_over(array.extents, [arith.constant(0, I64)], tally, arith.add)
    length = within(from_int(total), index(0), array.count)
    spare = builders.empty(I64, [length + 1])  # every point writes, which saves a branch
    return [length, *builders.fold(array.extents, [index(0), *[spare] * array.ndim], append)[1:]]


def _in_logical_order(point: Point, order: Sequence[int]) -> list[Value]:
    return [point[order.index(axis)] for axis in range(len(order))]


def mask_along(extent: Value) -> Mask | None:
    """A mask whose selections have this extent."""
    found: Mask | None = current().masks.get(extent)
    return found if extent.constant is None else None


def is_wide(extents: Sequence[Value]) -> bool:
    """Whether each point of a mask stands for so many elements that skipping them pays."""
    return memory.size_hint(product(extents)) >= _WIDE


def unmasked(
    mask: Mask,
    extents: Sequence[Value],
    axis: int,
    build: Callable[..., Yields],
    carried: Sequence[Type] = (),
    written: Base | None = None,
) -> Callable[..., Sequence[Value]] | None:
    """`build(*point, *carried)` as a function that takes a point of the mask first, and ignores
    the coordinate on the selected `axis`. It is harmless where the mask does not hold.

    None if that cannot be done, or only by reading memory that has changed or will be `written`.
    """
    builder = active()
    owner = Op(generate, tuple(extents), {}, builder.location)
    with builder.inside(builder.open(owner, [*[INDEX] * len(extents), *carried])) as scope:
        region = scope.close(build(*scope.params))
    survey = _Survey(mask, written)
    if not (survey.is_intact(mask.tensor) and survey.is_pointwise(region, axis)):
        return None
    return lambda point, *args: _Unmasker(mask, point, region.params[axis]).inline(region, *args)


def tested_afresh(mask: Mask, point: Point, at_hand: Container[Value], written: Base) -> Value:
    """`mask.holds(point)`, from tensors that a loop reads anyway if it only compares those.

    The mask then need not be stored for that loop.
    """
    survey = _Survey(mask, written)

    def is_plain(tensor: Value, depth: int) -> bool:
        made = tensor.made_by(generate)
        if not (made and tensor.type.element is BOOL and depth):
            return False
        ops = [op for op in made.regions[0].ops if op.result.type is not INDEX]
        return all(op.axiom in _TESTS for op in ops) and all(
            (each in at_hand and survey.is_intact(each)) or is_plain(each, depth - 1)
            for each in tensors_used(made)
        )

    def element(tensor: Value, at: Point) -> Value:
        if tensor in at_hand or not (made := tensor.made_by(generate)):
            return tensor[at]
        inner = Rule((get,), lambda new, op: element(op.operands[0], new.all(op.operands[1:])))
        return Rewriter([inner]).inline(made.regions[0], *at)[tensor.index]

    if not is_plain(mask.tensor, _DEEPEST_TEST):
        return mask.holds(point)
    return element(mask.tensor, memory.place(mask.array, point))


def _is_tracked(base: Base) -> bool:
    """Whether one more read changes nothing for the bases that may be the same memory."""
    links = (since for other, since in base.links.items() if base.origins & other.origins)
    return base not in current().stale and base.last_read >= max(links, default=base.last_read)


def _is_in_this_loop(tensor: Value) -> bool:
    home, scope = active().homes[tensor], active().scope
    while scope is not home and scope.parent and not scope.params:  # a branch has no parameters
        scope = scope.parent
    return scope is home


class _Survey:
    def __init__(self, mask: Mask, written: Base | None) -> None:
        self.mask, self.accepted = mask, set[tuple[Value, int]]()
        versions = current().versions.items()
        self.intact = {t for base, t in versions if base is not written and _is_tracked(base)}

    def is_intact(self, tensor: Value) -> bool:
        """An older version may be the caller's memory, which is overwritten in place."""
        return tensor in self.intact or bool(tensor.made_by(generate))

    def is_pointwise(self, region: Region, axis: int, depth: int = 0) -> bool:
        """Whether the coordinate on this axis serves only to read selections by the mask."""
        selected = region.params[axis]
        regions = [region, *(inner for op in region.walk() for inner in op.regions)]
        return (
            depth < _DEEPEST
            and not any(selected in each.yields for each in regions)
            and all(self._allows(op, selected, depth) for op in region.walk())
        )

    def _allows(self, op: Op, selected: Value, depth: int) -> bool:
        if op.axiom is from_int:  # any other index is checked only where the mask holds
            read = op.operands[0].made_by(get)
            return bool(read and read.operands[0] in self.mask.positions)
        if selected not in op.operands:
            is_cheap = not op.regions or op.axiom is if_
            return is_cheap and all(map(self.is_intact, filter(is_tensor, op.operands)))
        if op.axiom is not get or op.operands.count(selected) > 1:
            return False
        return self._is_selection(op.operands[0], op.operands.index(selected) - 1, depth + 1)

    def _is_selection(self, tensor: Value, axis: int, depth: int) -> bool:
        if tensor in self.mask.positions or (tensor, axis) in self.accepted:
            return True
        made = tensor.made_by(generate)
        if not made or made.operands[axis] is not self.mask.length:
            return False
        # Work from outside a loop would be repeated in each trip.
        is_plain = all(op.axiom is get or op.results[0].type is INDEX for op in made.regions[0].ops)
        is_cheap = is_plain or _is_in_this_loop(tensor)
        if is_cheap and self.is_pointwise(made.regions[0], axis, depth):
            self.accepted.add((tensor, axis))
        return (tensor, axis) in self.accepted


class _Unmasker(Rewriter):
    def __init__(self, mask: Mask, point: Point, selected: Value) -> None:
        super().__init__()
        self.mask, self.point, self.selected = mask, tuple(point), selected

    def visit(self, op: Op) -> None:
        if self.selected not in op.operands:
            super().visit(op)
            return
        tensor, at = op.operands[0], tuple(self.all(op.operands[1:]))
        if tensor in self.mask.positions:
            self.bind(op.results, [to_int(self.point[self.mask.positions.index(tensor)])])
            return
        assert tensor.op
        region, axis = tensor.op.regions[0], op.operands.index(self.selected) - 1
        inner = _Unmasker(self.mask, self.point, region.params[axis])
        elements = active().remember(
            (region, axis, self.point, at), lambda: inner.inline(region, *at)
        )
        self.bind(op.results, [elements[tensor.index]])


def map_reduce(
    extents: Sequence[Value],
    reduced: Sequence[Value],
    initial: Sequence[Value],
    step: Callable[[Point, Point, Sequence[Value]], Yields],
    merge: Callable[..., Yields] | None,
    *epilogue: Any,
) -> Sequence[Value]:
    """The tensor builder of this name, which skips what a mask leaves out, if it can."""
    outer, rank = len(extents), len(extents) + len(reduced)

    def flat_step(*args: Value) -> Yields:
        return step(args[:outer], args[outer:rank], args[rank:])

    for axis, mask in enumerate(map(mask_along, reduced)):
        if mask and not is_wide([*extents, *reduced[:axis], *reduced[axis + 1 :]]):
            whole = unmasked(mask, [*extents, *reduced], outer + axis, flat_step, types_of(initial))
            if whole:
                break
    else:
        return builders.map_reduce(extents, reduced, initial, step, merge, *epilogue)
    order = memory.memory_order([mask.array])
    stop = axis + len(order)

    def step_if_selected(point: Point, inner: Point, so_far: Sequence[Value]) -> Yields:
        at = _in_logical_order(inner[axis:stop], order)
        stepped = as_values(whole(at, *point, *inner[:axis], index(0), *inner[stop:], *so_far))
        return [where(mask.holds(at), *pair) for pair in zip(stepped, so_far, strict=True)]

    span = [*reduced[:axis], *(mask.array.extents[a] for a in order), *reduced[axis + 1 :]]
    return builders.map_reduce(extents, span, initial, step_if_selected, merge, *epilogue)
