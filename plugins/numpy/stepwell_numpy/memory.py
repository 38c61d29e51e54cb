"""Read, write and make arrays. A write gives the base its next version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell.builder import Yields
from stepwell_affine.algebra import delinearize
from stepwell_affine.axioms import index, likely
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_numpy.failures import attempt, fail
from stepwell_numpy.trace import Untracked, current, refuse
from stepwell_numpy.values import Array, Base, DType, element_type, whole
from stepwell_tensor import builders

type Point = Sequence[Value]
type Reader = Callable[[Point], Value]

_TYPICAL_EXTENT = 1009
_SHORT_AXIS = 16
_UNTRACKED = "copy one of them with .copy(), or choose between values with np.where"


def type_of(dtype: DType) -> Any:
    found = element_type(dtype)
    if found is None:
        refuse(f"the dtype {dtype} is not supported", "use bool, an integer, float or complex type")
    return found


def summed_in(dtype: DType) -> DType:
    """NumPy keeps a sum of float16 in float32, and rounds only the result."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def new_token() -> Base:
    token, nothing = Base(None, ()), index(0)
    current().versions[token] = nothing
    return token


def require_fresh(base: Base) -> None:
    is_stale = base in current().stale
    if is_stale and base.type is None:
        cause = "this list or dict, or an item of it, may have been changed under another name"
        hint = "put a .copy() in the list, and change only a .copy() of what is in it"
        raise Untracked(cause + ", and that cannot be tracked", active().location, hint)
    if is_stale:
        cause = (
            "this array may be the same memory as one that was written, depending on a branch or "
            "a loop, and that cannot be tracked"
        )
        raise Untracked(cause, active().location, _UNTRACKED)


def version(base: Base) -> Value:
    require_fresh(base)
    base.last_read = next(current().clock)
    return current().versions[base]


def place(array: Array, point: Point) -> list[Value]:
    """The base's coordinates of one of the array's elements."""
    found = array.layout.moved(point)
    if array.layout.is_flat:
        return delinearize(found[0], array.base.extents)
    return [index(at) for at in found]


def reader(array: Array) -> Reader:
    """Reads the array as it is now."""
    tensor = version(array.base)
    return lambda point: tensor[place(array, point)]


def _spread(extents: Sequence[Value], axes: Sequence[int], coordinates: Point) -> list[Value]:
    point = [index(0)] * len(extents)
    for axis, coordinate in zip(axes, coordinates, strict=True):
        point[axis] = coordinate
    return point


def stored_axes(extents: Sequence[Value], order: Sequence[int] | None) -> list[int]:
    """Axes of extent 1 take no part in a tensor."""
    return [
        a for a in (range(len(extents)) if order is None else order) if extents[a].constant != 1
    ]


def adopt(tensor: Value, extents: Sequence[Value], axes: Sequence[int]) -> Array:
    """A new array over a tensor, whose axes are these axes of the array."""
    base = Base(tensor.type, tuple(extents[axis] for axis in axes))
    current().versions[base] = tensor
    return whole(base, extents, axes)


def _specialize_on_short_axes(extents: Sequence[Value]) -> None:
    """Beside a long axis, one of a few elements is several times as fast if its extent is known."""
    if len(extents) > 1 and any(extent.constant is None for extent in extents):
        sizes = [current().example(extent) or 0 for extent in extents]
        for extent, size in zip(extents, sizes, strict=True):
            if 0 < size <= _SHORT_AXIS and max(sizes) >= _SHORT_AXIS**2:
                current().specialize_on(extent)


def create_all(
    extents: Sequence[Value],
    elements: Callable[[Point], Yields],
    order: Sequence[int] | None = None,
) -> list[Array]:
    """New arrays, with their axes in memory in `order`, outermost first."""
    axes = stored_axes(extents, order)
    grid = [extents[axis] for axis in axes]
    _specialize_on_short_axes(grid)
    tensors = builders.generate(grid, lambda *at: elements(_spread(extents, axes, at)))
    return [adopt(tensor, extents, axes) for tensor in tensors]


def create(extents: Sequence[Value], element: Reader, order: Sequence[int] | None = None) -> Array:
    return create_all(extents, element, order)[0]


def copied(array: Array) -> Array:
    """A new array, whose axes lie in memory as this one's do."""
    return create(array.extents, reader(array), memory_order([array]))


def store(array: Array, element: Reader) -> None:
    """Write each element of a view. `element` sees all arrays as they were before."""
    trace, base = current(), array.base
    if not array.writeable:
        trace.relies_on_read_only = True
        fail(ValueError, "assignment destination is read-only")
    invalidate_links(base)
    axes = stored_axes(array.extents, memory_order([array]))
    grid = [array.extents[axis] for axis in axes]

    def change(*coordinates: Value) -> tuple[Value, Point]:
        point = _spread(array.extents, axes, coordinates)
        return element(point), place(array, point)

    old = version(base)
    if (
        not base.origins
        and array.is_same_view(whole(base, array.extents, axes))
        and grid == [*base.extents]
    ):
        new = builders.generate(grid, lambda *at: change(*at)[0], old.type.shape)[0]
    else:
        new = builders.update(old, grid, change, in_place=bool(base.origins))
    trace.versions[base] = new
    trace.written |= base.origins


def has_known_order(array: Array) -> bool:
    """Whether its strides are surely those that NumPy would have given it."""
    is_input = array.base.which is not None and array.base.which.constant is not None
    return is_input or not current().guesses_orders or len(stored_axes(array.extents, None)) < 2


def copy_or_view(array: Array, order: Sequence[int] | None = None) -> Array:
    """A copy, where only the run would tell whether NumPy gives a copy or a view."""
    return linked(create(array.extents, reader(array), order), array)


def linked(copy: Array, array: Array) -> Array:
    """A copy that stands for a view of the array. After a write to one, the other is refused."""
    copy.base.is_copy = True
    link(copy.base, array.base)
    return copy


def link(base: Base, to: Base) -> None:
    """Note that a base may be another, or any that the other may be."""
    now = next(current().clock)
    for other in [to, *to.links]:
        if other is not base:
            base.links[other] = other.links[base] = now


def invalidate_links(base: Base) -> None:
    """A base that may be the same memory holds the old values, so it must never be read again.

    The caller's memory is written in place, so there it must not have been read before either.
    """
    for other, since in base.links.items():
        was_read = other.last_read > since and not other.is_detached
        is_in_use = base.origins & other.origins and was_read
        if is_in_use or (other.origins and base.is_copy):
            cause = (
                "this array may be an argument that is also used by another name, depending on a "
                "branch or a loop, and a write to it cannot be tracked"
            )
            error = Untracked(cause, active().location, _UNTRACKED)
            error.wants_copies = bool(is_in_use)
            raise error
    if base.links:
        current().stale |= {*base.links}


def size_hint(number: Form) -> int:
    """What an index is in the call being compiled, with guesses for what that does not settle."""
    trace, total = current(), 0
    for monomial, coefficient in number.terms.items():
        for atom in monomial:
            if atom.made_by(likely):  # whether an axis moves, if that is not known
                continue
            known = trace.example(atom)
            coefficient *= _TYPICAL_EXTENT if known is None else _at_least_two(int(known))
        total += coefficient
    return total


def _at_least_two(number: int) -> int:
    """The order of axes must not hang on an extent that happens to be 0 or 1 in this call."""
    return number if abs(number) > 1 else 2


def memory_order(arrays: Sequence[Array]) -> list[int]:
    """The order of axes, outermost first, that NumPy gives a result of arrays of one shape.

    An axis moves inwards past another only if no operand has it further out.
    """
    if arrays[0].ndim < 2:
        return list(range(arrays[0].ndim))
    strides = [
        [
            0 if extent.constant == 1 else abs(size_hint(step))
            for extent, step in zip(array.extents, array.steps, strict=True)
        ]
        for array in arrays
    ]
    inner_first: list[int] = []
    for axis in reversed(range(arrays[0].ndim)):
        position = len(inner_first)
        for at in reversed(range(len(inner_first))):
            votes = [
                s[inner_first[at]] > s[axis] for s in strides if s[axis] and s[inner_first[at]]
            ]
            if not all(votes):
                break
            position = at if votes else position
        inner_first.insert(position, axis)
    return inner_first[::-1]


def dense_steps(extents: Sequence[Value]) -> list[Form]:
    """The strides of a C-ordered array, in elements."""
    steps = [Form.of(1)]
    for extent in reversed(extents):
        steps.append(steps[-1] * form(extent))
    return steps[-2::-1] if extents else []


def dtype_from(given: Any) -> DType:
    """A dtype that the compiler has elements for, from whatever NumPy accepts as one."""
    if isinstance(given, Array):
        fail(TypeError, "Cannot construct a dtype from an array")
    dtype: DType = attempt(np.dtype, given)
    type_of(dtype)
    return dtype
