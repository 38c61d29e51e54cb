"""Things that can be iterated, as a length and a way to get each item."""

from __future__ import annotations

import functools
from collections.abc import Callable, ItemsView, KeysView, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepwell import Value, active
from stepwell.builder import Scope
from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import index
from stepwell_affine.ranges import GREATEST, at_most, form
from stepwell_numpy import indexing
from stepwell_numpy.control import counted_loop, over_options
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_index, number_of
from stepwell_numpy.table import implements
from stepwell_numpy.trace import NeedsConstant, attempt, current, ensure, fail, refuse
from stepwell_numpy.values import Array, Choice, Symbolic, is_constant, python_type

T = TypeVar("T")

MAX_UNROLLED = 4096
"""Trips of a loop that has to be unrolled."""

_STATIC = (tuple, list, str, bytes, dict, KeysView, ValuesView, ItemsView)


@dataclass(eq=False)
class Items(Symbolic):
    """`item(i)` for each i from `start` up to `stop`.

    If `is_listed`, the items are separate objects, so that i must be a constant.
    """

    stands_for: type
    start: Value
    stop: Value
    item: Callable[[Value], Any]
    parts: Sequence[Any]
    is_listed: bool = False
    is_spent: bool = False
    home: Scope = field(default_factory=lambda: active().scope)

    @property
    def length(self) -> Value:
        return indexing.trips(self.start, self.stop, index(1), is_ascending=True)

    def truth(self) -> Any:
        return number_of(self.stop > self.start) if self.stands_for is range else True

    def positions(self) -> list[Value]:
        """Each i, for unrolling."""
        count: int = current().constant(self.length, "the length of this sequence")
        if count > MAX_UNROLLED:
            refuse(f"this would unroll {count} trips; the limit is {MAX_UNROLLED}", "use an array")
        return [self.start + number for number in range(count)]

    def unrolled(self) -> list[Any]:
        return [self.item(i) for i in self.positions()]


def listed(items: Sequence[Any], stands_for: type) -> Items:
    return Items(stands_for, index(0), index(len(items)), lambda i: items[i.constant], items, True)


def _of_container(container: Any) -> Items:
    items = list(container)

    def item(i: Value) -> Any:
        if len(container) != len(items):
            refuse(f"this {type(container).__name__} changes its length while it is iterated")
        return (container if isinstance(container, Sequence) else list(container))[i.constant]

    return Items(type(container), index(0), index(len(items)), item, items, is_listed=True)


def items_of(given: Any) -> Items:
    """Begin to iterate."""
    if isinstance(given, Items):
        if given.is_spent:
            refuse("this iterator has been used already", "make a list of it first")
        given.is_spent = given.stands_for is not range
        if given.is_spent and given.home is not active().scope:
            refuse("this iterator was made outside this branch or loop", "make it where it is used")
        return given
    if isinstance(given, Array):
        ensure(given.ndim > 0, TypeError, "iteration over a 0-d array")
        item = lambda i: indexing.get_item(given, number_of(i))  # noqa: E731
        return Items(Array, index(0), given.extents[0], item, [given])
    if isinstance(given, range):
        return _range(given.start, given.stop, given.step)
    if isinstance(given, _STATIC):
        return _of_container(given)
    if isinstance(given, Choice):
        refuse("the type or length of what is iterated here depends on a branch or a loop")
    if not hasattr(python_type(given), "__iter__"):
        fail(TypeError, f"'{python_type(given).__name__}' object is not iterable")
    refuse(f"iterating over this {python_type(given).__name__} is not supported")


def unrolled(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else items_of(given).unrolled()


def loop_or_unroll(items: Items, as_loop: Callable[[], T], as_unrolled: Callable[[], T]) -> T:
    """A loop over the items, unless it turns out that each trip must know which one it is."""
    if items.is_listed:
        return as_unrolled()
    trace, location = current(), active().location
    before = dict(trace.versions), dict(trace.own_lists)
    try:
        return as_loop()
    except NeedsConstant as error:
        is_outer = error.value is not None and active().sees(error.value)
        if is_outer or trace.example(items.length) is None:
            raise
    trace.versions, trace.own_lists = before
    active().location = location
    return as_unrolled()


def fold(items: Items, state: Any, step: Callable[[Any, Value], Any]) -> Any:
    """`state = step(state, i)` for the position of each item."""
    return loop_or_unroll(
        items,
        lambda: counted_loop(items.start, items.stop, state, lambda i, now: step(now, i)),
        lambda: functools.reduce(step, items.positions(), state),
    )


@implements(range)
def make_range(*args: Any) -> Any:
    return attempt(range, *args) if is_constant(args) else _range(*args)


def _range(*args: Any) -> Items:
    ensure(1 <= len(args) <= 3, TypeError, "range expected 1 to 3 arguments")
    given = [over_options(lambda arg: number_of(as_index(arg)), arg) for arg in args]
    start, stop, step = map(as_index, [*[0] * (len(args) == 1), *given, 1][:3])
    if step.constant == 1:
        return Items(range, start, stop, number_of, given)
    is_ascending = indexing.direction(step, "range")
    span = exact("sub", stop, start) if is_ascending else exact("sub", start, stop)
    size = step if is_ascending else -step
    # Left negative if the range is empty, so that ranges can relate each item to the stop.
    count = span if size.constant == 1 else exact("sub", span, index(1)) // size + 1
    return Items(range, index(0), count, lambda i: number_of(start + i * step), given)


def _from_zero(items: Items) -> tuple[Value, Callable[[Value], Any]]:
    if not at_most(form(items.stop) - form(items.start), GREATEST):
        exact("sub", items.stop, items.start)
    return items.stop - items.start, lambda i: items.item(items.start + i)


@implements(enumerate)
def enumerated(iterable: Any, start: Any = 0) -> Items:
    items, first = items_of(iterable), as_index(start)
    count, item = _from_zero(items)

    def pair(i: Value) -> tuple[Any, Any]:
        return number_of(exact("add", first, i)), item(i)

    return Items(enumerate, index(0), count, pair, [items, start], items.is_listed)


@implements(zip)
def zipped(*iterables: Any, strict: Any = False) -> Items:
    sources = [items_of(iterable) for iterable in iterables]
    if not sources:
        return listed([], zip)
    counts, getters = zip(*map(_from_zero, sources), strict=True)
    count = counts[0]
    for other in counts[1:]:
        if not current().equal(count, other):
            if strict is not False:
                refuse("zip(strict=True) needs lengths that are known to be equal")
            count = minimum(count, other)
    is_listed = any(source.is_listed for source in sources)
    return Items(
        zip, index(0), count, lambda i: tuple(get(i) for get in getters), sources, is_listed
    )


@implements(reversed)
def backwards(sequence: Any) -> Items:
    if isinstance(sequence, Items) and sequence.stands_for is not range:
        fail(TypeError, f"'{sequence.stands_for.__name__}' object is not reversible")
    items = items_of(sequence)
    count, item = _from_zero(items)
    return Items(reversed, index(0), count, lambda i: item(count - 1 - i), [items], items.is_listed)
