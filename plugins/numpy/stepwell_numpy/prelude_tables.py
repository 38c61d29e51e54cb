# mypy: ignore-errors
"""Sets and dicts that are traced, as the classes of `prelude_sequences.py` are."""

import collections
import math

import numpy as np

from stepwell_numpy.prelude import NOTHING
from stepwell_numpy.trace import refuse

_PRIME = 1_000_003
_UNHASHABLE = (list, dict, set, np.ndarray)
_SETS = (set, frozenset)
_VIEWS = (type({}.keys()), type({}.items()))
_NOT_SETS = (list, tuple, range, dict, collections.deque, str, int, float, complex, type(None))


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
