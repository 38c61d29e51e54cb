"""What looks at how an array lies in memory: `strides`, `as_strided` and `view`.

The last two give linked copies, so that a write to either side is refused if the other could tell.
"""

from __future__ import annotations

from typing import Any

from numpy.lib import stride_tricks

from stepwell_affine.algebra import maximum, minimum, product
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_arith.operators import convert, reinterpret
from stepwell_numpy import memory
from stepwell_numpy.failures import ensure
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.library_calls import Row
from stepwell_numpy.operands import as_array
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_index, number_of
from stepwell_numpy.shapes import new_extents
from stepwell_numpy.table import ATTRIBUTES, implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array


def _laid_out_as_in_numpy(a: Any) -> Array:
    array = as_array(a)
    if array.base.is_copy or not memory.has_known_order(array):
        refuse("the strides of this array are not known", "call np.ascontiguousarray on a copy")
    return array


def _strides(a: Any) -> tuple[Any, ...]:
    """An axis of extent 1 has the stride that it would have in C order."""
    array = _laid_out_as_in_numpy(a)
    steps = zip(array.extents, array.steps, memory.dense_steps(array.extents), strict=True)
    chosen = (dense if extent.constant == 1 else own for extent, own, dense in steps)
    return tuple(number_of(index(step * array.dtype.itemsize)) for step in chosen)


ATTRIBUTES["strides"] = _strides


@implements(stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, *, writeable: Any = True) -> Array:
    """Where NumPy would read past the array's memory, this raises."""
    array = _laid_out_as_in_numpy(x)
    extents = list(array.extents) if shape is None else new_extents(shape)
    steps = memory.dense_steps(extents) if shape is not None else array.steps
    if strides is not None:
        steps = [_in_elements(as_index(each), array.dtype.itemsize) for each in unrolled(strides)]
    ensure(len(steps) == len(extents), ValueError, "mismatch in length of strides and shape")
    start = array.flattened(array.layout.origin)
    low = high = index(start)
    for extent, step in zip(extents, steps, strict=True):
        reach = exact("mul", maximum(extent - 1, 0), index(step))
        low, high = exact("add", low, minimum(reach, 0)), exact("add", high, maximum(reach, 0))
    view = array.view(extents, steps=[(step,) for step in steps], origin=(start,), is_flat=True)
    is_inside = (low >= 0) & (high < index(product(array.base.extents)))
    ensure(is_inside | view.count.eq(0), ValueError, "as_strided reaches outside its array")
    return memory.copy_or_view(view, memory.memory_order([view]))


def _in_elements(stride: Any, size: int) -> Form:
    quotient, rest = form(stride).divide(Form.of(size))
    if rest != 0:
        refuse("a stride that may not be whole elements is not supported", "multiply by itemsize")
    return quotient


@implements(method="view")
def view(a: Any, dtype: Any = None) -> Any:
    if not isinstance(a, Array):
        refuse("a view of a NumPy scalar is not supported", "call np.asarray on it")
    wanted = a.dtype if dtype is None else memory.dtype_from(dtype)
    if wanted == a.dtype:
        return a.view(a.extents)
    is_simple = wanted.kind in "iuf" and a.dtype.kind in "biuf"
    if wanted.itemsize != a.dtype.itemsize or not is_simple:
        if not (a.ndim and memory.has_known_order(a)):
            refuse(f"viewing this array as {wanted} is not supported", "use a dtype of its size")
        copied = Row(is_strict=True).of(lambda x, dtype: x.view(dtype).copy(), "numpy.ndarray.view")
        return memory.linked(copied(a, wanted), a)
    cast = convert if a.dtype.kind == "b" else reinterpret
    read, target = memory.reader(a), memory.type_of(wanted)
    made = memory.create(a.extents, lambda at: cast(read(at), target), memory.memory_order([a]))
    return memory.linked(made, a)
