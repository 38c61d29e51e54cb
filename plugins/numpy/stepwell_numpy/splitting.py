"""Split arrays into views."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_numpy.control import either
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.indexing import get_item
from stepwell_numpy.iteration import Items, collected, unrolled
from stepwell_numpy.joining import along
from stepwell_numpy.operands import (
    as_array,
    extents_of,
    is_listed,
    require_equal,
)
from stepwell_numpy.scalars import as_index, constant_int, is_integer, number_of
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array


def _split(must_be_even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not isinstance(ary, Array):
        refuse("only an array can be split", "call np.asarray on it")
    axis = constant_int(axis, "an axis")
    extent = attempt(ary.extents.__getitem__, axis)
    given = indices_or_sections
    amount = (
        extents_of(given)[0]
        if extents_of(given)
        else as_index(given)
        if is_integer(given)
        else index(0)
    )
    if amount.constant is None and current().example(amount) is None:
        return _split_at_run_time(must_be_even, ary, axis % ary.ndim, given, amount)
    if is_listed(indices_or_sections) or extents_of(indices_or_sections):
        ends = [0, *unrolled(indices_or_sections), None]
    elif is_integer(indices_or_sections):
        count = constant_int(indices_or_sections, "the number of sections")
        ensure(count != 0 or not must_be_even, ZeroDivisionError, "integer modulo by zero")
        ensure(count > 0, ValueError, "number sections must be larger than 0.")
        size, longer = extent // count, extent % count
        if must_be_even:
            require_equal(longer, index(0), "array split does not result in an equal division")
            longer = index(0)
        ends = [number_of(size * n + minimum(longer, n)) for n in unrolled(range(count + 1))]
    else:
        refuse("the number of sections must be an integer", "convert it with int()")
    return [along(ary, axis % ary.ndim, *pair) for pair in itertools.pairwise(ends)]


def _split_at_run_time(must_be_even: bool, ary: Array, axis: int, given: Any, amount: Value) -> Any:
    extent, has_ends = ary.extents[axis], bool(extents_of(given))
    if not has_ends:
        ensure(amount.ne(0) | (not must_be_even), ZeroDivisionError, "integer modulo by zero")
        ensure(amount > 0, ValueError, "number sections must be larger than 0.")
        is_fair = (extent % maximum(amount, 1)).eq(0) | (not must_be_even)
        ensure(is_fair, ValueError, "array split does not result in an equal division")

    def end(n: Value) -> Any:
        if not has_ends:
            size, longer = extent // maximum(amount, 1), extent % maximum(amount, 1)
            return number_of(size * n + minimum(longer, n))
        inner = lambda: number_of(as_index(get_item(given, number_of(n - 1))))  # noqa: E731
        return either((n > 0) & (n <= amount), inner, lambda: number_of(choose(n > 0, extent, 0)))

    part = lambda n: along(ary, axis, end(n), end(n + 1))  # noqa: E731
    return collected(Items(list, index(0), amount + int(has_ends), part, ()))


def _split_along(axis: int, least_rank: int, ary: Any, indices_or_sections: Any) -> Any:
    rank = as_array(ary).ndim
    ensure(rank >= least_rank, ValueError, f"this split needs {least_rank} or more dimensions")
    return _split(True, ary, indices_or_sections, min(axis, rank - 1))


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))
implements(np.vsplit)(partial(_split_along, 0, 2))
implements(np.hsplit)(partial(_split_along, 1, 1))
implements(np.dsplit)(partial(_split_along, 2, 3))
