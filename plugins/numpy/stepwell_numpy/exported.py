"""A translation as C will call it, with each parameter named as the source names it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from stepwell import CompileError
from stepwell.exporting import Exportable
from stepwell.nesting import is_nest, keys_of
from stepwell.results import is_plain
from stepwell_numpy.captures import Place
from stepwell_numpy.installed import signature_of
from stepwell_numpy.signature import Span
from stepwell_numpy.source import location_of
from stepwell_numpy.translate import Translation


def exportable(function: Any, call: Any, made: Translation, hidden: Sequence[Place]) -> Exportable:
    location = location_of(function.__code__)
    if any(isinstance(feed, Span) for feed in made.signature.feeds()):
        cause = "an exported function takes contiguous arrays that do not overlap"
        raise CompileError(cause, location, "give copies as the examples")
    if not is_plain(made.convention.result):
        cause = "an exported function gives only numbers, new arrays, its arguments or a tuple"
        raise CompileError(cause, location, "return a copy of a view, and a tuple for a list")
    args, kwargs = call
    signature = signature_of(function).parameters.values()
    names = [each.name for each in signature if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = [(names[at] if at < len(names) else f"arg{at}", arg) for at, arg in enumerate(args)]
    labels = [label for pair in (*named, *kwargs.items()) for label in _labels(*pair)]
    cells = dict(
        zip(map(id, function.__closure__ or ()), function.__code__.co_freevars, strict=True)
    )
    for holder, key, path in hidden:
        labels.append("_".join(map(str, [cells.get(id(holder), key), *path])))
    return Exportable(made.module, made.convention, labels)


def _labels(name: str, value: Any) -> Iterator[str]:
    if not is_nest(value):
        yield name
        return
    for key in keys_of(value):
        yield from _labels(f"{name}_{key}", value[key])
