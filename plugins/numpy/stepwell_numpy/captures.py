"""Globals, closure cells and attributes that the function reads, and the guards on them."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from stepwell.convention import ABSENT, Guard
from stepwell_numpy.constants import require_plain
from stepwell_numpy.nesting import flatten, is_nest, rebuilt
from stepwell_numpy.values import is_number

_STEADY_PACKAGES = ("numpy", "math", "builtins", "operator")
_INPUT = object()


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
                value = value[key] if is_nest(value) else ABSENT
            except (LookupError, TypeError):
                return ABSENT
        return value


class Snapshot(NamedTuple):
    """What a captured container held: its nesting, and each leaf that is not a hidden argument."""

    place: Place
    nesting: Any
    leaves: list[Any]

    def holds(self) -> bool:
        now: list[Any] = []
        return flatten(self.place.read(), now) == self.nesting and all(
            then is leaf or then is _INPUT for then, leaf in zip(self.leaves, now, strict=True)
        )


class Captures:
    """`as_input` gives the traced value of a place that is passed as a hidden argument.

    Arrays are passed so, and the numbers at `varying` places. Other `numbers` are constants.
    """

    def __init__(self, as_input: Callable[[Place], Any], varying: set[Any]) -> None:
        self.as_input, self.varying = as_input, varying
        self.guards: list[Guard] = []
        self.snapshots: list[Snapshot] = []
        self.numbers: list[tuple[Place, Any]] = []
        self._traced: dict[Any, Any] = {}

    def read(self, holder: Any, key: Any) -> Any:
        """An entry of a dict or an attribute of anything else, or `ABSENT`."""
        place = Place(holder, key)
        if place.identity not in self._traced:
            value, expected = place.read(), list[Any]()
            self._traced[place.identity] = self._trace(place, value, expected)
            if _is_frozen(value) and not any(leaf is _INPUT for leaf in expected):
                self.guards.append(Guard(holder, key, value))
            elif is_nest(value):
                self.snapshots.append(Snapshot(place, flatten(value, []), expected))
        return self._traced[place.identity]

    def _is_input(self, place: Place, value: Any) -> bool:
        return isinstance(value, np.ndarray) or (
            is_number(value) and place.identity in self.varying
        )

    def _trace(self, place: Place, value: Any, expected: list[Any]) -> Any:
        """The traced value. What each leaf must be at a later call is added to `expected`."""
        if is_nest(value):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            inner = [(place._replace(path=(*place.path, key)), value[key]) for key in keys]
            return rebuilt(value, [self._trace(*pair, expected) for pair in inner])
        if self._is_input(place, value):
            expected.append(_INPUT)
            return self.as_input(place)
        require_plain(value)
        expected.append(value)
        if is_number(value):
            self.numbers.append((place, value))
        return value

    def global_name(self, function: FunctionType, name: str) -> Any:
        found = self.read(function.__globals__, name)
        return getattr(builtins, name, ABSENT) if found is ABSENT else found

    def cell(self, cell: CellType) -> Any:
        return self.read(cell, "cell_contents")

    def module_attribute(self, module: ModuleType, name: str) -> Any:
        if module.__name__.partition(".")[0] in _STEADY_PACKAGES or name not in vars(module):
            return getattr(module, name, ABSENT)
        return self.read(vars(module), name)


def _is_frozen(value: Any) -> bool:
    """Whether it has no list or dict in it, so that its identity says what it holds."""
    return not is_nest(value) or (isinstance(value, tuple) and all(map(_is_frozen, value)))
