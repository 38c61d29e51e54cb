"""Globals, closure cells and attributes that the function reads, and the guards on them."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from stepwell.convention import ABSENT, Guard
from stepwell_numpy.values import is_number

_STEADY_PACKAGES = ("numpy", "math", "builtins", "operator")


class Place(NamedTuple):
    """Where captured state is read from: a guard's holder and key, then keys into the value."""

    holder: Any
    key: Any
    path: tuple[Any, ...] = ()

    @property
    def identity(self) -> Any:
        return id(self.holder), self.key, self.path

    def read(self) -> Any:
        value = Guard(self.holder, self.key, None).read()
        for key in self.path:
            try:
                value = value[key]
            except (LookupError, TypeError):
                return ABSENT
        return value


class Captures:
    """`as_input` gives the traced value of a place that is passed as a hidden argument.

    `contents` holds each list and dict that was read, with a copy of it as it was.
    """

    def __init__(self, as_input: Callable[[Place], Any], varying: set[Any]) -> None:
        self.as_input, self.varying = as_input, varying
        self.guards: dict[Any, Guard] = {}
        self.contents: list[tuple[Any, Any]] = []
        self._traced: dict[Any, Any] = {}

    def read(self, holder: Any, key: Any) -> Any:
        """An entry of a dict or an attribute of anything else, or `ABSENT`."""
        place = Place(holder, key)
        if place.identity not in self._traced:
            value = place.read()
            if not self._is_input(place, value):
                self.guards[place.identity] = Guard(holder, key, value)
            self._traced[place.identity] = self._trace(place, value)
        return self._traced[place.identity]

    def _is_input(self, place: Place, value: Any) -> bool:
        return isinstance(value, np.ndarray) or (
            is_number(value) and place.identity in self.varying
        )

    def _trace(self, place: Place, value: Any) -> Any:
        if self._is_input(place, value):
            return self.as_input(place)
        if not (isinstance(value, tuple) or type(value) in (list, dict)):
            return value
        if not isinstance(value, tuple):
            self.contents.append((value, value.copy()))
        keys = list(value) if isinstance(value, dict) else range(len(value))
        items = [self._trace(place._replace(path=(*place.path, key)), value[key]) for key in keys]
        return rebuilt(value, items)

    def global_name(self, function: FunctionType, name: str) -> Any:
        found = self.read(function.__globals__, name)
        return getattr(builtins, name, ABSENT) if found is ABSENT else found

    def cell(self, cell: CellType) -> Any:
        return self.read(cell, "cell_contents")

    def module_attribute(self, module: ModuleType, name: str) -> Any:
        if module.__name__.partition(".")[0] in _STEADY_PACKAGES or name not in vars(module):
            return getattr(module, name, ABSENT)
        return self.read(vars(module), name)


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A tuple, list or dict like this one, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def is_unchanged(container: Any, copy: Any) -> bool:
    if isinstance(container, dict):
        return is_unchanged([*container, *container.values()], [*copy, *copy.values()])
    return len(container) == len(copy) and all(a is b for a, b in zip(container, copy, strict=True))
