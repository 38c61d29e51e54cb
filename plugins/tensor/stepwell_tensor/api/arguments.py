"""Read arguments as NumPy does, and refuse those that cannot be right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Type, Value, require
from stepwell_affine.axioms import INDEX, Index, from_int, index, to_int
from stepwell_arith.axioms import constant
from stepwell_arith.operators import convert
from stepwell_arith.types import I64, from_dtype, is_complex, kind_of
from stepwell_buffer.shaped import require_shaped
from stepwell_tensor.axioms import TensorType
from stepwell_tensor.failures import MISMATCH, Failure

type Axes = int | Sequence[int] | None
type Extents = Index | Sequence[Index]

_NEGATIVE = Failure("ValueError", "an extent cannot be {}")


def demand(failure: Failure, condition: Value, *details: Index) -> None:
    """An `IRError` now if the condition is known to be false, or else a check."""
    shown = ["?" if (known := index(each).constant) is None else known for each in details]
    require(condition.constant is not False, failure.message.format(*shown))
    failure.unless(condition, *details)


def same_extent(ours: Value, theirs: Value) -> Value:
    demand(MISMATCH, ours.eq(theirs), ours, theirs)
    return ours if theirs.constant is None else theirs


def rank_of(x: Value) -> int:
    require(isinstance(x, Value), f"{x!r} is not a tensor; `literal` makes one of an array")
    return len(require_shaped(x.type, TensorType).shape)


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of bounds for a tensor of rank {rank}")
    return axis % rank


def axes_in(axes: Axes, rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in listed(range(rank) if axes is None else axes)]
    require(len(set(found)) == len(found), "an axis is repeated")
    return found


def listed(given: Any, count: int = 1) -> list[Any]:
    """A sequence as it is, and anything else `count` times."""
    return list(given) if isinstance(given, Sequence) else [given] * count


def as_index(given: Any) -> Value:
    """An index from one, from an integer, or from an integer value."""
    if isinstance(given, Value) and given.type is not INDEX:
        require(kind_of(given.type) in "iu", f"expected an integer, found {given.type}")
        return from_int(convert(given, I64))
    require(isinstance(given, Value | int | np.integer), f"expected an integer, found {given!r}")
    return given if isinstance(given, Value) else index(int(given))


def as_extents(given: Extents) -> list[Value]:
    extents = [as_index(each) for each in listed(given)]
    for extent in extents:
        demand(_NEGATIVE, extent >= 0, extent)
    return extents


def element_type(dtype: Any) -> Type:
    found = dtype if isinstance(dtype, Type) else from_dtype(np.dtype(dtype))
    require(found and not is_complex(found), f"there are no tensors of {dtype}")
    assert found
    return found


def as_scalar(given: Any, element: Type) -> Value:
    """A value as it is, an index as a number, and a Python number as a constant of the type."""
    if isinstance(given, Value):
        return convert(to_int(given), element) if given.type is INDEX else given
    require(np.isscalar(given), f"{given!r} is not a number; `literal` makes a tensor of an array")
    is_lossy = kind_of(element) != "f" and isinstance(given, float | np.floating)
    require(not is_lossy, f"{given} is not of {element}; convert the tensor with `astype`")
    return constant(given, element)
