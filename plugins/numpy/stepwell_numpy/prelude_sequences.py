# mypy: ignore-errors
"""Classes that are traced, like `prelude.py`, in place of the sequences that they `play`.

`real` runs as plain Python once the call has returned, and gives that sequence.
"""

import collections

from stepwell_numpy.containers import give_up
from stepwell_numpy.trace import refuse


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
