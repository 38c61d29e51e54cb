"""What buffers and tensors have in common: an element type, extents, and coordinates into them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from stepwell import Axiom, Function, Interface, Op, Port, Replacement, Shape, Type, Value, require
from stepwell_affine.axioms import INDEX, Index, index, require_indices
from stepwell_affine.ranges import BOUNDS, MAX_EXTENT, Bounds, at_most, less
from stepwell_arith.types import dtype_of, is_scalar
from stepwell_mem.memory import MemoryFault

EXTENTS: Interface[Callable[[Op], Sequence[Value] | Value]] = Interface(
    "The extents of an op's shaped results, or an operand that has the same ones."
)


class ShapedType(Type):
    element: Any
    shape: Shape
    dim: ClassVar[Axiom]

    def __post_init__(self) -> None:
        require(is_scalar(self.element), "the element must be a number or a bool")
        fits = isinstance(self.shape, tuple) and all(
            n is None or (type(n) is int and 0 <= n < 2**63) for n in self.shape
        )
        require(fits, "the shape must list extents, with ? for one known only at run time")

    @property
    def port(self) -> Port:
        return Port(dtype_of(self.element).name, self.shape)

    def literal(self, value: Any) -> Any:
        require(isinstance(value, np.ndarray), f"{self} has no constants")
        return value


def shape_of(extents: Sequence[Index]) -> Shape:
    return tuple(index(extent).constant for extent in extents)


def extents_of(value: Value) -> list[Value]:
    shape = enumerate(value.type.shape)
    return [value.type.dim(value, axis=axis) if n is None else index(n) for axis, n in shape]


def are_in_range(coordinates: Sequence[Value], extents: Sequence[Index | None]) -> bool:
    """Whether ranges prove it, wherever these values exist."""
    pairs = zip(coordinates, extents, strict=True)
    return all(n is not None and at_most(0, at) and less(at, n) for at, n in pairs)


def define_dim(name: str, kind: type[ShapedType]) -> Axiom:
    def dim(shaped: Type, *, axis: int) -> Type:
        """The extent of one axis."""
        rank = len(require_shaped(shaped, kind).shape)
        require(type(axis) is int and 0 <= axis < rank, f"{shaped} has no axis {axis}")
        return INDEX

    dim.__module__ = kind.__module__
    kind.dim = Axiom(name, dim, floats=True, semantics=lambda array, axis: array.shape[axis])
    kind.dim.normalizer(_fold_dim)
    BOUNDS.implement(kind.dim)(lambda op, value: Bounds([0], [MAX_EXTENT]))
    return kind.dim


def _fold_dim(op: Op) -> Replacement:
    (shaped,), axis = op.operands, int(op.attrs["axis"])
    if shaped.type.shape[axis] is not None:
        return index(shaped.type.shape[axis])
    found = _source_of_extents(shaped)
    if not isinstance(found, Value):
        return found[axis]
    return None if found is shaped else op.axiom(found, axis=axis)


def _source_of_extents(shaped: Value) -> Sequence[Value] | Value:
    """The extents, or else the oldest value that is known to share them."""
    found: Sequence[Value] | Value = shaped
    while isinstance(found, Value) and (op := found.op) and not found.is_param:
        if found.memo is not None:
            found = found.memo
            break
        if not (known := EXTENTS.get(op.axiom)):
            break
        found = known(op)
    shaped.memo = found  # so that a long chain of updates is followed once
    return found


def require_shaped(type: Type, kind: type[ShapedType]) -> ShapedType:
    require(isinstance(type, kind), f"{type} is not a {kind.keyword}")
    assert isinstance(type, ShapedType)
    return type


def require_coordinates(shaped: ShapedType, coordinates: Sequence[Type]) -> Any:
    """For type rules: there is one index for each axis. Returns the element type."""
    require(len(coordinates) == len(shaped.shape), f"{shaped} needs one index for each axis")
    require_indices(*coordinates)
    return shaped.element


def trailing_extents(op: Op) -> Sequence[Value]:
    """For ops whose last operands are the extents of their results."""
    return op.operands[len(op.operands) - len(op.result.type.shape) :]


def verify_extents(op: Op, function: Function) -> None:
    """For ops that have `trailing_extents`."""
    shape, given = op.result.type.shape, trailing_extents(op)
    for axis, (declared, extent) in enumerate(zip(shape, given, strict=True)):
        require(declared in (None, extent.constant), f"axis {axis} needs the constant {declared}")


def inside(array: np.ndarray[Any, Any], coordinates: tuple[int, ...]) -> tuple[int, ...]:
    """For semantics: the coordinates, which a correct program keeps in range."""
    for at, extent in zip(coordinates, array.shape, strict=True):
        if not 0 <= at < extent:
            raise MemoryFault(f"{list(coordinates)} lies outside the extents {list(array.shape)}")
    return coordinates
