"""Tuples, lists and dicts, which the compiler looks into."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any


def is_nest(value: Any) -> bool:
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    return is_named_tuple or type(value) in (tuple, list, dict)


def keys_of(container: Any) -> Iterable[Any]:
    return container if isinstance(container, dict) else range(len(container))


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A tuple, list or dict like this one, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def flatten(value: Any, leaves: list[Any]) -> Any:
    """Add what is inside tuples, lists and dicts to the leaves. Returns a key for the nesting."""
    if type(value) is dict:
        return dict, tuple(value), flatten(list(value.values()), leaves)
    if is_nest(value):
        return type(value), tuple([flatten(item, leaves) for item in value])
    leaves.append(value)
    return None


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(value, leaves)
    return leaves


def unflatten(like: Any, leaves: Iterator[Any]) -> Any:
    if not is_nest(like):
        return next(leaves)
    items = like.values() if isinstance(like, dict) else like
    return rebuilt(like, [unflatten(item, leaves) for item in items])
