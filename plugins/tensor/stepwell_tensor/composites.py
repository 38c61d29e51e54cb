"""Ops that `tensor.decompose` rewrites into the primitives.

Their semantics are NumPy's and share no logic with that phase, so that they can judge it. Extents
that disagree are a type error if they are constant, and fail at run time otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import BOOL, Effect, Function, Op, Region, Shape, Type, axiom, require
from stepwell.structure import Runnable, require_region, unwrap
from stepwell.verify import VERIFIES
from stepwell_affine.axioms import INDEX, require_indices
from stepwell_affine.loops import coordinate_bounds
from stepwell_affine.ranges import BOUNDS, GREATEST
from stepwell_arith.types import is_scalar, kind_of
from stepwell_buffer.shaped import (
    EXTENTS,
    ShapedType,
    inside,
    require_coordinates,
    require_shaped,
    verify_extents,
)
from stepwell_tensor.axioms import Array, TensorType, frozen, is_tensor
from stepwell_tensor.failures import MISMATCH, NO_BROADCAST, NOTHING_TO_REPEAT, OUT_OF_BOUNDS

PAD_MODES = ("constant", "edge", "reflect", "wrap")


def _tensor(type: Type) -> ShapedType:
    return require_shaped(type, TensorType)


def _require_axis(tensor: ShapedType, axis: int) -> None:
    require(0 <= axis < len(tensor.shape), f"{tensor} has no axis {axis}")


def _require_scalar_region(
    region: Region, takes: Sequence[Type], yields: Sequence[Type] | None
) -> tuple[Any, ...]:
    require(not region.effects, "its regions may have no effects")
    return require_region([region], takes, yields)


def _agreed(*shapes: Shape) -> Shape:
    """The one shape that all of these must be at run time."""
    require(len(set(map(len, shapes))) == 1, "the ranks differ")
    known = [set(extents) - {None} for extents in zip(*shapes, strict=True)]
    require(all(len(each) <= 1 for each in known), "the shapes differ")
    return tuple(next(iter(each), None) for each in known)


def _fail_unless_equal(*shapes: Sequence[int]) -> None:
    for shape in shapes[1:]:
        for ours, theirs in zip(shapes[0], shape, strict=True):
            MISMATCH.raise_unless(ours == theirs, ours, theirs)


def _fails_on_run_time_extents(op: Op) -> int:
    is_known = all(None not in value.type.shape for value in op.operands if is_tensor(value))
    return Effect.NONE if is_known else Effect.FAIL


@axiom("tensor.splat")
def splat(value: Type, *extents: Type, type: Type) -> Type:
    """One scalar everywhere."""
    require(require_coordinates(_tensor(type), extents) is value, f"{type} cannot hold {value}")
    return type


splat.semantics(lambda value, *extents, type: frozen(np.full(extents, value)))


def _effects_of_broadcast(op: Op) -> int:
    return Effect.FAIL if None in op.result.type.shape else _fails_on_run_time_extents(op)


@axiom("tensor.broadcast", effects=_effects_of_broadcast)
def broadcast(tensor: Type, *extents: Type, type: Type) -> Type:
    """Add leading axes, and repeat those whose extent is 1, at compile time or at run time."""
    source, target = _tensor(tensor), _tensor(type)
    require(require_coordinates(target, extents) is source.element, "the element types differ")
    pairs = zip(reversed(source.shape), reversed(target.shape), strict=False)
    fits = all(have in (None, 1, want) or want is None for have, want in pairs)
    require(fits and len(source.shape) <= len(target.shape), f"it cannot stretch to {target}")
    return target


@broadcast.semantics
def _(tensor: Array, *extents: int, type: Type) -> Array:
    for have, want in zip(tensor.shape, extents[len(extents) - tensor.ndim :], strict=True):
        NO_BROADCAST.raise_unless(have in (1, want), have, want)
    return frozen(np.broadcast_to(tensor, extents).copy())


EXTENTS.implement(splat, broadcast)(lambda op: op.operands[1:])
VERIFIES.implement(splat, broadcast)(verify_extents)


def _effects_of_pad(op: Op) -> int:
    return Effect.NONE if op.attrs["mode"] == "constant" else _fails_on_run_time_extents(op)


@axiom("tensor.pad", effects=_effects_of_pad)
def pad(tensor: Type, *value: Type, widths: tuple[tuple[int, int], ...], mode: str) -> Type:
    """Extend each axis by [before, after] elements, as `numpy.pad` does.

    The mode is "constant", which takes the value as an operand, "edge", "reflect" or "wrap".
    """
    source = _tensor(tensor)
    require(mode in PAD_MODES, f"`mode` must be one of {', '.join(PAD_MODES)}")
    wanted = (source.element,) * (mode == "constant")
    require(value == wanted, f"a value of {source.element} goes with the constant mode alone")
    require(len(widths) == len(source.shape), "it needs one pair of widths for each axis")
    require(all(min(pair) >= 0 for pair in widths), "a width cannot be negative")
    added = list(zip(source.shape, map(sum, widths), strict=True))
    require(value or not any(n == 0 and more for n, more in added), NOTHING_TO_REPEAT.message)
    return TensorType(source.element, tuple(None if n is None else n + more for n, more in added))


@pad.semantics
def _(tensor: Array, *value: Any, widths: Any, mode: Any) -> Array:
    if not tensor.ndim:
        return frozen(tensor.copy())
    if value:
        return frozen(np.pad(tensor, widths, constant_values=value[0]))
    for extent, pair in zip(tensor.shape, widths, strict=True):
        NOTHING_TO_REPEAT.raise_unless(extent or not any(pair))
    return frozen(np.pad(tensor, widths, mode))


def _off_axis(shape: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


@axiom("tensor.concat", effects=_fails_on_run_time_extents)
def concat(first: Type, *rest: Type, axis: int) -> Type:
    """Join tensors along one axis."""
    parts = [_tensor(part) for part in (first, *rest)]
    require(len({part.element for part in parts}) == 1, "the element types differ")
    for part in parts:
        _require_axis(part, axis)
    shared = _agreed(*(_off_axis(part.shape, axis) for part in parts))
    lengths: list[Any] = [part.shape[axis] for part in parts]
    total = None if None in lengths else sum(lengths)
    return TensorType(parts[0].element, (*shared[:axis], total, *shared[axis:]))


@concat.semantics
def _(*parts: Array, axis: int) -> Array:
    _fail_unless_equal(*(_off_axis(part.shape, axis) for part in parts))
    return frozen(np.concatenate(parts, axis))


def _selected_shape(tensor: ShapedType, indices: Sequence[Type], axis: int) -> Shape:
    require(indices, "it needs an index tensor")
    _require_axis(tensor, axis)
    _require_axis(tensor, axis + len(indices) - 1)
    require(all(kind_of(_tensor(at).element) in "iu" for at in indices), "indices are integers")
    picked = _agreed(*(_tensor(at).shape for at in indices))
    return (*tensor.shape[:axis], *picked, *tensor.shape[axis + len(indices) :])


def _selection(tensor: Array, indices: Sequence[Array], axis: int) -> tuple[Any, ...]:
    """What NumPy indexes with. The index that a failure names is the farthest one out."""
    _fail_unless_equal(*(at.shape for at in indices))
    for along, at in enumerate(indices, axis):
        extent = tensor.shape[along]
        if at.size:
            least, greatest = int(at.min()), min(int(at.max()), GREATEST)
            OUT_OF_BOUNDS.raise_unless(least >= -extent, least, along, extent)
            OUT_OF_BOUNDS.raise_unless(greatest < extent, greatest, along, extent)
    return (*[slice(None)] * axis, *(at.astype(np.intp) for at in indices))


@axiom("tensor.gather", effects=Effect.FAIL)
def gather(tensor: Type, *indices: Type, axis: int) -> Type:
    """`tensor[:, i, j]`, with index tensors of one shape for the axes from `axis` on.

    A negative index counts from the end, and one that is out of bounds is an `IndexError`.
    """
    return TensorType(_tensor(tensor).element, _selected_shape(_tensor(tensor), indices, axis))


@gather.semantics
def _(tensor: Array, *indices: Array, axis: int) -> Array:
    return frozen(np.array(tensor[_selection(tensor, indices, axis)], order="C"))


@axiom("tensor.scatter", effects=Effect.FAIL)
def scatter(
    tensor: Type, values: Type, *indices: Type, axis: int, regions: Sequence[Region] = ()
) -> Type:
    """The tensor with the values at the places that `gather` would read.

    Of duplicate indices the last wins, unless a region combines the element so far with each value
    in turn. Every index is checked before anything is written.
    """
    element = _tensor(tensor).element
    require(_tensor(values).element is element, "the element types differ")
    _agreed(_selected_shape(_tensor(tensor), indices, axis), _tensor(values).shape)
    require(len(regions) <= 1, "it takes at most one region")
    for region in regions:
        _require_scalar_region(region, [element] * 2, [element])
    return tensor


@scatter.semantics
def _(
    tensor: Array, values: Array, *indices: Array, axis: int, regions: Sequence[Runnable] = ()
) -> Array:
    places = np.arange(tensor.size).reshape(tensor.shape)[_selection(tensor, indices, axis)]
    _fail_unless_equal(places.shape, values.shape)
    cells = tensor.flatten()
    for place, value in zip(places.flat, values.flat, strict=True):
        cells[place] = regions[0](cells[place], value)[0] if regions else value
    return frozen(cells.reshape(tensor.shape))


def _checked(tensor: Array, at: tuple[int, ...]) -> tuple[int, ...]:
    for axis, (coordinate, extent) in enumerate(zip(at, tensor.shape, strict=True)):
        OUT_OF_BOUNDS.raise_unless(-extent <= coordinate < extent, coordinate, axis, extent)
    return at


@axiom("tensor.checked_get", effects=Effect.FAIL)
def checked_get(tensor: Type, *coordinates: Type) -> Any:
    """`get` as Python indexes: from the end if negative, and an `IndexError` out of bounds."""
    return require_coordinates(_tensor(tensor), coordinates)


checked_get.semantics(lambda tensor, *at: tensor[_checked(tensor, at)])


@axiom("tensor.checked_set", effects=Effect.FAIL)
def checked_set(tensor: Type, value: Type, *coordinates: Type) -> Type:
    """`set`, with coordinates as for `checked_get`."""
    element = require_coordinates(_tensor(tensor), coordinates)
    require(value is element, f"{tensor} cannot hold {value}")
    return tensor


@checked_set.semantics
def _(tensor: Array, value: Any, *at: int) -> Array:
    result = tensor.copy()
    result[_checked(tensor, at)] = value
    return frozen(result)


@axiom("tensor.scan", by_structure=True)
def scan(tensor: Type, *, axis: int, regions: Sequence[Region]) -> Type:
    """A running reduction, in order: the region combines the result so far with each element."""
    element = _tensor(tensor).element
    _require_axis(_tensor(tensor), axis)
    require(len(regions) == 1, "it needs one region")
    _require_scalar_region(regions[0], [element] * 2, [element])
    return tensor


@scan.semantics
def _(tensor: Array, *, axis: int, regions: Sequence[Runnable]) -> Array:
    scalar = tensor.dtype.type
    combine = np.frompyfunc(lambda x, y: regions[0](scalar(x), scalar(y))[0], 2, 1)
    return frozen(combine.accumulate(tensor.astype(object), axis).astype(tensor.dtype, order="C"))


EXTENTS.implement(scatter, checked_set, scan)(lambda op: op.operands[0])


@axiom("tensor.compress", effects=_fails_on_run_time_extents)
def compress(tensor: Type, mask: Type) -> Type:
    """`tensor[mask]`: the mask covers leading axes, which become one of a run-time extent."""
    source, rank = _tensor(tensor), len(_tensor(mask).shape)
    require(_tensor(mask).element is BOOL, "the mask must hold bools")
    _agreed(source.shape[:rank], _tensor(mask).shape)
    return TensorType(source.element, (None, *source.shape[rank:]))


@compress.semantics
def _(tensor: Array, mask: Array) -> Array:
    _fail_unless_equal(tensor.shape[: mask.ndim], mask.shape)
    return frozen(np.ascontiguousarray(tensor[mask]))


@axiom("tensor.grow")
def grow(vector: Type, used: Type, needed: Type) -> Type:
    """A vector of any extent that is at least `needed`, and at least the operand's.

    Its first `used` elements are the operand's, and the others hold any value.
    """
    require(_tensor(vector).shape == (None,), "it takes a vector of a run-time extent")
    require_indices(used, needed)
    return vector


@grow.semantics
def _(vector: Array, used: int, needed: int) -> Array:
    return frozen(np.pad(vector, (0, max(needed - len(vector), 0))))


class Parts:
    """The operands and regions of a `map_reduce`, as types, as values or as reference values."""

    def __init__(
        self,
        operands: Sequence[Any],
        regions: Sequence[Any],
        *,
        shape: Shape,
        reduced: int,
        merge: bool = False,
        epilogue: bool = False,
        orders: Sequence[Sequence[int]] = (),
    ) -> None:
        rank, count = len(shape) + reduced, len(regions) - 1 - merge - epilogue
        require(count >= 0, "it needs a region for each input, a combiner and those it names")
        require(reduced >= 0 and rank + count < len(operands), "no initial value is left")
        self.parallel, self.reduced = operands[: len(shape)], operands[len(shape) : rank]
        self.inputs = list(zip(operands[rank : rank + count], regions, strict=False))
        self.initial = operands[rank + count :]
        self.combine = regions[count]
        self.merge = regions[count + 1] if merge else None
        self.epilogue = regions[-1] if epilogue else None
        self._orders = orders

    def order(self, result: int) -> Sequence[int]:
        return self._orders[result] if self._orders else range(len(self.parallel))


@axiom("tensor.map_reduce", by_structure=True)
def map_reduce(
    *operands: Type,
    regions: Sequence[Region],
    shape: Shape,
    reduced: int,
    merge: bool = False,
    epilogue: bool = False,
    orders: tuple[tuple[int, ...], ...] = (),
) -> Any:
    """At each point of a parallel grid, fold elements of the inputs over a reduction grid.

    Operands: the parallel extents (`shape` says which are constant), `reduced` more extents, the
    inputs, and the initial values of the accumulators. Regions, in order:

    - for each input, its index map, from both grids' coordinates to its own. It is not checked.
    - the combiner, from the accumulators and one element of each input to the next accumulators.
    - with `merge`, a region as `affine.reduce` has it. Without, the fold is in row-major order.
    - with `epilogue`, one from the accumulators to the elements of the results.

    `orders` maps the outputs: for each result, the parallel dim that each of its axes is.
    """
    parts = Parts(
        operands, regions, shape=shape, reduced=reduced, merge=merge, epilogue=epilogue,
        orders=orders,
    )  # fmt: skip
    grid, initial = [*parts.parallel, *parts.reduced], parts.initial
    require_indices(*grid)
    require(all(map(is_scalar, initial)), "the accumulators must be scalars")
    for tensor, index_map in parts.inputs:
        _require_scalar_region(index_map, grid, [INDEX] * len(_tensor(tensor).shape))
    read = [tensor.element for tensor, _ in parts.inputs]
    elements = _require_scalar_region(parts.combine, [*initial, *read], initial)
    if parts.merge:
        _require_scalar_region(parts.merge, [*initial, *initial], initial)
    if parts.epilogue:
        elements = _require_scalar_region(parts.epilogue, initial, None)
    require(elements, "the epilogue must yield something")
    require(len(orders) in (0, len(elements)), "`orders` needs one entry for each result")
    permutes = all(sorted(order) == list(range(len(shape))) for order in orders)
    require(permutes, "each order must list each parallel dim once")
    return [
        TensorType(element, tuple(shape[axis] for axis in parts.order(at)))
        for at, element in enumerate(elements)
    ]


@map_reduce.semantics
def _(*operands: Any, regions: Sequence[Runnable], **attrs: Any) -> Any:
    parts = Parts(operands, regions, **attrs)

    def finish(accumulators: Sequence[Any]) -> Sequence[Any]:
        return parts.epilogue(*accumulators) if parts.epilogue else accumulators

    arrays = [np.full(parts.parallel, element) for element in finish(parts.initial)]
    for outer in np.ndindex(*parts.parallel):
        accumulators = parts.initial
        for inner in np.ndindex(*parts.reduced):
            read = [x[inside(x, index_map(*outer, *inner))] for x, index_map in parts.inputs]
            accumulators = parts.combine(*accumulators, *read)
        for array, element in zip(arrays, finish(accumulators), strict=True):
            array[outer] = element
    return unwrap([frozen(x.transpose(parts.order(at)).copy()) for at, x in enumerate(arrays)])


@VERIFIES.implement(map_reduce)
def _(op: Op, function: Function) -> None:
    for dim, (declared, extent) in enumerate(zip(op.attrs["shape"], op.operands, strict=False)):
        require(declared in (None, extent.constant), f"dim {dim} needs the constant {declared}")


BOUNDS.implement(map_reduce)(
    lambda op, value: coordinate_bounds(
        op.operands[: len(op.attrs["shape"]) + op.attrs["reduced"]], value
    )
)
