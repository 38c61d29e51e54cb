"""Indexing by integers, slices, None and `...`, for reading and for writing."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwell import Value
from stepwell.nesting import leaves_of, unflatten
from stepwell.structure import boolean
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import LEAST, form, interval
from stepwell_numpy import memory
from stepwell_numpy.failures import ensure, fail
from stepwell_numpy.operands import (
    as_array,
    dtype_of,
    extents_of,
    is_listed,
    reading,
    unlisted,
    without_leading_ones,
)
from stepwell_numpy.scalars import (
    as_index,
    as_scalar,
    is_integer,
    saturated_index,
)
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, DType, Scalar, is_number

_HARMLESS_STEP = 1 << 12
_MOST_CHECKED = 64


def position(given: Any, extent: Value, what: str) -> Value:
    """An index that is checked, and that counts from the end if it is negative."""
    trace, at = current(), as_index(given, IndexError)
    is_forward = trace.assumes(0, at)
    is_backward = not is_forward and trace.assumes(at, -1)
    fits = boolean(True)
    if not (is_forward or trace.assumes(-extent, at)):
        fits &= at >= -extent
    if not (is_backward or trace.assumes(form(at) + 1, extent)):
        fits &= at < extent
    ensure(fits, IndexError, f"index {{}} is out of bounds for {what} with size {{}}", at, extent)
    return at if is_forward else at + extent if is_backward else choose(at < 0, at + extent, at)


def _clamped(given: Any, extent: Value, least: int) -> Value:
    """An end of a slice, from `least` to the extent plus `least`."""
    trace, at, last = current(), saturated_index(given), extent + least

    def forward() -> Value:
        return at if trace.assumes(at, last) else minimum(at, last)

    def backward() -> Value:
        return at + extent if trace.assumes(least, at + extent) else maximum(at + extent, least)

    if trace.assumes(0, at):
        return forward()
    if trace.assumes(at, -1):
        return backward()
    return maximum(minimum(choose(at < 0, at + extent, at), last), least)


def trips(start: Value, stop: Value, step: Value, is_ascending: bool | None) -> Value:
    """How many steps from the start stay short of the stop."""
    if is_ascending is None:
        up = trips(start, stop, maximum(step, 1), True)
        return choose(step > 0, up, trips(start, stop, minimum(step, -1), False))
    low, high, size = (start, stop, step) if is_ascending else (stop, start, -step)
    if not current().assumes(0, span := high - low):
        span = maximum(high, low) - low if interval(span)[0] < LEAST else maximum(span, 0)
    return span if size.constant == 1 else maximum((span - 1) // size + 1, 0)


def direction(step: Value, what: str) -> bool | None:
    """Whether a step is positive, or None if only the run will tell."""
    ensure(step.ne(0), ValueError, f"{what} step cannot be zero")
    if current().assumes(0, step) or current().assumes(step, 0):
        return current().assumes(0, step)
    return current().decide(step > 0, insist=True)


def slice_of(given: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The start, step and length of a slice."""
    step = index(1) if given.step is None else saturated_index(given.step)
    is_ascending = direction(step, "slice")
    if is_ascending is not None:
        return _directed(given, extent, step, is_ascending)
    up = _directed(given, extent, maximum(step, 1), True)
    down = _directed(given, extent, minimum(step, -1), False)
    start, step, length = (choose(step > 0, *pair) for pair in zip(up, down, strict=True))
    return start, step, length


def _directed(
    given: slice, extent: Value, step: Value, is_ascending: bool
) -> tuple[Value, Value, Value]:
    if step.constant is None or abs(step.constant) > _HARMLESS_STEP:
        # Any longer step selects the same, and could overflow when it becomes a stride.
        longest = maximum(extent, 1)
        step = minimum(step, longest) if is_ascending else maximum(step, -longest)
    least = 0 if is_ascending else -1
    ends = (index(0), extent) if is_ascending else (extent - 1, index(-1))
    start, stop = (
        default if end is None else _clamped(end, extent, least)
        for end, default in zip((given.start, given.stop), ends, strict=True)
    )
    return start, step, trips(start, stop, step, is_ascending)


def key_parts(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def _keys(array: Array, key: Any) -> list[Any]:
    """One key for each axis, and None for each new one."""
    keys = key_parts(key)
    for each in keys:
        if not (each is None or each is Ellipsis or isinstance(each, slice) or is_integer(each)):
            fail(IndexError, "only integers, slices, ellipsis and None are valid indices")
    gaps = [at for at, each in enumerate(keys) if each is Ellipsis]
    used = sum(each is not None and each is not Ellipsis for each in keys)
    ensure(len(gaps) <= 1, IndexError, "an index can only have a single ellipsis ('...')")
    message = f"too many indices for array: it is {array.ndim}-dimensional, but {used} were indexed"
    ensure(used <= array.ndim, IndexError, message)
    gap = gaps[0] if gaps else len(keys)
    return keys[:gap] + [slice(None)] * (array.ndim - used) + keys[gap + 1 :]


def window(array: Array, key: Any) -> Array:
    """The view that a key selects, which is 0-d for one element."""
    extents: list[Value] = []
    steps: list[tuple[Form, ...]] = []
    starts: list[Value] = []
    for each in _keys(array, key):
        if each is None:
            extents.append(index(1))
            steps.append(array.layout.standing)
            continue
        axis = len(starts)
        if isinstance(each, slice):
            start, step, length = slice_of(each, array.extents[axis])
            extents.append(length)
            steps.append(tuple(part * form(step) for part in array.layout.steps[axis]))
        else:
            start = position(each, array.extents[axis], f"axis {axis}")
        starts.append(start)
    return array.view(extents, steps=steps, origin=array.layout.moved(starts))


def _is_element(view: Array, key: Any) -> bool:
    return not view.ndim and not any(part is Ellipsis for part in key_parts(key))


def get_item(array: Array, key: Any) -> Any:
    view = window(array, key)
    if _is_element(view, key):
        return as_scalar(view)
    if any(isinstance(part, Array) for part in key_parts(key)):  # a 0-d array as an index copies
        return memory.copied(view)
    return view


def set_item(array: Array, key: Any, value: Any) -> None:
    if not array.writeable:
        assign(array, value)  # NumPy reports this before it looks at the index
    view = window(array, key)
    if _is_element(view, key):
        require_single(value, view.dtype)
    assign(view, value)


def require_single(value: Any, dtype: DType) -> None:
    """What goes into one element has no axes."""
    if is_listed(value) or extents_of(value):
        if dtype.kind == "b":
            refuse("storing the truth of a sequence is not supported", "call bool() on it")
        error = TypeError if is_listed(value) and dtype.kind != "f" else ValueError
        fail(error, "setting an array element with a sequence.")


def _fills_one_by_one(target: Array, items: Any) -> bool:
    """NumPy has stored the earlier numbers by the time that one turns out not to fit."""
    leaves = leaves_of(items)
    if not (target.ndim and all(isinstance(x, Scalar) or is_number(x) for x in leaves)):
        return False
    if all(np.can_cast(dtype_of(x), target.dtype) for x in leaves):
        return False
    try:
        shape = np.shape(unflatten(items, iter([0] * len(leaves))))
    except ValueError:  # it is ragged
        return False
    pairs = zip(shape, target.extents, strict=False)
    is_alike = len(shape) == target.ndim and all(current().equal(*pair) for pair in pairs)
    return is_alike and len(leaves) <= _MOST_CHECKED


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`."""
    if is_listed(value) and target.dtype.kind in "iu" and _fills_one_by_one(target, value):
        for at, item in enumerate(value):
            assign(window(target, at), item)
        return
    if is_listed(value):
        value = as_array(value, target.dtype)
        ensure(value.ndim <= target.ndim, ValueError, "setting an array element with a sequence.")
    value = without_leading_ones(unlisted(value), target.ndim)
    if not (isinstance(value, Array) and value.is_same_view(target) and target.writeable):
        memory.store(target, reading(value, target.dtype, target.extents, is_stored=True))
