"""Globals, closure cells and attributes that the function reads, and the guards on them."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from stepwell.convention import ABSENT, Guard
from stepwell.nesting import is_nest, keys_of, leaves_of, rebuilt
from stepwell_numpy.constants import require_plain
from stepwell_numpy.failures import attempt
from stepwell_numpy.installed import LazyImport
from stepwell_numpy.values import Keepsakes, is_number

_STEADY_PACKAGES = ("numpy", "math", "builtins", "operator")
INPUT, ANY_LIST = object(), object()


class Place(NamedTuple):
    """Where captured state is read from: a guard's holder and key, then keys into the value."""

    holder: Any
    key: Any
    path: tuple[Any, ...] = ()

    @property
    def identity(self) -> Any:
        return id(self.holder), self.key, self.path

    def read(self) -> Any:
        return followed(Guard(self.holder, self.key, None).read(), self.path)


def followed(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        try:
            value = value[key] if is_nest(value) else ABSENT
        except (LookupError, TypeError):
            return ABSENT
    return value


class Snapshot(NamedTuple):
    """What a captured container held. Hidden arguments and lists that only grow are left open."""

    place: Place
    expected: Any

    def holds(self) -> bool:
        return _is_like(self.expected, self.place.read())


def _is_like(expected: Any, now: Any) -> bool:
    if not is_nest(expected):
        return expected is now or (type(now) is list if expected is ANY_LIST else expected is INPUT)
    if type(now) is not type(expected) or len(now) != len(expected):
        return False
    if type(now) is dict:
        return list(now) == list(expected) and all(map(_is_like, expected.values(), now.values()))
    return all(map(_is_like, expected, now))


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
        # These are for `outside.py`: a list of one item for each place that is assigned to, and
        # what is told of each list or dict, with a way to build it.
        self.cells: dict[Any, list[Any]] = {}
        self.note_container: Callable[[Place, Callable[[], Any]], Any]

    def read(self, holder: Any, key: Any) -> Any:
        """An entry of a dict or an attribute of anything else, or `ABSENT`."""
        place = Place(holder, key)
        if place.identity in self.cells:
            return self.cells[place.identity][0]
        if place.identity not in self._traced:
            value = place.read()
            self._traced[place.identity], expected = self._trace(place, value)
            if _is_frozen(value) and not any(leaf is INPUT for leaf in leaves_of(expected)):
                self.guards.append(Guard(holder, key, value))
            elif is_nest(value):
                self.snapshots.append(Snapshot(place, expected))
        return self._traced[place.identity]

    def _is_input(self, place: Place, value: Any) -> bool:
        return isinstance(value, np.ndarray | Keepsakes) or (
            is_number(value) and place.identity in self.varying
        )

    def _trace(self, place: Place, value: Any) -> tuple[Any, Any]:
        """The traced value, and what the real one must be like at a later call."""
        if is_nest(value):
            expected = ANY_LIST

            def build() -> Any:
                nonlocal expected
                keys = list(keys_of(value))
                pairs = [self._trace(place._replace(path=(*place.path, k)), value[k]) for k in keys]
                expected = rebuilt(value, [pair[1] for pair in pairs])
                return rebuilt(value, [pair[0] for pair in pairs])

            traced = build() if isinstance(value, tuple) else self.note_container(place, build)
            return traced, expected
        if self._is_input(place, value):
            return self.as_input(place), INPUT
        require_plain(value)
        if is_number(value):
            self.numbers.append((place, value))
        return value, value

    def global_name(self, function: FunctionType, name: str) -> Any:
        found = self._global(function.__globals__, name)
        return getattr(builtins, name, ABSENT) if found is ABSENT else found

    def cell(self, cell: CellType) -> Any:
        return self.read(cell, "cell_contents")

    def module_attribute(self, module: ModuleType, name: str) -> Any:
        if module.__name__.partition(".")[0] in _STEADY_PACKAGES or name not in vars(module):
            return getattr(module, name, ABSENT)
        return self._global(vars(module), name)

    def _global(self, namespace: dict[str, Any], name: str) -> Any:
        """As in Python, the first use of a lazy import puts what it names in its place."""
        if isinstance(promised := namespace.get(name), LazyImport):
            namespace[name] = attempt(promised.resolve)
        return self.read(namespace, name)


def _is_frozen(value: Any) -> bool:
    """Whether it has no list or dict in it, so that its identity says what it holds."""
    return not is_nest(value) or (isinstance(value, tuple) and all(map(_is_frozen, value)))
