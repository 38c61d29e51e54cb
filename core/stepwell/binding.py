"""Where the values of a convention's parameters are found: in the call, or in captured state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

ABSENT = object()
"""What is read from a key that is missing."""


def read_state(holder: Any, key: Any) -> Any:
    """An entry of `holder` if that is a dict, else an attribute of it."""
    if type(holder) is dict:
        return holder.get(key, ABSENT)
    try:
        return getattr(holder, key)
    except (AttributeError, ValueError):  # an empty closure cell raises ValueError
        return ABSENT


class Same(NamedTuple):
    """This very object."""

    value: Any


class Nest(NamedTuple):
    """A tuple, list or dict of exactly this type. A dict's `keys` are strings or ints, in order."""

    type: type
    items: tuple[Pattern, ...]
    keys: tuple[Same, ...] = ()


type Pattern = int | Same | Nest
"""A number takes any object, as the value of that parameter."""


class Captured(NamedTuple):
    holder: Same
    key: Same
    pattern: Pattern


class Binding(NamedTuple):
    """The last of the `arguments` are given by the `keywords`. Each parameter is matched once."""

    arguments: tuple[Pattern, ...]
    keywords: tuple[Same, ...] = ()
    captured: tuple[Captured, ...] = ()

    def gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any] | None:
        """The value of each parameter, or None if the call is of another form."""
        given = [*args, *kwargs.values()]
        if len(given) != len(self.arguments) or not _are_keys(self.keywords, kwargs):
            return None
        given += [read_state(holder.value, key.value) for holder, key, _ in self.captured]
        found: dict[int, Any] = {}
        patterns = [*self.arguments, *(each.pattern for each in self.captured)]
        if not all(_matches(*pair, found) for pair in zip(patterns, given, strict=True)):
            return None
        return [found[number] for number in range(len(found))]


def _matches(pattern: Pattern, value: Any, found: dict[int, Any]) -> bool:
    if isinstance(pattern, int):
        found[pattern] = value
        return True
    if isinstance(pattern, Same):
        return value is pattern.value
    is_dict, has_type = pattern.type is dict, type(value) is pattern.type
    if not has_type or len(value) != len(pattern.items):
        return False
    pairs = zip(pattern.items, value.values() if is_dict else value, strict=True)
    has_keys = not is_dict or _are_keys(pattern.keys, value)
    return has_keys and all(_matches(*pair, found) for pair in pairs)


def _are_keys(keys: Sequence[Same], given: Mapping[Any, Any]) -> bool:
    return [(type(key), key) for (key,) in keys] == [(type(key), key) for key in given]
