"""Indexing by arrays, lists and masks: which elements a key selects, and reading those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell_affine.algebra import product
from stepwell_affine.axioms import from_int, index
from stepwell_numpy import indexing, masks, memory
from stepwell_numpy.failures import ensure
from stepwell_numpy.masks import Mask
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import as_array, common_extents, is_listed, reading, stretched
from stepwell_numpy.scalars import is_integer
from stepwell_numpy.shapes import permuted, with_unit_axes
from stepwell_numpy.trace import current
from stepwell_numpy.values import Array, python_type
from stepwell_tensor.failures import OUT_OF_BOUNDS
from stepwell_tensor.lookups import bounds_test, extremes_of, from_end_if_negative

INTP = np.dtype(np.intp)


def _is_lookup(part: Any) -> bool:
    is_array = isinstance(part, Array) or is_listed(part) or python_type(part) in (bool, np.bool_)
    return is_array and not is_integer(part)


def is_advanced(key: Any) -> bool:
    return any(map(_is_lookup, indexing.key_parts(key)))


def index_array(given: Any) -> Array:
    """Like `np.asarray`, but an empty list holds integers."""
    array = as_array(given)
    return as_array(given, INTP) if is_listed(given) and array.count.constant == 0 else array


def extremes(numbers: Array) -> list[Value]:
    """The least of the numbers and 0, and the greatest of them and -1, as indices."""
    ordered = permuted(numbers, memory.memory_order([numbers]))
    signed = np.promote_types(numbers.dtype, np.int8)  # narrow lanes are quicker
    dtype = signed if signed.kind == "i" else INTP
    read = reading(ordered, dtype, ordered.extents)
    return extremes_of(ordered.extents, read, memory.type_of(dtype), masks.map_reduce)


def require_in_bounds(numbers: Array, axis: int, extent: Value, is_unused: Value) -> None:
    least, greatest = extremes(numbers)
    are_inside, farthest = bounds_test(least, greatest, extent)
    fits, details = are_inside | is_unused, (OUT_OF_BOUNDS.message, farthest, axis, extent)
    active().remember((OUT_OF_BOUNDS, fits), lambda: ensure(fits, IndexError, *details))


def _broadcast_shape(shapes: Sequence[Sequence[Value]]) -> list[Value]:
    message = "shape mismatch: indexing arrays could not be broadcast together: extents {} and {}"
    for ours, theirs in itertools.combinations(shapes, 2):
        for a, b in zip(reversed(ours), reversed(theirs), strict=False):
            if 1 not in (a.constant, b.constant) and not current().equal(a, b):
                ensure(a.eq(b) | a.eq(1) | b.eq(1), IndexError, message, a, b)
    return common_extents(shapes)


def _masked_extent(extent: Value, of_mask: Value) -> Value:
    """NumPy lets an empty axis of a mask stand for an axis of any length."""
    if current().equal(extent, of_mask):
        return extent
    message = "boolean index did not match indexed array: the axis has size {} and the mask {}"
    ensure(of_mask.eq(extent) | of_mask.eq(0), IndexError, message, extent, of_mask)
    return of_mask


class Selection:
    """`view` has the indexed axes first, each with one array of `lookups`, and then the `rest`.

    The lookups broadcast to `picked`, and those axes lie in the result from `start` on.
    `mask` is there if one mask gives all the lookups.
    """

    def __init__(self, array: Array, key: Any) -> None:
        parts = [index_array(p) if _is_lookup(p) else p for p in indexing.key_parts(key)]
        for part in parts:
            is_valid = not isinstance(part, Array) or part.dtype.kind in "biu"
            ensure(is_valid, IndexError, "arrays used as indices must hold integers or bools")
        view = indexing.window(array, tuple(each for part in parts for each in _kept(part)))
        self.lookups: list[Array] = []
        self.unchecked: dict[int, int] = {}  # the array's axis for each lookup by integers
        self.mask: Mask | None = None
        axes: list[int] = []
        extents = list(view.extents)
        for part, (first, axis) in zip(parts, _first_axes(parts, array.ndim), strict=True):
            if not _is_lookup(part):
                continue
            if part.dtype.kind == "b":
                flags = part if part.ndim else with_unit_axes(part, [0])
                for at, extent in enumerate(flags.extents, first):
                    extents[at] = _masked_extent(extents[at], extent)
                self.mask = masks.mask_of(flags)
                self.lookups += self.mask.lookups()
            else:
                self.unchecked[len(self.lookups)] = axis
                self.lookups.append(part)
            axes += range(first, first + len(_kept(part)))
        if sum(map(_is_lookup, parts)) > 1:
            self.mask = None
        others = [axis for axis in range(view.ndim) if axis not in axes]
        self.view = permuted(view.view(extents), [*axes, *others])
        self.rest = self.view.extents[len(axes) :]
        self.picked = _broadcast_shape([lookup.extents for lookup in self.lookups])
        advanced = [at for at, part in enumerate(parts) if _is_lookup(part) or is_integer(part)]
        self.start = axes[0] if advanced[-1] - advanced[0] < len(advanced) else 0
        self.extents = [*self.rest[: self.start], *self.picked, *self.rest[self.start :]]

    def check_bounds(self) -> None:
        for at, axis in self.unchecked.items():
            lookup = self.lookups[at]
            is_whole = list(lookup.extents) == self.picked
            is_unused = index(1 if is_whole else product(self.picked)).eq(0)
            require_in_bounds(lookup, axis, self.view.extents[at], is_unused)

    def coordinates(self, numbers: Sequence[Value]) -> list[Value]:
        """Where one element of each lookup points."""
        return [
            from_end_if_negative(at, self.view.extents[n]) if n in self.unchecked else at
            for n, at in enumerate(map(from_int, numbers))
        ]

    def axes(self) -> tuple[list[int], list[int]]:
        """The result's axes that are picked, and the rest."""
        picked = list(range(self.start, self.start + len(self.picked)))
        return picked, [axis for axis in range(len(self.extents)) if axis not in picked]


def _kept(part: Any) -> list[Any]:
    """The plain key that keeps whole the axes which a part looks up."""
    if not _is_lookup(part):
        return [part]
    return [slice(None)] * (part.ndim if part.dtype.kind == "b" else 1) or [None]


def _first_axes(parts: Sequence[Any], rank: int) -> list[tuple[int, int]]:
    """Where each part begins: in the view that the plain key gives, and in the array."""
    used = [sum(k is not None and k is not Ellipsis for k in _kept(part)) for part in parts]
    found, in_view, in_array = [], 0, 0
    for part, count in zip(parts, used, strict=True):
        found.append((in_view, in_array))
        skipped = rank - sum(used) if part is Ellipsis else None
        in_view += len(_kept(part)) - is_integer(part) if skipped is None else skipped
        in_array += count if skipped is None else skipped
    return found


def get_item(array: Array, key: Any) -> Array:
    selection = Selection(array, key)
    selection.check_bounds()
    lookups = [stretched(lookup, selection.picked) for lookup in selection.lookups]
    readers = [reading(lookup, INTP, selection.picked) for lookup in lookups]
    read, (picked, rest) = memory.reader(selection.view), selection.axes()

    def element(point: Point) -> Value:
        numbers = [number([point[axis] for axis in picked]) for number in readers]
        return read([*selection.coordinates(numbers), *(point[axis] for axis in rest)])

    return memory.create(selection.extents, element, _result_order(selection, lookups))


def _result_order(selection: Selection, lookups: Sequence[Array]) -> list[int]:
    """The picked axes go outside the rest. Around single elements they lie as in the lookups."""
    picked, rest = selection.axes()
    like_lookups = [picked[axis] for axis in memory.memory_order(lookups)]
    if like_lookups != picked and current().decide(index(product(selection.rest)).eq(1), True):
        picked = like_lookups
    steps = dict(zip(rest, selection.view.steps[len(lookups) :], strict=True))
    return [*picked, *sorted(rest, key=lambda axis: -abs(memory.size_hint(steps[axis])))]
