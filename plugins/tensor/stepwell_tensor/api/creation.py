"""Make tensors from nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.axioms import Index
from stepwell_buffer.shaped import shape_of
from stepwell_tensor import axioms, builders, composites
from stepwell_tensor.api.arguments import Extents, as_extents, as_scalar, element_type
from stepwell_tensor.axioms import TensorType


def tensor_type(dtype: Any, *shape: int | None) -> TensorType:
    """The type of a parameter. None is an extent that is known only at run time."""
    return TensorType(element_type(dtype), shape)


def literal(data: Any, dtype: Any = None) -> Value:
    """Constant data, from anything that `numpy.asarray` takes."""
    array = np.asarray(data, None if dtype is None else tensor_type(dtype).port.dtype)
    type = tensor_type(array.dtype, *array.shape)
    return axioms.literal(data=tuple(array.ravel().tolist()), type=type)


def full(shape: Extents, value: Any, dtype: Any = None) -> Value:
    """One number everywhere. Without `dtype`, the elements have the type of that number."""
    if dtype is None:
        dtype = value.type.port.dtype if isinstance(value, Value) else np.asarray(value).dtype
    extents, element = as_extents(shape), element_type(dtype)
    type = TensorType(element, shape_of(extents))
    return composites.splat(as_scalar(value, element), *extents, type=type)


def zeros(shape: Extents, dtype: Any = np.float64) -> Value:
    """Zero everywhere."""
    return full(shape, 0, dtype)


def generate(shape: Extents, element: Callable[..., Value]) -> Value:
    """The tensor whose elements are `element(*coordinates)`. Its reads are not checked."""
    return builders.generate(as_extents(shape), element)[0]


def arange(stop: Index, dtype: Any = np.int64) -> Value:
    """0, 1 and so on, below `stop`."""
    return generate([stop], lambda i: as_scalar(i, element_type(dtype)))
