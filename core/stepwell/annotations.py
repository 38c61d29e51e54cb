"""Hold literals from IR text to the annotations of the type rule or type that receives them."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any

from stepwell.errors import IRError
from stepwell.types import Type, format_literal

_NAMES = {bool: "true or false", int: "an integer", str: "a string", NoneType: "?"}


@functools.cache
def annotations_of(receiver: Callable[..., Any]) -> Mapping[str, Any]:
    """The annotation of each named parameter, in order."""
    try:
        hints = typing.get_type_hints(receiver)
    except (NameError, TypeError):  # some exist only for the type checker
        hints = {}
    function = receiver.__init__ if isinstance(receiver, type) else receiver  # type: ignore[misc]
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {name: hints.get(name, Any) for name in named if name != "self"}


def require_annotated_forms(receiver: Callable[..., Any], given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if wanted := _misfit(value, annotations_of(receiver).get(name)):
            raise IRError(f"`{name}` is {format_literal(value)[:60]}, but needs {wanted}")


def _misfit(value: Any, annotation: Any) -> str:
    """What the value should have been. Empty if it fits, or the annotation is not a plain one."""
    if isinstance(annotation, typing.TypeAliasType):
        return _misfit(value, annotation.__value__)
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        wanted = [_misfit(value, part) for part in parts]
        return " or ".join(wanted) if all(wanted) else ""
    if origin in (tuple, Sequence):
        if type(value) is not tuple:
            return "a list"
        if origin is Sequence or ... in parts:
            parts = parts[:1] * len(value)
        if parts and len(parts) != len(value):
            return f"a list of {len(parts)}"
        inner = next(filter(None, map(_misfit, value, parts)), "")
        return inner and f"a list with {inner}"
    if isinstance(origin, type) and issubclass(origin, Type):
        return "" if isinstance(value, Type) else "a type"
    return "" if type(value) is origin else _NAMES.get(origin, "")
