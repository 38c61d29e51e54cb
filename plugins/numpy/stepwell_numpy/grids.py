"""`np.mgrid`, `np.ogrid`, `np.r_` and `np.c_`, which are subscripted instead of called."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from stepwell_affine.algebra import choose
from stepwell_arith import axioms as arith
from stepwell_numpy import creation
from stepwell_numpy.control import either
from stepwell_numpy.failures import attempt
from stepwell_numpy.joining import as_column, at_least, concatenate, stack
from stepwell_numpy.operands import as_array, extents_of, promotable, stretched, unlisted
from stepwell_numpy.operators import binary, unary
from stepwell_numpy.python_numbers import as_float
from stepwell_numpy.scalars import as_index, number_of, to_int_checked
from stepwell_numpy.shapes import new_extents, relabelled
from stepwell_numpy.table import SUBSCRIPTS
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import python_type


class _Line:
    """One slice. An imaginary step is a number of points, of which the last is the stop."""

    def __init__(self, key: Any) -> None:
        if not isinstance(key, slice) or key.stop is None:
            refuse("a grid takes slices that have a stop")
        self.start, self.stop = 0 if key.start is None else key.start, key.stop
        self.step = 1 if key.step is None else key.step
        self.is_counted = issubclass(python_type(self.step), complex | np.complexfloating)
        self.step = unary(operator.abs, self.step) if self.is_counted else self.step
        self.numbers = [self.start, self.stop, self.step]
        if any(extents_of(unlisted(number)) for number in self.numbers):
            refuse("a grid between arrays is not supported")

    def count(self) -> Any:
        if self.is_counted:
            return number_of(to_int_checked(as_float(self.step)))
        span = binary(operator.sub, self.stop, self.start)
        if python_type(span) is int and type(self.step) is int and self.step == 1:
            return span
        steps = binary(operator.truediv, span, self.step)
        return number_of(to_int_checked(arith.ceil(as_float(steps))))

    def points(self, dtype: Any) -> Any:
        count, step = self.count(), self.step
        if self.is_counted:
            span = binary(operator.sub, self.stop, self.start)
            gaps = as_index(count) - 1
            step = binary(
                operator.truediv, span, number_of(as_float(number_of(choose(gaps.eq(0), 1, gaps))))
            )
            step = either(gaps.eq(0), lambda: python_type(step)(1), lambda: step)
        scaled = binary(operator.mul, creation.arange(count, dtype=dtype), step)
        return binary(operator.add, scaled, self.start)


def _grid(is_sparse: bool, key: Any) -> Any:
    lines = [_Line(part) for part in (key if isinstance(key, tuple) and key else [key])]
    dtype = np.result_type(0, *(promotable(number) for line in lines for number in line.numbers))
    if not isinstance(key, tuple):
        return lines[0].points(dtype) if lines[0].is_counted else creation.arange(*lines[0].numbers)
    if dtype.kind not in "if" or dtype.itemsize != 8:
        refuse(f"a grid of {dtype} is not supported", "convert it afterwards")
    axes = [relabelled(line.points(dtype), [n], range(len(lines))) for n, line in enumerate(lines)]
    if is_sparse:
        return tuple(axes)
    extents = new_extents([line.count() for line in lines])
    whole = [stretched(axis, extents) for axis in axes]
    return creation.ascontiguousarray(stack(whole))


def _piece(item: Any) -> Any:
    if isinstance(item, str):
        refuse("np.r_ and np.c_ take no string", "use np.concatenate")
    if not isinstance(item, slice):
        return unlisted(item)
    line = _Line(item)
    if line.is_counted:
        return creation.linspace(line.start, line.stop, line.count())
    return creation.arange(*line.numbers)


def _joined(as_columns: bool, key: Any) -> Any:
    """Unlike in `concatenate`, Python numbers adapt to the dtype of the arrays."""
    pieces = [_piece(item) for item in (key if isinstance(key, tuple) else [key])]
    dtype = attempt(np.result_type, *map(promotable, pieces))
    arrays = [at_least(1, creation.asarray(as_array(piece, dtype), dtype)) for piece in pieces]
    if as_columns:
        return concatenate([as_column(array) for array in arrays], -1)
    return concatenate(arrays)


SUBSCRIPTS[type(np.r_)] = partial(_joined, False)
SUBSCRIPTS[type(np.c_)] = partial(_joined, True)
SUBSCRIPTS[type(np.mgrid)] = partial(_grid, False)
SUBSCRIPTS[type(np.ogrid)] = partial(_grid, True)
