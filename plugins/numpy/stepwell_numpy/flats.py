"""`a.flat`, and the functions that write by flat position."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell_numpy import creation, indexing
from stepwell_numpy.failures import ensure
from stepwell_numpy.library_calls import Row
from stepwell_numpy.operands import as_array, extents_of, unlisted
from stepwell_numpy.scalars import is_integer
from stepwell_numpy.shapes import ravel, reshaped
from stepwell_numpy.table import ATTRIBUTES, implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, Compound


class Flat(Compound):
    """Its one part is the array."""

    stands_for = np.flatiter

    def for_reading(self, key: Any = 0) -> Array:
        if isinstance(key, tuple) or key is None:
            refuse("`flat` takes one index")
        flat = ravel(self.parts[0])
        return flat if is_integer(key) else creation.copy(flat)

    def write(
        self, key: Any, value: Any, get_item: Callable[..., Any], set_item: Callable[..., None]
    ) -> None:
        self.for_reading(key)
        if extents_of(value := unlisted(value)):
            places = get_item(self.for_reading(), key)
            values = ravel(value)
            if not (extents_of(places) and current().equal(places.count, values.count)):
                refuse("`flat` takes a number, or as many numbers as it selects", "use np.put")
            value = reshaped(values, places.extents)
        set_item(flat := ravel(array := self.parts[0]), key, value)
        if flat.base is not array.base:
            indexing.assign(array, reshaped(flat, array.extents))


ATTRIBUTES["flat"] = lambda a: Flat(None, (as_array(a),))


def _through_copy(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> None:
    """A library call may not write to its arguments."""
    ensure(isinstance(a, Array), TypeError, "the first argument must be an array")

    def changed(array: Any, *args: Any, **kwargs: Any) -> Any:
        function(copy := array.copy(), *args, **kwargs)
        return copy

    row = Row(lambda array, ind=None, v=None, mode=None: array.shape, _SAMPLES.get(function, {}))
    indexing.assign(a, row.of(changed, f"numpy.{function.__name__}")(a, *args, **kwargs))


_SAMPLES: dict[Any, Any] = {np.put: {"ind": 0}}
implements(np.put, method="put")(partial(_through_copy, np.put))
for _function in (np.putmask, np.place):
    implements(_function)(partial(_through_copy, _function))
