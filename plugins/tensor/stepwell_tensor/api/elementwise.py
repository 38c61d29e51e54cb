"""Apply scalar functions to tensors, with broadcasting. Element types are never promoted."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import Value, require
from stepwell.builder import Yields
from stepwell.structure import unwrap
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import index, select
from stepwell_arith import axioms as arith
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.operators import convert
from stepwell_arith.types import F64, NumberType, is_scalar
from stepwell_buffer.shaped import extents_of, shape_of
from stepwell_tensor import builders, composites
from stepwell_tensor.api.arguments import Extents, as_extents, as_scalar, element_type, rank_of
from stepwell_tensor.axioms import TensorType, is_tensor


def _is_stretched(extent: Value, part: Value) -> bool:
    """Whether the extent is already the common one of this part and another."""
    made = extent.made_by(select)
    if made is None or part not in made.operands[1:]:
        return False
    return made.operands[0] is made.operands[2].eq(1)


def _common_extent(a: Value, b: Value) -> Value:
    """What two extents broadcast to, if they do."""
    for one, other in ((a, b), (b, a)):
        if other.constant == 1 or one.constant not in (None, 1) or _is_stretched(one, other):
            return one
    return choose(a.eq(1), b, a)


def common_extents(*shapes: Sequence[Value]) -> list[Value]:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=index(1))
    return [functools.reduce(_common_extent, column) for column in columns][::-1]


def stretch(x: Value, extents: Sequence[Value]) -> Value:
    if extents_of(x) == list(extents):
        return x
    return composites.broadcast(x, *extents, type=TensorType(x.type.element, shape_of(extents)))


def broadcast_to(x: Value, shape: Extents) -> Value:
    """Add leading axes and repeat those of extent 1."""
    rank_of(x)
    return stretch(x, as_extents(shape))


def broadcast_arrays(*tensors: Value) -> list[Value]:
    """The tensors, stretched to one shape."""
    extents = common_extents(*(extents_of(x) for x in tensors))
    return [stretch(x, extents) for x in tensors]


def map(function: Callable[..., Yields], *operands: Any) -> Any:
    """Apply a function of scalars at each point. One that gives several values makes a tuple.

    Operands are tensors, scalar values and Python numbers, which take the type of the last value.
    """
    values = [x for x in operands if isinstance(x, Value)]
    tensors = list(filter(is_tensor, values))
    require(tensors, "no operand is a tensor")
    extents = common_extents(*(extents_of(x) for x in tensors))
    stretched = {x: stretch(x, extents) for x in tensors}
    element = [x.type if is_scalar(x.type) else x.type.element for x in _typed(values)][-1]

    def read(x: Any, at: Sequence[Value]) -> Value:
        return stretched[x][at] if _is_tensor(x) else as_scalar(x, element)

    return unwrap(
        builders.generate(extents, lambda *at: function(*(read(x, at) for x in operands)))
    )


def _typed(values: Sequence[Value]) -> list[Value]:
    return [x for x in values if is_tensor(x) or is_scalar(x.type)]


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Value) and is_tensor(given)


def _lifted(function: Callable[..., Value]) -> Callable[..., Value]:
    return functools.partial(map, function)


exp, log, tanh = _lifted(elementary.exp), _lifted(elementary.log), _lifted(elementary.tanh)
sqrt, minimum, maximum = _lifted(arith.sqrt), _lifted(arith.minimum), _lifted(arith.maximum)


def where(condition: Value, x: Any, y: Any) -> Value:
    """x where the condition holds, else y. Two Python numbers give float64."""
    if not (isinstance(x, Value) or isinstance(y, Value)):
        y = arith.constant(y, F64)
    return _lifted(arith.select)(condition, x, y)


def astype(x: Value, dtype: Any) -> Value:
    """Convert each element."""
    return _lifted(lambda element: convert(element, element_type(dtype)))(x)


TensorType.operators.update({name: _lifted(each) for name, each in NumberType.operators.items()})
