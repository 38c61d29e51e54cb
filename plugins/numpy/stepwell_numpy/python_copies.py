"""The `copy` module."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from stepwell.nesting import is_nest, rebuilt
from stepwell_numpy import (
    creation,
    objects,
)
from stepwell_numpy.constants import computed
from stepwell_numpy.containers import fresh, owned
from stepwell_numpy.control import over_options
from stepwell_numpy.expressions import Closure
from stepwell_numpy.failures import ensure
from stepwell_numpy.iteration import (
    collected,
    items_of,
    mapped,
)
from stepwell_numpy.table import implements, implements_if_present
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    Array,
    Instance,
    Scalar,
    Symbolic,
    is_growing,
    parts_of,
    python_type,
)

_COPY_HOOKS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__")


@implements(copy.copy)
def _shallow_copy(x: Any) -> Any:
    return _copied(x, lambda part: part)


@implements(copy.deepcopy)
def _deep_copy(x: Any) -> Any:
    memo: dict[int, Any] = {}

    def deep(value: Any) -> Any:
        if id(value) not in memo:
            memo[id(value)] = value, over_options(partial(_copied, inner=deep), value)
        return memo[id(value)][1]

    return deep(x)


def _replaced(obj: Any, /, **changes: Any) -> Any:
    if dataclasses.is_dataclass(python_type(obj)):
        own = getattr(python_type(obj), "__replace__", None)
        if getattr(own, "__module__", None) == dataclasses.__name__:
            return objects.replaced(obj, **changes)
    name = "_replace" if is_nest(obj) and hasattr(obj, "_fields") else "__replace__"
    ensure(hasattr(python_type(obj), name), TypeError, "replace() does not support this object")
    return current().call(current().attribute(obj, name), (), changes)


implements_if_present(copy, "replace", _replaced)


def _copied(value: Any, inner: Callable[[Any], Any]) -> Any:
    if isinstance(value, Array):
        return creation.copy(value)
    if is_growing(value):
        return collected(mapped(inner, items_of(value)))
    if is_nest(value):
        return owned(rebuilt(fresh(value), [inner(part) for part in parts_of(value)]))
    has_hook = any(objects.has_special(value, name) for name in _COPY_HOOKS)
    if isinstance(value, Instance) and not has_hook and objects.played_type(value) is value.label:
        held = {name: inner(part) for name, part in fresh(value.attributes).items()}
        return Instance(value.label, (owned(held, has_slots=True),))
    if isinstance(value, Scalar | Closure):
        return value
    if isinstance(value, Symbolic):
        refuse(f"copying this {python_type(value).__name__} is not supported")
    return computed(lambda same: same, value)
