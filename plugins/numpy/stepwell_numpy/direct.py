"""Have compiled code take a call as it is made, with no Python in between.

A translation's own convention takes one flat row of arguments, which the dispatcher prepares. Most
calls need no preparing that a backend cannot do itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepwell.binding import Binding, Captured, Nest, Pattern, Same
from stepwell.convention import ArrayParam, Convention, FixedParam, Param, StridedParam
from stepwell.nesting import is_nest
from stepwell.results import (
    ArgumentResult,
    CalledResult,
    EitherResult,
    FixedResult,
    Result,
    SharedResult,
    ViewResult,
)
from stepwell_numpy.captures import ANY_LIST, INPUT, Place
from stepwell_numpy.results import leaf_of
from stepwell_numpy.signature import ArrayKind, Span
from stepwell_numpy.translate import Translation

MOST_MATCHED = 256
"""Objects in a call and its captured containers. Code to match more is not worth compiling."""


class _NeedsPython(Exception):
    pass


def direct_convention(made: Translation, call: Any, hidden: Sequence[Place]) -> Convention | None:
    """One with a parameter for each leaf, if that does all that the dispatcher would."""
    signature = made.signature
    if made.relies_on_read_only or made.updates.containers or signature.groups:
        return None
    try:
        positions = [position for position, _ in signature.placed()]
        params = [_param(made, *pair) for pair in zip(signature.feeds(), positions, strict=True)]
        if any(isinstance(param, FixedParam) for param in params[len(params) - len(hidden) :]):
            return None
        result = _renumbered(made.convention.result, positions)
        binding = _Binder(len(params), hidden).binding(made, *call)
    except _NeedsPython:
        return None
    is_flat = not (binding.keywords or binding.captured) and Nest not in map(
        type, binding.arguments
    )
    return replace(
        made.convention, params=tuple(params), result=result, binding=None if is_flat else binding
    )


def _param(made: Translation, feed: int | Span, position: int) -> Param:
    param = made.convention.params[position]
    kind = made.signature.kinds[feed.members[0] if isinstance(feed, Span) else feed]
    if isinstance(kind, ArrayKind) and (kind.type is not np.ndarray or kind.needs_copy):
        raise _NeedsPython
    if isinstance(feed, Span) and isinstance(param, ArrayParam):
        return StridedParam(kind.dtype, kind.order, kind.is_unit, kind.standing, param.written)
    return param


def _renumbered(result: Result, positions: list[int]) -> Result:
    inner = partial(_renumbered, positions=positions)
    match result:
        case CalledResult(FixedResult(function), (_, FixedResult(number))) if function is leaf_of:
            return ArgumentResult(number)
        case ArgumentResult(position):
            if position not in positions:
                raise _NeedsPython
            return ArgumentResult(positions.index(position))
        case EitherResult():
            return replace(result, options=tuple(map(inner, result.options)))
        case CalledResult():
            return replace(result, parts=tuple(map(inner, result.parts)))
        case ViewResult():
            return replace(result, owner=inner(result.owner))
        case SharedResult():
            return replace(result, result=inner(result.result))
        case tuple():
            return tuple(map(inner, result))
    return result


class _Binder:
    def __init__(self, leaves: int, hidden: Sequence[Place]) -> None:
        numbered = enumerate(hidden, start=leaves - len(hidden))
        self.unmatched = {place.identity: (number, place) for number, place in numbered}
        self.matched = itertools.count()

    def binding(self, made: Translation, args: Any, kwargs: dict[str, Any]) -> Binding:
        numbers = itertools.count()
        given = (*args, *kwargs.values())
        arguments = tuple(self._pattern(each, (), lambda *_: next(numbers)) for each in given)
        captured = [self._captured(each.place, each.expected) for each in made.snapshots]
        for _, place in list(self.unmatched.values()):
            if place.path:  # an earlier specialization read it, and this one does not
                raise _NeedsPython
            captured.append(self._captured(place, INPUT))
        return Binding(arguments, _keys(kwargs), tuple(captured))

    def _captured(self, place: Place, expected: Any) -> Captured:
        def leaf(value: Any, path: tuple[Any, ...]) -> Pattern:
            if value is ANY_LIST:
                raise _NeedsPython
            if value is not INPUT:
                return Same(value)
            return self.unmatched.pop(place._replace(path=path).identity)[0]

        return Captured(Same(place.holder), Same(place.key), self._pattern(expected, (), leaf))

    def _pattern(self, value: Any, path: tuple[Any, ...], leaf: Callable[..., Pattern]) -> Pattern:
        if next(self.matched) >= MOST_MATCHED:
            raise _NeedsPython
        if not is_nest(value):
            return leaf(value, path)
        is_dict = type(value) is dict
        pairs = value.items() if is_dict else enumerate(value)
        items = tuple(self._pattern(item, (*path, key), leaf) for key, item in pairs)
        return Nest(type(value), items, _keys(value) if is_dict else ())


def _keys(table: dict[Any, Any]) -> tuple[Same, ...]:
    if not all(type(key) in (str, int) for key in table):
        raise _NeedsPython
    return tuple(map(Same, table))
