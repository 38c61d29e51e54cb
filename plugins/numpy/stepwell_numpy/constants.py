"""Which constants may be computed with while compiling, because they cannot change afterwards."""

from __future__ import annotations

import enum
import operator
import sys
from collections.abc import Callable
from types import EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from stepwell.nesting import is_nest, leaves_of
from stepwell_numpy.failures import attempt
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.trace import refuse

IMMUTABLE = (
    *(int, float, complex, str, bytes, range, slice, frozenset, FrozenDict, enum.Enum),
    *(np.generic, np.dtype, np.finfo, np.iinfo, type(sys.float_info)),
)
_MOST_BITS = 1 << 20
_STATELESS = (NoneType, EllipsisType, type, FunctionType, ModuleType, np.ufunc)


def computed(action: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`attempt`, for an action that looks inside its arguments."""
    for leaf in leaves_of((args, kwargs)):
        if not isinstance(leaf, IMMUTABLE + _STATELESS):
            refuse(
                f"computing with a {type(leaf).__name__} is not supported, as it may change",
                "use numbers, strings, tuples, lists, dicts and arrays",
            )
    if _bits_of_result(action, args) > _MOST_BITS:
        refuse(f"this integer would have more than {_MOST_BITS:,} bits", "use a float")
    found = attempt(action, *args, **kwargs)
    _require_frozen_through(found)
    return found


def _require_frozen_through(value: Any) -> None:
    """A `frozendict` is a constant, so nothing in it may change."""
    pending = list(value.values()) if isinstance(value, FrozenDict) else []
    while pending:
        last = pending.pop()
        if isinstance(last, tuple | FrozenDict):
            pending += last if isinstance(last, tuple) else last.values()
        elif not isinstance(last, IMMUTABLE + _STATELESS):
            refuse(
                f"a frozendict that holds a {type(last).__name__} is not supported", "use a dict"
            )


def _bits_of_result(action: Callable[..., Any], args: tuple[Any, ...]) -> int:
    """At least, for a power or a shift, which Python would try to compute however large."""
    if len(args) != 2 or not all(type(arg) is int for arg in args):
        return 0
    base, count = args
    if action in (operator.pow, pow):
        return int(max(base.bit_length() - 1, 0) * count)
    return int(count * bool(base)) if action is operator.lshift else 0


def require_plain(value: Any) -> None:
    """Refuse an object that would pass for a container or a number, by rules of its own."""
    _require_frozen_through(value)
    if isinstance(value, IMMUTABLE + _STATELESS) or is_nest(value):
        return
    if isinstance(value, tuple | list | dict) or overrides(value, "__index__", "__float__"):
        hint = "use a plain number, array, tuple, list or dict"
        refuse(f"a {type(value).__name__} is not supported", hint)


def overrides(value: Any, *methods: str) -> bool:
    """Whether the value's class has its own version of any of these special methods."""
    kind = type(value)
    return any(getattr(kind, name, None) is not getattr(object, name, None) for name in methods)
