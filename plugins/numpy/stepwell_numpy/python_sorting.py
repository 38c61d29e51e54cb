"""`sorted`, on which the methods and functions that sort lists rest."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stepwell_numpy import (
    lists,
    prelude,
)
from stepwell_numpy.constants import computed
from stepwell_numpy.control import over_options
from stepwell_numpy.iteration import (
    collected,
    items_of,
    mapped,
)
from stepwell_numpy.library_calls import Row
from stepwell_numpy.operands import as_array
from stepwell_numpy.scalars import constant_flag
from stepwell_numpy.table import implements, traced
from stepwell_numpy.templates import ScalarSlot
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import (
    is_constant,
    is_growing,
    python_type,
)


def _python_order(reverse: bool, *columns: Any) -> Any:
    parts = (list(each) if each.dtype.kind == "c" else each.tolist() for each in columns)
    listed = list(zip(*parts, strict=True))
    return np.array(sorted(range(len(listed)), key=listed.__getitem__, reverse=reverse), np.intp)


def _columns(keys: Any) -> list[Any]:
    """Each part of tuples on its own, as one array for all would round large integers."""
    samples = keys[0].samples if is_growing(keys) else keys
    widths = {len(key) if isinstance(key, tuple) else 0 for key in samples}
    if len(widths) > 1:
        refuse("sorting tuples of different lengths is not supported")
    kinds = {python_type(key) for each in samples for key in getattr(each, "options", [each])}
    if {int, float} <= kinds:  # one array would round the integers
        return [
            lists.as_arrays(collected(mapped(traced(part), items_of(keys))), if_empty=float)
            for part in (prelude.nearest_float, prelude.rounding_error)
        ]
    if not any(widths):
        is_plain = is_growing(keys) and isinstance(keys[0].item, ScalarSlot)
        return [lists.as_arrays(keys, if_empty=keys[0].item.kind if is_plain else float)]
    parts = (mapped(operator.itemgetter(at), items_of(keys)) for at in range(widths.pop()))
    return [column for part in parts for column in _columns(collected(part))]


def _order_of(keys: Any, reverse: Any) -> Any:
    """Python itself sorts, so that ties and NaN come out as they do there."""
    is_reversed = constant_flag(reverse, "`reverse`")
    firsts = [key[0] for key in keys if type(key) is tuple and key and type(key[0]) is str]
    keys = firsts if len(set(firsts)) == len(keys) else keys  # as of a dict's items
    if is_constant(keys):
        return computed(
            lambda known: sorted(range(len(known)), key=known.__getitem__, reverse=is_reversed),
            keys,
        )
    order = Row(lambda reverse, *columns: columns[0].shape[:1]).of(_python_order, "sorted")
    return over_options(lambda *each: order(is_reversed, *map(as_array, each)), *_columns(keys))


implements(_order_of)(_order_of)
implements(sorted)(
    lambda iterable, /, *, key=None, reverse=False: traced(prelude.in_order)(
        _order_of, iterable, key, reverse
    )
)
