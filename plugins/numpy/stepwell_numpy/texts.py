"""Text that shows run-time values. Python formats it when it is printed or returned."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell.nesting import is_nest, leaves_of, rebuilt, unflatten
from stepwell_numpy import creation, python_numbers, runs
from stepwell_numpy.constants import computed
from stepwell_numpy.control import over_options
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.library_calls import call_for_effect
from stepwell_numpy.table import implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import (
    Array,
    Compound,
    Scalar,
    Symbolic,
    is_constant,
    is_growing,
    parts_of,
    python_type,
)

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


class Text(Compound):
    """What the function `label` gives for the `parts`."""

    stands_for = str


def text(function: Callable[..., Any], *args: Any) -> Any:
    if is_constant(args):
        return computed(function, *args)
    return over_options(lambda *given: Text(function, _as_they_are_now(given)), *args)


def _as_they_are_now(value: Any) -> Any:
    if is_nest(value) and not is_growing(value):
        return rebuilt(value, [_as_they_are_now(part) for part in parts_of(value)])
    if isinstance(value, Array):
        return creation.copy(value)
    if isinstance(value, Scalar | Text):
        return value
    if isinstance(value, Symbolic | list):
        refuse(f"showing this {python_type(value).__name__} as text is not supported")
    return computed(lambda same: same, value)


def formatted(value: Any, conversion: int, spec: str) -> str:
    """One field of an f-string."""
    convert: Any = {115: str, 114: repr, 97: ascii}.get(conversion, lambda same: same)
    return format(convert(value), spec)


def concatenated(*pieces: str) -> str:
    return "".join(pieces)


def _format_method(template: str, args: Any, kwargs: Any) -> str:
    return template.format(*args, **kwargs)


def character(string: str, at: Value) -> Any:
    """The one at a position that has been checked. It is known by its code."""
    codes = runs.of_items([ord(each) for each in string])
    return text(chr, runs.item_at(codes, at))


def code_of(given: Any) -> Any:
    """The code of a character, -1 for any other constant string, and else None."""
    if isinstance(given, Text):
        return given.parts[0] if given.label is chr else None
    return (ord(given) if len(given) == 1 else -1) if isinstance(given, str) else None


@implements(ord)
def _ord(c: Any, /) -> Any:
    return computed(ord, c) if not isinstance(c, Text) or code_of(c) is None else code_of(c)


def binary(action: Any, a: Any, b: Any) -> Any:
    codes = code_of(a), code_of(b)
    if action in (operator.eq, operator.ne) and None not in codes:
        return python_numbers.binary(action, *codes)
    if action not in (operator.add, operator.mod, operator.mul):
        refuse("this operator is not supported on text that shows run-time values")
    other = python_type(b if python_type(a) is str else a)
    partners: Any = {operator.add: str, operator.mul: int | np.integer}.get(action, object)
    if not issubclass(other, partners) or (action is operator.mod and python_type(a) is not str):
        refuse(f"this operator is not supported between text and a {other.__name__}")
    return text(action, a, b)


METHODS: dict[str, Callable[..., Any]] = {
    "format": lambda template, /, *args, **kwargs: text(_format_method, template, args, kwargs),
    "join": lambda separator, items, /: text(str.join, separator, unrolled(items)),
}
for _function in (str, repr, format):
    implements(_function)(partial(text, _function))


def _spread(value: Any, leaves: list[Any]) -> Callable[[Iterator[Any]], Any]:
    """Adds the values inside to the leaves. Returns what puts the real ones together."""
    if not isinstance(value, Text):
        like = unflatten(value, iter([None] * len(inside := leaves_of(value))))
        if is_nest(value):
            makers = [_spread(leaf, leaves) for leaf in inside]
            return lambda given: unflatten(like, iter([make(given) for make in makers]))
        leaves.append(value)
        return next
    function, make = value.label, _spread(value.parts, leaves)
    return lambda given: function(*make(given))


def _with_text(name: str, function: Callable[..., Any], *args: Any) -> None:
    def call(*settled: Any) -> None:
        leaves: list[Any] = []
        make = _spread(_as_they_are_now(settled), leaves)
        call_for_effect(name, lambda *given: function(*make(iter(given))), *leaves)

    over_options(call, *args)


@implements(print)
def _print(
    *args: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: Any = False
) -> None:
    if file is not None and file is not sys.stderr and file is not sys.stdout:
        refuse("printing to a file is not supported")
    stream = "stderr" if file is sys.stderr else "stdout"

    def show(items: Any, sep: Any, end: Any, flush: Any) -> None:
        print(*items, sep=sep, end=end, file=getattr(sys, stream), flush=flush)

    _with_text("print", show, args, sep, end, flush)


def reporter_of(callee: Any) -> Callable[..., Any] | None:
    """For `np.testing`'s assertions, and for `log.info` and its like, as methods or functions."""
    if str(getattr(callee, "__module__", "")).startswith(
        "numpy.testing"
    ) and callee.__name__.startswith("assert_"):
        call = lambda args, kwargs: callee(*args, **kwargs)  # noqa: E731
        return lambda *args, **kwargs: _with_text(callee.__name__, call, args, kwargs)
    function = getattr(callee, "__func__", callee)
    is_logging = isinstance(function, FunctionType) and function.__module__ == "logging"
    if not (is_logging and function.__name__ in _LEVELS):
        return None
    if function is not callee or "." not in function.__qualname__:
        return lambda *args: _with_text("logging", callee, *args)
    return lambda logger, *args: _with_text("logging", partial(function, logger), *args)


@implements(warnings.warn)
def _warn(message: Any, category: Any = UserWarning, stacklevel: Any = 1) -> None:
    place = active().location
    assert place
    warn = partial(warnings.warn_explicit, filename=place.file, lineno=place.line, registry={})
    _with_text("warnings.warn", warn, message, category)
