"""Writing through arrays, lists and masks, and `ufunc.at`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.structure import aside
from stepwell_affine.axioms import index
from stepwell_arith.operators import where
from stepwell_numpy import indexing, installed, masks, memory, ufuncs
from stepwell_numpy.control import counted_loop, either
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.memory import Point, Reader
from stepwell_numpy.operands import (
    as_array,
    is_listed,
    is_weak,
    reading,
    stretched,
    unlisted,
    without_leading_ones,
)
from stepwell_numpy.scalars import scalar_of
from stepwell_numpy.selections import INTP, Selection, is_advanced
from stepwell_numpy.shapes import permuted
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, DType, python_type

type Write = Callable[[Array, Reader], object]
"""Changes one window of the target, given the values for it."""


def set_item(array: Array, key: Any, value: Any) -> None:
    if not array.writeable:
        indexing.assign(array, value)  # NumPy reports this before it looks at the index
    selection = Selection(array, key)
    value = as_array(value, array.dtype) if is_listed(value) else unlisted(value)
    first, *others = indexing.key_parts(key)
    if selection.mask and not others and as_array(first).ndim == array.ndim:
        message = "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"
        ensure(getattr(value, "ndim", 0) <= 1, TypeError, message)
    value = without_leading_ones(value, len(selection.extents))
    if not _store_under_mask(selection, value):
        scatter(selection, value, array.dtype, memory.store)


def _reading(selection: Selection, value: Any, dtype: DType) -> Reader:
    """Reads the value by the picked coordinates, and then the rest."""
    picked, rest = selection.axes()
    if isinstance(value, Array):
        value = permuted(stretched(value, selection.extents), [*picked, *rest])
    return reading(value, dtype, [*selection.picked, *selection.rest])


def _store_under_mask(selection: Selection, value: Any) -> bool:
    """Write with one kernel over the whole mask, if the value need not be compacted."""
    mask, view, rank = selection.mask, selection.view, len(selection.lookups)
    if mask is None or (masks.is_wide(selection.rest) and memory.memory_order([view])[-1] >= rank):
        return False
    read, grid = _reading(selection, value, view.dtype), [mask.length, *selection.rest]
    whole = masks.unmasked(mask, grid, 0, lambda *at: read(at))
    if whole is None:
        return False
    old = memory.reader(view)

    def element(at: Point) -> Value:
        return where(mask.holds(at[:rank]), whole(at[:rank], index(0), *at[rank:])[0], old(at))

    memory.store(view, element)
    return True


def _apart_from(target: Array, given: Any) -> Any:
    """What a loop of writes to the target can read as it was before."""
    if isinstance(given, Array) and given.base is target.base:
        return memory.copied(given)
    return given


def _for_each(extents: Sequence[Value], action: Callable[[Point], object], at: Point = ()) -> None:
    def trip(i: Value, state: None) -> None:
        _for_each(extents, action, [*at, i])

    if len(at) == len(extents):
        action(at)
    else:
        counted_loop(index(0), extents[len(at)], None, trip)


def scatter(selection: Selection, value: Any, dtype: DType, write: Write) -> None:
    """Write the selected windows one after another, since an index may be repeated."""
    view, picked, rank = selection.view, selection.picked, len(selection.lookups)
    read = _reading(selection, _apart_from(view, value), dtype)
    readers = [reading(_apart_from(view, each), INTP, picked) for each in selection.lookups]
    selection.check_bounds()

    def numbers(*at: Value) -> list[Value]:
        return [number(at) for number in readers]

    def write_window(found: Sequence[Value], values: Reader) -> None:
        origin = view.layout.moved([*selection.coordinates(found), *[0] * len(selection.rest)])
        write(view.view(selection.rest, origin=origin, steps=view.layout.steps[rank:]), values)

    mask = masks.mask_along(picked[0])
    if mask and len(picked) == 1:
        grid, unused = [*picked, *selection.rest], index(0)
        all_numbers = masks.unmasked(mask, picked, 0, numbers, written=view.base)
        all_values = masks.unmasked(mask, grid, 0, lambda *at: read(at), written=view.base)
        if all_numbers and all_values:

            def write_selected(at: Point) -> None:
                write_window(all_numbers(at, unused), lambda to: all_values(at, unused, *to)[0])

            def write_if_selected(at: Point) -> None:
                at_hand = aside(lambda: all_numbers(at, unused)).captures
                holds = masks.tested_afresh(mask, at, at_hand, view.base)
                either(holds, lambda: write_selected(at), lambda: None)

            _for_each(mask.array.extents, write_if_selected)
            return
    _for_each(picked, lambda at: write_window(numbers(*at), lambda to: read([*at, *to])))


def apply_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    """`ufunc.at`, which casts its results by force."""
    ensure(ufunc.nout == 1, ValueError, "Only single output ufuncs supported at this time")
    ensure((b is None) == (ufunc.nin == 1), ValueError, "wrong number of operands for the ufunc")
    ensure(isinstance(a, Array), TypeError, "first operand must be array")
    if ufunc is np.power or not a.writeable:
        refuse(f"np.{ufunc.__name__}.at on this array is not supported", "write it as a loop")
    if installed.AT_IS_WEAK and is_weak(b):
        given = (a.dtype, python_type(b), a.dtype)
        b = as_array(b, attempt(ufunc.resolve_dtypes, given, casting="unsafe")[1])
    others = [] if b is None else [as_array(b)]
    dtypes = (a.dtype, *(other.dtype for other in others), a.dtype)

    def combine(window: Array, *operands: Any) -> None:
        ufuncs.apply(ufunc, window, *operands, out=window, casting="unsafe")

    def write(window: Array, values: Reader) -> None:
        operand = memory.create(window.extents, values) if window.ndim else scalar_of(values([]))
        combine(window, *[operand] * len(others))

    if not is_advanced(indices):
        combine(indexing.window(a, indices), *others)
        return
    selection = Selection(a, indices)
    attempt(ufunc.resolve_dtypes, dtypes, casting="unsafe")
    scatter(selection, others[0] if others else False, dtypes[-2], write)
