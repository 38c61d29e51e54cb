"""Tensors, and the few ops from which all array work is made.

A kernel's region reads other tensors with `get`, so its index maps are ordinary index arithmetic,
and it reduces with `affine.reduce`. Fusing is then a matter of inlining. Nothing here checks
bounds: whoever builds a `get` or a `set` checks what ranges cannot prove.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from stepwell import Effect, Op, Region, Type, Value, axiom, require
from stepwell.structure import Runnable, require_region, unwrap
from stepwell.verify import VERIFIES
from stepwell_affine.axioms import INDEX, require_indices
from stepwell_affine.loops import coordinate_bounds, grid
from stepwell_affine.ranges import BOUNDS
from stepwell_arith.types import dtype_of
from stepwell_buffer.axioms import BufferType, alloc, constant, coordinates
from stepwell_buffer.shaped import (
    EXTENTS,
    ShapedType,
    define_dim,
    inside,
    require_coordinates,
    require_shaped,
    verify_extents,
)

type Array = np.ndarray[Any, Any]


class TensorType(ShapedType):
    keyword = "tensor"
    operators: ClassVar[dict[str, Any]] = {}


dim = define_dim("tensor.dim", TensorType)


def frozen(array: Array) -> Array:
    """In the reference semantics only the caller's arrays are writeable."""
    array.flags.writeable = False
    return array


def _allocated(extents: Sequence[int], type: ShapedType) -> Any:
    assert alloc.evaluate
    return alloc.evaluate(*extents, type=BufferType(type.element, type.shape))


@axiom("tensor.empty")
def empty(*extents: Type, type: Type) -> Type:
    """A tensor whose elements may be anything."""
    require_coordinates(require_shaped(type, TensorType), extents)
    return type


empty.semantics(lambda *extents, type: frozen(_allocated(extents, type)))


@axiom("tensor.literal", floats=True)
def literal(*, data: tuple[Any, ...], type: Type) -> Type:
    """Constant elements, in row-major order."""
    tensor = require_shaped(type, TensorType)
    constant.type_rule(data=data, type=BufferType(tensor.element, tensor.shape))
    return tensor


@literal.semantics
def _(*, data: tuple[Any, ...], type: Any) -> Array:
    return frozen(np.array(data, dtype_of(type.element)).reshape(type.shape))


@axiom("tensor.generate", by_structure=True)
def generate(*extents: Type, regions: Sequence[Region], results: tuple[Type, ...]) -> Any:
    """Tensors of one shape, whose elements the region yields from their coordinates."""
    tensors = [require_shaped(type, TensorType) for type in results]
    require(len({tensor.shape for tensor in tensors}) == 1, "its results must have one shape")
    require_coordinates(tensors[0], extents)
    require_region(regions, extents, [tensor.element for tensor in tensors])
    require(not regions[0].effects, "its region may have no effects")
    return results


@generate.semantics
def _(*extents: int, regions: Sequence[Runnable], results: Sequence[ShapedType]) -> Any:
    arrays = [_allocated(extents, type) for type in results]
    for point in grid(extents):
        for array, element in zip(arrays, regions[0](*point), strict=True):
            array[point] = element
    return unwrap([frozen(array) for array in arrays])


EXTENTS.implement(empty, generate)(lambda op: op.operands)
VERIFIES.implement(empty, generate)(verify_extents)
BOUNDS.implement(generate)(lambda op, value: coordinate_bounds(op.operands, value))


@axiom("tensor.get", semantics=lambda tensor, *at: tensor[inside(tensor, at)])
def get(tensor: Type, *coordinates: Type) -> Any:
    """One element."""
    return require_coordinates(require_shaped(tensor, TensorType), coordinates)


def _effects_of_change(op: Op) -> int:
    return Effect.WRITE if op.attrs.get("in_place") else Effect.NONE


@axiom("tensor.set", effects=_effects_of_change)
def set_(tensor: Type, value: Type, *coordinates: Type, in_place: bool = False) -> Type:
    """The tensor with one element replaced.

    With `in_place`, a tensor that is an array of the Python caller changes too. A tensor that may
    be one must not be used again, by this name or by one that it had before a branch or a loop.
    Whether the result of a `call` is still the caller's array is unspecified.
    """
    element = require_coordinates(require_shaped(tensor, TensorType), coordinates)
    require(value is element, f"{tensor} cannot hold {value}")
    return tensor


@set_.semantics
def _(tensor: Array, value: Any, *at: int, in_place: bool = False) -> Array:
    return _changed(tensor, [(value, *at)], in_place)


@axiom("tensor.update", effects=_effects_of_change)
def update(tensor: Type, *extents: Type, regions: Sequence[Region], in_place: bool = False) -> Type:
    """`set` for a window: at each point of a grid, the region yields a value and its coordinates.

    No two points may give the same coordinates. The region sees the tensor as it was before.
    """
    target = require_shaped(tensor, TensorType)
    require_indices(*extents)
    require_region(regions, extents, [target.element, *[INDEX] * len(target.shape)])
    require(not regions[0].effects, "its region may have no effects")
    return target


@update.semantics
def _(tensor: Array, *extents: int, regions: Sequence[Runnable], in_place: bool = False) -> Array:
    return _changed(tensor, [regions[0](*point) for point in grid(extents)], in_place)


def _changed(tensor: Array, changes: Sequence[tuple[Any, ...]], in_place: bool) -> Array:
    result = tensor if in_place and tensor.flags.writeable else tensor.copy()
    for change in changes:
        result[inside(result, change[1:])] = change[0]
    return result if result is tensor else frozen(result)


EXTENTS.implement(set_, update)(lambda op: op.operands[0])
BOUNDS.implement(update)(lambda op, value: coordinate_bounds(op.operands[1:], value))
update.normalizer(lambda op: op.operands[0] if any(n.constant == 0 for n in op.operands) else None)
TensorType.operators["getitem"] = lambda tensor, at: get(tensor, *coordinates(at))


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)
