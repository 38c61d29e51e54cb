"""Changes to what the caller can see: its lists and dicts, attributes, globals and closure cells.

The trace changes copies. What they hold at the end is written back when the call returns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from stepwell.convention import ABSENT
from stepwell.nesting import is_nest, keys_of
from stepwell_numpy.captures import Captures, Place, followed
from stepwell_numpy.containers import Tail, changing, fresh, owned
from stepwell_numpy.trace import Restart, current, refuse
from stepwell_numpy.values import UNBOUND


class Argument(NamedTuple):
    """A container among the arguments, by the keys that lead to it from `(args, kwargs)`."""

    path: tuple[Any, ...]

    @property
    def identity(self) -> Any:
        return self.path


type Home = Place | Argument


def find(home: Home, call: Any) -> Any:
    return home.read() if isinstance(home, Place) else followed(call, home.path)


@dataclass(eq=False, repr=False)
class Changed:
    """What earlier attempts at a trace have found to change. A trace must know it from the start.

    `tails` are captured lists that are only appended to, so that their items do not matter.
    """

    containers: dict[Any, Home] = field(default_factory=dict)
    places: dict[Any, Place] = field(default_factory=dict)
    tails: set[Any] = field(default_factory=set)


class Outside:
    def __init__(self, changed: Changed, captures: Captures, arguments: Any) -> None:
        self.changed, self.captures = changed, captures
        self.homes: dict[int, tuple[Any, Home]] = {}
        for path, container in _containers(arguments, ()):
            self.homes[id(container)] = container, Argument(path)
        captures.note_container = self._captured
        current().make_changeable = self._make_changeable
        self.first = {key: captures.read(p.holder, p.key) for key, p in changed.places.items()}
        self.traced = {
            key: owned(
                followed(
                    captures.read(home.holder, home.key) if isinstance(home, Place) else arguments,
                    home.path,
                )
            )
            for key, home in changed.containers.items()
        }
        for key, value in self.first.items():
            captures.cells[key] = owned([UNBOUND if value is ABSENT else value])

    def _captured(self, place: Place, build: Any) -> Any:
        is_tail = place.identity in self.changed.tails
        container = Tail(partial(self._read_whole, place), (owned([]),)) if is_tail else build()
        self.homes[id(container)] = container, place
        return container

    def _read_whole(self, place: Place) -> None:
        self.changed.tails.remove(place.identity)
        raise Restart

    def home_of(self, value: Any) -> Home | None:
        return self.homes.get(id(value), (None, None))[1]

    def _make_changeable(self, container: Any) -> None:
        home = self.home_of(container)
        if home is not None and home.identity not in self.changed.containers:
            self.changed.containers[home.identity] = home
            if isinstance(home, Place) and type(container) is list:
                self.changed.tails.add(home.identity)
            raise Restart

    def assign(self, holder: Any, key: Any, value: Any) -> None:
        """To an entry of a module's dict, or to an attribute of anything else."""
        place = Place(holder, key)
        if place.identity not in self.changed.places:
            self.changed.places[place.identity] = place
            raise Restart
        changing(self.captures.cells[place.identity])[0] = value

    def updates(self) -> tuple[Updates, tuple[Any, ...]]:
        """What to write back, and the traced values for that."""
        homes = [home for _, home in self.homes.values()]
        cells = self.captures.cells
        assigned = [key for key, old in self.first.items() if cells[key][0] is not old]
        updates = Updates(
            [
                (self.changed.containers[key], type(each) is Tail)
                for key, each in self.traced.items()
            ],
            [self.changed.places[key] for key in assigned],
            homes,
        )
        for container, _ in self.homes.values():
            if type(container) is not Tail:
                fresh(container)
        contents = [(x.parts[0] if type(x) is Tail else x).copy() for x in self.traced.values()]
        return updates, (*contents, *(cells[key][0] for key in assigned))


class Updates(NamedTuple):
    """`containers` says of each whether it is only appended to. `homes` lists all in sight."""

    containers: Sequence[tuple[Home, bool]]
    places: Sequence[Place]
    homes: Sequence[Home]

    def are_apart(self, call: Any) -> bool:
        """Whether each container that changes has only one name."""
        if not self.containers:
            return True
        found = [id(find(home, call)) for home in self.homes]
        return all(found.count(id(find(home, call))) == 1 for home, _ in self.containers)

    def require_apart(self, call: Any) -> None:
        if not self.are_apart(call):
            refuse("a list or a dict that changes is passed or captured twice", "pass a copy")

    def apply(self, values: Sequence[Any], call: Any) -> None:
        targets = [(find(home, call), is_tail) for home, is_tail in self.containers]
        for (target, is_tail), contents in zip(targets, values, strict=False):
            if not is_tail:
                target.clear()
            (target.extend if type(target) is list else target.update)(contents)
        for place, value in zip(self.places, values[len(targets) :], strict=True):
            if value is not UNBOUND:
                store = dict.__setitem__ if type(place.holder) is dict else setattr
                store(place.holder, place.key, value)


def _containers(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if is_nest(value):
        if not isinstance(value, tuple):
            yield path, value
        for key in keys_of(value):
            yield from _containers(value[key], (*path, key))
