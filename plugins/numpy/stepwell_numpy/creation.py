"""Functions that make new arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import choose, maximum, product
from stepwell_affine.axioms import index, to_int
from stepwell_affine.ranges import GREATEST, at_most
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, where
from stepwell_arith.types import F64
from stepwell_numpy import memory, ufuncs
from stepwell_numpy.control import either
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.indexing import assign, direction, require_single, trips
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.operands import (
    allocate,
    as_array,
    dtype_of,
    extents_of,
    is_dense,
    promotable,
    reading,
    require_equal,
    stretched,
    unlisted,
    without_leading_ones,
)
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import (
    as_element,
    as_index,
    constant_flag,
    constant_int,
    element_of,
    is_integer,
    number_of,
    scalar_of,
    to_int_checked,
)
from stepwell_numpy.shapes import new_extents, with_unit_axes
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import PYTHON_NUMBERS, Array, DType, python_type


def axis_order(order: Any, rank: int, like: Array | None = None) -> list[int]:
    if order in ("K", None) and like is not None:
        sizes = [abs(memory.size_hint(step)) for step in like.steps]
        return sorted(range(rank), key=lambda axis: -sizes[axis])
    if order not in ("C", "F", None):
        refuse(f"order={order!r} is not supported here", 'use "C", "F" or "K"')
    return list(range(rank))[:: -1 if order == "F" else 1]


def checked_size(extents: Sequence[Value], dtype: DType) -> Sequence[Value]:
    if not at_most(product(extents) * dtype.itemsize, GREATEST):
        size = arith.constant(dtype.itemsize, F64)
        for extent in extents:
            size *= convert(to_int(maximum(extent, 1)), F64)
        fits = size < 2.0**63
        if not (current().example(fits) and current().decide(fits)):
            ensure(fits, ValueError, "array is too big")
    return extents


def _filled(extents: Sequence[Value], fill: Any, dtype: DType, order: Sequence[int]) -> Array:
    """None leaves the elements as they happen to be."""
    extents = checked_size(extents, dtype)
    if fill is None:
        return allocate(extents, dtype, order)
    # NumPy checks a Python int against the dtype here, and casts anything else.
    source = scalar_of(element_of(fill)) if python_type(fill) in (float, complex) else fill
    source = without_leading_ones(source, len(extents))
    return memory.create(extents, reading(source, dtype, extents), order)


def _new(fill: Any, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    extents = new_extents(shape)
    return _filled(extents, fill, memory.dtype_from(dtype), axis_order(order, len(extents)))


def _like(fill: Any, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    like = as_array(a)
    extents = like.extents if shape is None else new_extents(shape)
    is_own_order = order in ("K", None) and len(extents) != like.ndim
    axes = axis_order("C" if is_own_order else order, len(extents), like)
    return _filled(extents, fill, like.dtype if dtype is None else memory.dtype_from(dtype), axes)


for _fill, _plain, _alike in [
    (None, np.empty, np.empty_like),
    (0, np.zeros, np.zeros_like),
    (1, np.ones, np.ones_like),
]:
    implements(_plain)(partial(_new, _fill))
    implements(_alike)(partial(_like, _fill))
implements(np.ndarray)(lambda shape, dtype=None: _new(None, shape, dtype))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    value = unlisted(fill_value)
    return _new(value, shape, dtype_of(value) if dtype is None else dtype, order)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return _like(unlisted(fill_value), a, dtype, shape=shape)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    if not isinstance(a, Array):
        refuse("filling a NumPy scalar is not supported")
    require_single(value, a.dtype)
    assign(a, value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    ensure(isinstance(dst, Array), TypeError, "copyto() argument 1 must be a numpy.ndarray")
    ensure(dst.writeable, ValueError, "assignment destination is read-only")
    source = unlisted(src)
    stand_in = promotable(source)
    sample = np.zeros(1, stand_in) if isinstance(stand_in, np.dtype) else stand_in
    attempt(np.copyto, np.empty(1, dst.dtype), sample, casting)
    if python_type(source) is float:  # it is cast, not checked
        source = scalar_of(element_of(source))
    source = without_leading_ones(source, dst.ndim)
    ufuncs.write(dst, lambda element: element, [source], [dst.dtype], where)


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0
) -> Array:
    if least := constant_int(ndmin, "`ndmin`"):
        made = array(object, dtype, copy=copy, order=order)
        return with_unit_axes(made, range(least - made.ndim)) if least > made.ndim else made
    wanted = dtype_of(object) if dtype is None else memory.dtype_from(dtype)
    source = as_array(object, wanted)
    axes = axis_order(order, source.ndim, source)
    is_fresh, must_copy = source is not object, copy is not None and constant_flag(copy, "`copy`")
    fits = (is_fresh or not must_copy) and source.dtype == wanted
    if fits and order not in ("K", None) and not memory.has_known_order(source):
        return memory.copy_or_view(source, axes)
    fits = fits and (order in ("K", None) or is_dense(source, axes))
    if copy is not None and not must_copy and (is_fresh or not fits):
        fail(ValueError, "Unable to avoid copy while creating an array as requested.")
    if fits:
        return source
    return memory.create(source.extents, reading(source, wanted, source.extents), axes)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Array:
    return array(a, dtype, copy=None, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    result = asarray(a, dtype, "C")
    return result if result.ndim else with_unit_axes(result, [0])


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    result = asarray(a, dtype, "F")
    return result if result.ndim else with_unit_axes(result, [0])


@implements(np.copy)
def copy(a: Any, order: Any = "K") -> Array:
    return array(a, order=order)


@implements(method="copy")
def copy_method(a: Any, order: Any = "C") -> Any:
    return array(a, order=order or "C") if isinstance(a, Array) else a


@implements(np.astype, method="astype")
def astype(a: Any, dtype: Any, *, copy: Any = True) -> Any:
    wanted = memory.dtype_from(dtype)
    if issubclass(python_type(a), np.generic):
        return scalar_of(as_element(a, wanted))
    if not isinstance(a, Array):
        refuse(f"np.astype of a {python_type(a).__name__} is not supported", "use np.asarray")
    return array(a, wanted, copy=constant_flag(copy, "`copy`") or None)


@implements(np.arange)
def arange(start: Any, /, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    given = [0, start] if stop is None else [start, stop]
    given.append(1 if step is None else step)
    if any(extents_of(unlisted(each)) for each in given):
        refuse("np.arange between arrays is not supported")
    found = np.result_type(np.int64, *map(dtype_of, given))
    wanted = memory.dtype_from(found if dtype is None else dtype)
    if wanted.kind == "f":
        return _float_range(wanted, *given)
    if wanted.kind == "b" or not all(map(is_integer, given)):
        refuse(f"np.arange of these types as {wanted} is not supported", "convert it afterwards")
    return _integer_range(wanted, *given)


def _integer_range(dtype: DType, start: Any, stop: Any, step: Any) -> Array:
    first, size, target = as_index(start), as_index(step), memory.type_of(dtype)
    ensure(size.ne(0), ZeroDivisionError, "division by zero")
    if dtype_of(start) == dtype_of(stop) == np.int64 or (type(start) is int and not start):
        span = exact("sub", as_index(stop), first)
    else:  # NumPy subtracts in the scalars' own type, which may wrap
        span = as_index(ufuncs.apply(np.subtract, stop, start))
    (count,) = checked_size([trips(index(0), span, size, direction(size, "range"))], dtype)
    for at in (0, 1):  # these two must fit the dtype, and later ones wrap
        as_element(number_of(choose(count > at, first + at * size, 0)), dtype)
    return memory.create([count], lambda at: convert(to_int(first + at[0] * size), target))


def _in_own_type(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """Python's arithmetic on two numbers, but with floats for Python's own."""
    if python_type(a) not in PYTHON_NUMBERS or python_type(b) not in PYTHON_NUMBERS:
        return ufuncs.apply(ufunc, a, b)
    return number_of(element_of(ufuncs.apply(ufunc, a, b, dtype=float)))


def _float_range(dtype: DType, start: Any, stop: Any, step: Any) -> Array:
    double, target = np.dtype(float), memory.type_of(dtype)
    span = _in_own_type(np.subtract, stop, start)
    if python_type(span) is float and python_type(step) in PYTHON_NUMBERS:
        ensure(as_element(step, double).ne(0.0), ZeroDivisionError, "division by zero")
    steps = as_element(_in_own_type(np.divide, span, step), double)
    ensure(abs(steps) < 2.0**63, ValueError, "Maximum allowed size exceeded")
    is_tiny = steps.eq(0.0) & as_element(span, double).ne(0.0) & ~KERNELS[np.signbit](steps)
    length = to_int_checked(where(is_tiny, 1.0, arith.ceil(steps)))
    count = checked_size([maximum(length, 0)], dtype)
    # NumPy stores the first two elements, and takes the step from those.
    zeroth, second = (as_element(x, dtype) for x in (start, _in_own_type(np.add, start, step)))

    def element(at: memory.Point) -> Value:
        later = zeroth + convert(to_int(at[0]), target) * (second - zeroth)
        return where(at[0].eq(0), zeroth, where(at[0].eq(1), second, later))

    return memory.create(count, element)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    if isinstance(unlisted(start), Array) or isinstance(unlisted(stop), Array):
        refuse("np.linspace between arrays is not supported")
    working = memory.dtype_from(np.result_type(promotable(start), promotable(stop), 0.0))
    wanted = working if dtype is None else memory.dtype_from(dtype)
    (count,) = checked_size(new_extents(number_of(as_index(num))), working)
    has_end, target = constant_flag(endpoint, "`endpoint`"), memory.type_of(working)
    first, last = as_element(start, working), as_element(stop, working)
    gaps = convert(to_int(maximum(count - int(has_end), 1)), target)
    step = (last - first) / gaps

    def element(at: memory.Point) -> Value:
        number = convert(to_int(at[0]), target)
        value = where(step.eq(0.0), number / gaps * (last - first), number * step) + first
        value = where(at[0].eq(count - 1) & (count > 1) & has_end, last, value)
        return convert(arith.floor(value) if wanted.kind in "iu" else value, memory.type_of(wanted))

    points = memory.create([count], element)
    if not constant_flag(retstep, "`retstep`"):
        return points
    has_gaps = (count > int(has_end)) | current().assumes(1 + int(has_end), count)
    return points, either(has_gaps, lambda: scalar_of(step), lambda: np.nan)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int) -> Array:
    extents, wanted = new_extents(tuple(unrolled(dimensions))), memory.dtype_from(dtype)

    if wanted.kind == "b":
        refuse("np.indices of bools is not supported")

    def element(at: memory.Point) -> Value:
        chosen = index(0)
        for axis, coordinate in enumerate(at[1:]):
            chosen = choose(at[0].eq(axis), coordinate, chosen)
        return convert(to_int(chosen), memory.type_of(wanted))

    return memory.create(checked_size([index(len(extents)), *extents], wanted), element)


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> tuple[Array, ...]:
    return (arange(n),) * constant_int(ndim, "`ndim`")


@implements(np.diag_indices_from)
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    ensure(as_array(arr).ndim > 1, ValueError, "input array must be at least 2-d")
    for extent in arr.extents:
        require_equal(extent, arr.extents[0], "All dimensions of input must be of equal length")
    return diag_indices(number_of(arr.extents[0]), arr.ndim)


def _triangle(is_upper: bool, m: Any, k: Any = 0) -> Array:
    if dtype_of(k).kind == "f":
        refuse("a float as the number of a diagonal is not supported", "convert it with int()")
    source, shift = as_array(m), as_index(k)
    ensure(source.ndim > 0, TypeError, "the array must have at least one dimension")
    source = stretched(source, source.extents * 2) if source.ndim == 1 else source
    read = memory.reader(source)

    def element(at: memory.Point) -> Value:
        above = at[-1] - at[-2]
        return where(above >= shift if is_upper else above <= shift, read(at), 0)

    return memory.create(source.extents, element)


implements(np.triu)(partial(_triangle, True))
implements(np.tril)(partial(_triangle, False))
