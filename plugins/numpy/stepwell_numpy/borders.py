"""Roll and pad. Their coordinates choose instead of dividing, so borders can be cut off a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import choose, maximum
from stepwell_arith.operators import where
from stepwell_numpy import memory
from stepwell_numpy.creation import axis_order, checked_size
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.joining import flat
from stepwell_numpy.memory import Point
from stepwell_numpy.operands import (
    as_array,
    axes_of,
    dtype_of,
    extents_of,
    fortran_order_of,
    is_listed,
    require_operand,
)
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_element, as_index, is_integer, number_of, scalar_of
from stepwell_numpy.shapes import reshaped
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, DType
from stepwell_tensor.arranging import REPEATED, Padding

_WIDEST = 1 << 61  # so that an extent and two borders fit 64 bits


def _cells(given: Any, convert: Callable[[Any], Any] = lambda number: number) -> Any:
    """The numbers in nested lists or in an array, in an array of objects that NumPy can arrange."""
    if not (is_listed(given) or extents_of(given)):
        require_operand(given)
        cell = np.empty((), object)
        cell[()] = convert(given)
        return cell
    parts = [_cells(item, convert) for item in unrolled(given)]
    return attempt(np.stack, parts) if parts else np.empty(0, object)


def _within_one_turn(shift: Value, extent: Value) -> Value:
    """The same shift, from 0 to the extent."""
    trace = current()
    if shift.constant is not None and trace.assumes(abs(shift.constant), extent):
        return shift + extent if shift.constant < 0 else shift
    return shift % maximum(extent, 1)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    array = as_array(a)
    if axis is None:
        rolled = roll(flat(array), shift, 0)
        return rolled if array.ndim == 1 else reshaped(rolled, array.extents)
    axes = [axes_of(each, array.ndim)[0] for each in (axis if is_listed(axis) else [axis])]
    given, numbers = attempt(lambda: np.broadcast_arrays(_cells(shift), np.array(axes, int)))
    ensure(given.ndim == 1, ValueError, "'shift' and 'axis' should be scalars or 1D sequences")
    if not all(map(is_integer, given)):
        refuse("a shift must be an integer", "convert it with int()")
    totals: dict[int, Value] = {}
    for number, step in zip(numbers.tolist(), map(as_index, given), strict=True):
        totals[number] = exact("add", totals[number], step) if number in totals else step
    shifts = {n: _within_one_turn(total, array.extents[n]) for n, total in totals.items()}
    read = memory.reader(array)

    def element(point: Point) -> Value:
        at = list(point)
        for n, step in shifts.items():
            at[n] = choose(at[n] < step, at[n] - step + array.extents[n], at[n] - step)
        return read(at)

    return memory.create(array.extents, element, axis_order("K", array.ndim, array))


def _is_shared(cells: Any) -> bool:
    """Whether it is one number or one pair for all axes."""
    return cells.ndim < 3 and cells.size in (1, 2) and cells.shape != (2, 1)


def _pairs(cells: Any, rank: int) -> list[tuple[Any, Any]]:
    """What goes before and after, for each axis."""
    table = attempt(np.broadcast_to, cells.ravel() if _is_shared(cells) else cells, (rank, 2))
    return [(before, after) for before, after in table]


def _widths(pad_width: Any, array: Array) -> list[tuple[Value, Value]]:
    ensure(dtype_of(pad_width).kind == "i", TypeError, "`pad_width` must be of integral type.")
    cells = _cells(pad_width, lambda width: as_index(scalar_of(as_element(width, np.dtype(int)))))
    for width in cells.flat:
        if not current().assumes(0, width):
            ensure(width >= 0, ValueError, "index can't contain negative values")
        if not current().assumes(width, _WIDEST):
            ensure(width <= _WIDEST, ValueError, "array is too big")
    widths = _pairs(cells, array.ndim)
    ends = zip(array.extents, widths, strict=True)
    checked_size([n + a + b for n, (a, b) in ends], array.dtype)
    return widths


def _fills(values: Any, dtype: DType, rank: int) -> list[tuple[Value, Value]]:
    """NumPy makes one array of them, and stores a table of them as Python numbers."""
    common = dtype_of(values)
    cells = _cells(values, lambda value: scalar_of(as_element(value, common)))
    is_weak = not _is_shared(cells) and dtype.kind in "iu" and common.kind in "iuf"

    def element(value: Any) -> Value:
        if is_weak:
            is_float = common.kind == "f"
            value = number_of(as_element(value, np.dtype(float)) if is_float else as_index(value))
        return as_element(value, dtype, is_stored=True)

    return [(element(before), element(after)) for before, after in _pairs(cells, rank)]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    source = as_array(array)
    widths, values = _widths(pad_width, source), kwargs.get("constant_values", 0)
    if not isinstance(mode, str) or mode not in REPEATED or kwargs.keys() - {"constant_values"}:
        refuse("this way to pad is not supported", f"the modes are: {', '.join(REPEATED)}")
    is_filled = mode == "constant"
    ensure(is_filled or not kwargs, ValueError, f"unsupported keyword arguments for mode '{mode}'")
    fills = _fills(values, source.dtype, source.ndim) if is_filled else []
    padding, read = Padding(source.extents, widths, mode, current().assumes), memory.reader(source)

    def element(point: Point) -> Value:
        value = fills[0][0] if fills else None
        for axis, (before, after) in enumerate(fills):  # later axes take the corners
            at = point[axis] - widths[axis][0]
            value = where(at < 0, before, where(at < source.extents[axis], value, after))
        return padding.element(read, point, value)

    return memory.create(padding.extents, element, fortran_order_of(source))
