"""Turn what NumPy accepts as an array into one, and broadcast arrays against each other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.builder import Yields, as_values
from stepwell.structure import boolean
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import index, likely
from stepwell_affine.ranges import form
from stepwell_arith.operators import convert
from stepwell_numpy import memory
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.memory import Point, Reader
from stepwell_numpy.scalars import (
    as_count,
    as_element,
    constant_flag,
    constant_int,
    is_integer,
    number_of,
    scalar_of,
)
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, DType, Scalar, is_number, python_type
from stepwell_tensor import builders
from stepwell_tensor.axioms import TensorType, literal

MAX_LISTED = 4096
"""Elements in a list that is used as an array. Unless all are constants, each is a store."""


def is_listed(given: Any) -> bool:
    return isinstance(given, list | tuple | range)


def _items(nested: Any) -> list[Any]:
    """The arrays and numbers in nested lists."""
    found: list[Any] = []
    for item in nested:
        found += _items(item) if is_listed(item) else [item]
        if len(found) > MAX_LISTED:
            refuse(f"a list of over {MAX_LISTED} items is used as an array", "pass in an array")
    return found


def dtype_of(given: Any) -> DType:
    """The dtype of `np.asarray(given)`."""
    if isinstance(given, Array | Scalar):
        return given.dtype
    if is_listed(given):
        dtypes = [dtype_of(item) for item in _items(given)]
        return functools.reduce(np.promote_types, dtypes) if dtypes else np.dtype(float)
    require_operand(given)
    return memory.dtype_from(np.asarray(given).dtype)


def is_weak(given: Any) -> bool:
    """Whether it is a Python number that adapts to the dtypes of other operands."""
    return python_type(given) in (int, float, complex)


def promotable(given: Any) -> Any:
    """What stands for an operand in NumPy's promotion."""
    return python_type(given)(0) if is_weak(given) else dtype_of(given)


def as_array(given: Any, dtype: DType | None = None) -> Array:
    """An array as it is, or a new one of a number or of nested lists, with this dtype."""
    if isinstance(given, Array):
        return given
    for item in _items([given]):
        require_operand(item)
    dtype = dtype_of(given) if dtype is None else dtype
    if not is_listed(given):
        element = as_element(given, dtype)
        return memory.create([], lambda _: element)
    extents, items = _nested(given, ())
    if items and dtype.kind != "c" and all(is_number(item) for _, item in items):
        data = tuple(as_element(item, dtype, is_stored=True).constant for _, item in items)
        axes = memory.stored_axes(extents, None)
        type = TensorType(memory.type_of(dtype), tuple(extents[axis].constant for axis in axes))
        return memory.adopt(literal(data=data, type=type), extents, axes)
    result = allocate(extents, dtype)
    for position, item in items:
        rest = len(position)
        origin = result.layout.moved([*position, *[0] * (result.ndim - rest)])
        target = result.view(extents[rest:], origin=origin, steps=result.layout.steps[rest:])
        memory.store(target, reading(item, dtype, extents[rest:], is_stored=True))
    return result


def _nested(given: Any, at: tuple[int, ...]) -> tuple[list[Value], list[tuple[Any, Any]]]:
    """The extents of nested lists, and each array or number in them with its position."""
    if not is_listed(given):
        return list(extents_of(given)), [(at, given)]
    parts = [_nested(item, (*at, number)) for number, item in enumerate(given)]
    inner = parts[0][0] if parts else []
    message = "setting an array element with a sequence: the shape is inhomogeneous"
    for extents, _ in parts:
        ensure(len(extents) == len(inner), ValueError, message)
        for ours, theirs in zip(inner, extents, strict=True):
            require_equal(ours, theirs, message)
    return [index(len(given)), *inner], [item for _, items in parts for item in items]


def allocate(extents: Sequence[Value], dtype: DType, order: Sequence[int] | None = None) -> Array:
    axes = memory.stored_axes(extents, order)
    tensor = builders.empty(memory.type_of(dtype), [extents[axis] for axis in axes])
    return memory.adopt(tensor, extents, axes)


def extents_of(given: Any) -> tuple[Value, ...]:
    return given.extents if isinstance(given, Array) else ()


def require_operand(given: Any) -> None:
    if not (isinstance(given, Array | Scalar) or is_number(given)):
        refuse(f"a {python_type(given).__name__} cannot be used as an array or a number here")


def unlisted(given: Any) -> Any:
    """An array or a number."""
    if is_listed(given):
        return as_array(given)
    require_operand(given)
    return given


def without_leading_ones(given: Any, rank: int) -> Any:
    """What is assigned may have more axes than its target, if those have extent 1."""
    while isinstance(given, Array) and given.ndim > rank:
        require_equal(given.extents[0], index(1), "could not broadcast the input array")
        given = given.view(given.extents[1:], steps=given.layout.steps[1:])
    return given


def is_dense(array: Array, order: Sequence[int]) -> bool:
    """Whether the array is contiguous, with its axes in this order."""
    holds, steps = boolean(True), memory.dense_steps([array.extents[axis] for axis in order])
    for axis, step in zip(order, steps, strict=True):
        holds &= index(array.steps[axis] - step).eq(0) | array.extents[axis].eq(1)
    return constant_flag(number_of(holds | array.count.eq(0)), "whether an array is contiguous")


def is_c_ordered(array: Array) -> bool:
    """Whether strides shrink from one axis to the next, with or without gaps."""
    return memory.memory_order([array]) == list(range(array.ndim))


def fortran_order_of(array: Array) -> Sequence[int] | None:
    """The axes backwards if it is contiguous only that way, where NumPy's result is so too."""
    backwards = range(array.ndim)[::-1]
    return backwards if not is_c_ordered(array) and is_dense(array, backwards) else None


def require_equal(a: Value, b: Value, message: str) -> None:
    """A ValueError unless two extents are equal."""
    if not current().equal(a, b):
        ensure(a.eq(b), ValueError, message + " ({} and {})", a, b)


def axis_of(axis: Any, rank: int) -> int:
    number = current().constant(as_count(axis), "an axis")
    return int(attempt(np.lib.array_utils.normalize_axis_index, number, rank))


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    numbers = [constant_int(axis, "an axis") for axis in (axes if is_listed(axes) else [axes])]
    return tuple(attempt(np.lib.array_utils.normalize_axis_tuple, numbers, rank))


def is_nominal_axis(axis: Any, array: Array) -> bool:
    """Some functions let an array with no axes be asked about its first or its last."""
    return not array.ndim and is_integer(axis) and constant_int(axis, "an axis") in (0, -1)


def strict_axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """As the functions that NumPy writes in C read them: no list, and no bools."""
    listed = axes if isinstance(axes, tuple) else [axes]
    return axes_of([axis_of(axis, rank) for axis in listed], rank)


def common_extents(shapes: Sequence[Sequence[Value]]) -> list[Value]:
    """The shape that these broadcast to."""
    common = [index(1)] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, start=len(common) - len(shape)):
            common[axis] = _common_extent(common[axis], extent)
    return common


def _common_extent(a: Value, b: Value) -> Value:
    trace = current()
    if a is b or b.constant == 1:
        return a
    if a.constant == 1:
        return b
    if trace.equal(a, b):
        return a if b.constant is None else b
    for one, other in ((a, b), (b, a)):
        if trace.example(one) == 1 and trace.decide(one.eq(1)):
            return other
    message = "operands could not be broadcast together: extents {} and {}"
    ensure(a.eq(b) | a.eq(1) | b.eq(1), ValueError, message, a, b)
    return a if a.constant is not None else b if b.constant is not None else choose(a.eq(1), b, a)


def stretched(array: Array, extents: Sequence[Value]) -> Array:
    """The array broadcast to these extents."""
    trace, extra = current(), len(extents) - array.ndim
    message = "could not broadcast an extent of {} into {}"
    if extra < 0:
        fail(ValueError, "an operand has more dimensions than the array that it must fit")
    steps = [array.layout.standing] * extra
    for have, want, step in zip(array.extents, extents[extra:], array.layout.steps, strict=True):
        if have is want or (have.constant != 1 and trace.equal(have, want)):
            steps.append(step)
        elif trace.example(have) == 1 and trace.decide(have.eq(1)):
            steps.append(array.layout.standing)
        else:
            ensure(have.eq(want) | have.eq(1), ValueError, message, have, want)
            moves = 1 if have.constant is not None else likely(choose(have.eq(want), 1, 0), value=1)
            steps.append(tuple(part * form(moves) for part in step))
    return array.view(extents, steps=steps)


def reading(given: Any, dtype: DType, extents: Sequence[Value], is_stored: bool = False) -> Reader:
    """Reads an array or a number, broadcast to these extents and converted to the dtype."""
    if not isinstance(given, Array):
        element = as_element(given, dtype, is_stored)
        return lambda point: element
    read, target = memory.reader(stretched(given, extents)), memory.type_of(dtype)
    if not given.ndim:
        element = convert(read([index(0)] * len(extents)), target)
        return lambda point: element
    return lambda point: convert(read(point), target)


def _broadcast(operands: Sequence[Any]) -> tuple[list[Value], list[Any]]:
    """The common extents, and the operands with those, apart from the ones that have no axes."""
    trace = current()
    was_careful = trace.is_careful
    # Unless all are in C order, the order of the result hangs on which ones broadcast.
    trace.is_careful &= all(is_c_ordered(x) for x in operands if isinstance(x, Array))
    try:
        extents = common_extents([extents_of(operand) for operand in operands])
        return extents, [stretched(x, extents) if extents_of(x) else x for x in operands]
    finally:
        trace.is_careful = was_careful


def elementwise(
    kernel: Callable[..., Yields], operands: Sequence[Any], dtypes: Sequence[DType]
) -> list[Any]:
    """New arrays, laid out as NumPy would. If every operand is 0-d, NumPy scalars."""
    extents, wide = _broadcast(operands)
    readers = [reading(x, dtype, extents) for x, dtype in zip(wide, dtypes, strict=True)]

    def elements(point: Point) -> Yields:
        return kernel(*(read(point) for read in readers))

    if not extents:
        return [scalar_of(element) for element in as_values(elements([]))]
    order = memory.memory_order([x for x in wide if extents_of(x)])
    return memory.create_all(extents, elements, order)
