# mypy: ignore-errors
"""Classes that are traced, like `prelude.py`, in place of the collections that they `play`.

`real` runs as plain Python once the call has returned, and gives that collection.
"""

import collections
import math

import numpy as np

from stepwell_numpy.containers import give_up
from stepwell_numpy.prelude import NOTHING
from stepwell_numpy.trace import refuse

_PRIME = 1_000_003
_UNHASHABLE = (list, dict, set, np.ndarray)
_SETS = (set, frozenset)
_VIEWS = (type({}.keys()), type({}.items()))
_NOT_SETS = (list, tuple, range, dict, collections.deque, str, int, float, complex, type(None))


class Deque:
    plays = collections.deque

    def __init__(self, iterable=(), maxlen=None):
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.items, self.maxlen = [], maxlen
        self.extend(iterable)

    def append(self, item):
        self.items.append(item)
        if self.maxlen is not None and len(self.items) > self.maxlen:
            self.items.pop(0)

    def extend(self, items):
        for item in list(items):
            self.append(item)

    def appendleft(self, item):
        self.items.insert(0, item)
        if self.maxlen is not None and len(self.items) > self.maxlen:
            self.items.pop()

    def pop(self):
        return self.items.pop()

    def popleft(self):
        return self.items.pop(0)

    def clear(self):
        self.items.clear()

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[at + 0]  # a slice is a TypeError

    def __setitem__(self, at, item):
        self.items[at + 0] = item

    def __iter__(self):
        return self.items

    def real(self):
        return collections.deque(self.items, self.maxlen)


class Rows:
    """A list of lists that change. Their items lie in one list, where a row that is full moves."""

    plays = list

    def __init__(self, lists):
        self.cells, self.starts, self.sizes, self.rooms, self.order = [], [], [], [], []
        for items in lists:
            self.append(items)

    def admit(self, items):
        if type(items) is not list:
            refuse("a list whose lists change may hold nothing else")
        self.starts.append(len(self.cells))
        self.sizes.append(len(items))
        self.rooms.append(len(items))
        self.cells.extend(items)
        return len(self.starts) - 1

    def own(self, items):
        if hasattr(items, "rows"):
            if items.rows is not self:
                refuse("a list that changes cannot be in two lists", "put in a copy")
            return items.number
        number = self.admit(items)
        give_up(items)
        return number

    def append(self, items):
        self.order.append(self.own(items))

    def pop(self, at=-1):
        return Row(self, self.order.pop(at))

    def __delitem__(self, at):
        self.order.pop(at + 0)

    def __setitem__(self, at, items):
        self.order[at + 0] = self.own(items)

    def __getitem__(self, at):
        if isinstance(at, slice):
            return [Row(self, number) for number in self.order[at]]
        return Row(self, self.order[at])

    def __len__(self):
        return len(self.order)

    def __iter__(self):
        return (Row(self, number) for number in self.order)

    def real(self):
        rows = {number: Row(self, number).real() for number in self.order}
        return [rows[number] for number in self.order]


class Row:
    plays = list

    def __init__(self, rows, number):
        self.rows, self.number = rows, number

    def place(self, at):
        if not -len(self) <= at < len(self):
            raise IndexError("list index out of range")
        return self.rows.starts[self.number] + int(at) + (len(self) if at < 0 else 0)

    def append(self, item):
        rows, number, size = self.rows, self.number, len(self)
        if size == rows.rooms[number]:
            start, rows.starts[number] = rows.starts[number], len(rows.cells)
            rows.rooms[number] = 2 * size + 1
            for at in range(2 * size + 1):
                rows.cells.append(rows.cells[start + at] if at < size else item)
        rows.cells[rows.starts[number] + size] = item
        rows.sizes[number] = size + 1

    def pop(self, at=-1):
        item = self[at]
        for place in range(self.place(at), self.place(-1)):
            self.rows.cells[place] = self.rows.cells[place + 1]
        self.rows.sizes[self.number] -= 1
        return item

    def extend(self, items):
        for item in list(items):
            self.append(item)

    def refill(self, items):
        self.rows.sizes[self.number] = 0
        self.extend(items)

    def clear(self):
        self.rows.sizes[self.number] = 0

    def insert(self, at, item):
        self.refill([*self[:at], item, *self[at:]])

    def remove(self, item):
        self.pop(self.index(item))

    def sort(self, *, key=None, reverse=False):
        self.refill(sorted(self, key=key, reverse=reverse))

    def index(self, item):
        return list(self).index(item)

    def count(self, item):
        return list(self).count(item)

    def copy(self):
        return list(self)

    def __add__(self, other):
        return list(self) + (list(other) if isinstance(other, list) else other)

    def __iadd__(self, other):
        self.extend(other)
        return self

    def __delitem__(self, at):
        self.pop(at + 0)

    def __getitem__(self, at):
        return list(self)[at] if isinstance(at, slice) else self.rows.cells[self.place(at)]

    def __setitem__(self, at, item):
        self.rows.cells[self.place(at + 0)] = item

    def __len__(self):
        return self.rows.sizes[self.number]

    def item_of(self, at, size):
        if len(self) != size:
            raise RuntimeError("a list in a list changed its length during iteration")
        return self[at]

    def __iter__(self):
        size = len(self)
        return (self.item_of(at, size) for at in range(size))

    def real(self):
        start = self.rows.starts[self.number]
        return self.rows.cells[start : start + len(self)]


def _hash(key):
    """Equal numbers of different types get the same one."""
    if isinstance(key, tuple):
        mixed = 0
        for part in key:
            mixed = (mixed * 8191 + _hash(part)) % _PRIME
        return mixed
    if isinstance(key, _UNHASHABLE):
        raise TypeError("unhashable type")
    if isinstance(key, str) or key is None:
        return 0
    number = float(key)
    return int(abs(math.fmod(number, _PRIME)) * 61) if math.isfinite(number) else 0


class _Hashed:
    """Keys in the order of their arrival. Those with one hash are chained, the latest first."""

    def __init__(self):
        self.known, self.is_live, self.earlier = [], [], []
        self.latest, self.count = [-1] * 31, 0

    def find(self, key):
        at = self.latest[_hash(key) % len(self.latest)]
        while at >= 0 and not (self.is_live[at] and self.known[at] == key):
            at = self.earlier[at]
        return at

    def enter(self, key):
        self.known.append(key)
        self.is_live.append(True)
        self.earlier.append(-1)
        self.count += 1
        start = len(self.known) - 1
        if start >= len(self.latest):
            start, self.latest = 0, [-1] * (4 * start + 3)
        while start < len(self.known):
            chain = _hash(self.known[start]) % len(self.latest)
            self.earlier[start], self.latest[chain] = self.latest[chain], start
            start += 1

    def drop(self, at):
        self.is_live[at] = False
        self.count -= 1

    def positions(self):
        for at in range(len(self.known)):
            if self.is_live[at]:
                yield at

    def __len__(self):
        return self.count

    def __contains__(self, key):
        return self.find(key) >= 0


def _any_order(iterable):
    return iterable.unordered() if hasattr(iterable, "unordered") else iterable


def _as_operand(other):
    """The operators of a set, unlike its methods, take only sets and views of dicts."""
    if isinstance(other, _NOT_SETS):
        raise TypeError("unsupported operand type for a set")
    if not isinstance(other, _SETS + _VIEWS):
        refuse("this operand is not supported beside a set", "convert it with set()")
    return other


class Set(_Hashed):
    plays = set

    def __init__(self, iterable=(), /):
        super().__init__()
        self.update(iterable)

    def add(self, key):
        if key not in self:
            self.enter(key)

    def update(self, iterable):
        for key in _any_order(iterable):
            self.add(key)

    def discard(self, key):
        if (at := self.find(key)) >= 0:
            self.drop(at)

    def remove(self, key):
        if (at := self.find(key)) < 0:
            raise KeyError(key)
        self.drop(at)

    def clear(self):
        for at in self.positions():
            self.drop(at)

    def copy(self):
        return Set(self.unordered())

    def union(self, other):
        return Set([*self.unordered(), *_any_order(other)])

    def intersection(self, other):
        wanted = Set(other)
        return Set(key for key in self.unordered() if key in wanted)

    def difference(self, other):
        unwanted = Set(other)
        return Set(key for key in self.unordered() if key not in unwanted)

    def __or__(self, other):
        return self.union(_as_operand(other))

    def __and__(self, other):
        return self.intersection(_as_operand(other))

    def __sub__(self, other):
        return self.difference(_as_operand(other))

    # With a view of a dict, Python makes a new set and leaves this one as it is.

    def __ior__(self, other):
        if not isinstance(other, _SETS):
            return self | other
        self.update(other)
        return self

    def __isub__(self, other):
        if not isinstance(other, _SETS):
            return self - other
        for key in _any_order(other):
            self.discard(key)
        return self

    def __iand__(self, other):
        return self.__isub__(self - other) if isinstance(other, _SETS) else self & other

    def unordered(self):
        return [self.known[at] for at in self.positions()]

    def __iter__(self):
        refuse("the order in which Python goes through a set is not known", "call sorted() on it")

    def real(self):
        return set(self.unordered())


class Keys:
    plays = _VIEWS[0]

    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __contains__(self, key):
        return key in self.table

    def __iter__(self):
        return self.table.__iter__()

    def real(self):
        return self.table.keys()


class Dict(_Hashed):
    """One whose keys are known only at run time."""

    plays = dict

    def __init__(self, pairs=()):
        super().__init__()
        self.held = []
        for key, value in pairs:
            self[key] = value

    def __missing__(self, key):
        raise KeyError(key)

    def __getitem__(self, key):
        at = self.find(key)
        return self.held[at] if at >= 0 else self.__missing__(key)

    def __setitem__(self, key, value):
        if (at := self.find(key)) >= 0:
            self.held[at] = value
        else:
            self.enter(key)
            self.held.append(value)

    def __delitem__(self, key):
        self.pop(key)

    def get(self, key, default=None, /):
        at = self.find(key)
        return self.held[at] if at >= 0 else default

    def setdefault(self, key, default=None, /):
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key, default=NOTHING, /):
        if (at := self.find(key)) >= 0:
            self.drop(at)
            return self.held[at]
        if default is NOTHING:
            raise KeyError(key)
        return default

    def items(self):
        count = self.count
        for at in self.positions():
            yield self.known[at], self.held[at]
            if self.count != count:
                raise RuntimeError("dictionary changed size during iteration")

    def keys(self):
        return Keys(self)

    def values(self):
        return (value for _, value in self.items())

    def __iter__(self):
        return (key for key, _ in self.items())

    def real(self):
        return dict(self.items())


class DefaultDict(Dict):
    plays = collections.defaultdict

    def __init__(self, default_factory, /):
        super().__init__()
        self.default_factory = default_factory

    def __missing__(self, key):
        self[key] = self.default_factory()
        return self.held[len(self.held) - 1]

    def real(self):
        return collections.defaultdict(self.default_factory, self.items())


class Counter(Dict):
    plays = collections.Counter

    def __init__(self, iterable=(), /):
        super().__init__()
        self.update(iterable)

    def __missing__(self, key):
        return 0

    def __delitem__(self, key):
        self.pop(key, None)

    def update(self, iterable, /):
        if isinstance(iterable, dict):
            refuse("counting from a dict is not supported")
        for key in iterable:
            self[key] += 1

    def most_common(self, n=None):
        pairs = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return pairs if n is None else pairs[: max(n, 0)]

    def real(self):
        return collections.Counter(super().real())
