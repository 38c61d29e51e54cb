"""Things that can be iterated, as a length and a way to get each item."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell.builder import Scope
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.ranges import GREATEST, at_most, form
from stepwell_numpy import indexing, runs
from stepwell_numpy.containers import changing, fresh, owned
from stepwell_numpy.control import counted_loop, on_each_option, over_options, with_one_list
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.objects import has_special, special
from stepwell_numpy.python_numbers import exact
from stepwell_numpy.scalars import as_index, number_of
from stepwell_numpy.table import implements
from stepwell_numpy.trace import MAX_UNROLLED, NeedsConstant, Unroll, current, refuse, take_steps
from stepwell_numpy.values import (
    Array,
    Choice,
    Compound,
    Symbolic,
    is_constant,
    is_growing,
    python_type,
)

SHORT = 16
"""Items up to which a list is made item by item, so that work on them can be fused."""

_FEW_TRIPS = 8  # a loop that appends is unrolled up to this many

_STATIC = (tuple, list, str, bytes, dict, FrozenDict, KeysView, ValuesView, ItemsView)


@dataclass(eq=False, repr=False)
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
    container: Any = None

    @property
    def length(self) -> Value:
        return indexing.trips(self.start, self.stop, index(1), is_ascending=True)

    def require_same_lengths(self) -> None:
        """Of the lists and dicts that the items come from, after the last."""
        if self.container is not None:
            require_length(self.container, self.stop)
            return
        for part in self.parts:
            if isinstance(part, Items):
                part.require_same_lengths()

    def positions(self) -> list[Value]:
        """Each i, for unrolling."""
        count: int = current().constant(self.length, "the length of this sequence")
        if count > MAX_UNROLLED:
            refuse(f"this would unroll {count} trips; the limit is {MAX_UNROLLED}", "use an array")
        take_steps(count)
        return [self.start + number for number in range(count)]

    def unrolled(self) -> list[Any]:
        return [self.item(i) for i in self.positions()]


class Range(Compound):
    """One that is not a constant. Its `parts` are the start, the stop and the step."""

    stands_for = range

    def truth(self) -> Any:
        items = items_of(self)
        return number_of(items.start < items.stop)


@dataclass(eq=False, repr=False)
class Generator(Symbolic):
    """`run(consume, may_stop)` traces the code that yields, and `consume(item)` at each yield.

    That says whether to stop, if it may.
    """

    run: Callable[[Callable[[Any], Any], bool], None]
    is_spent: bool = False
    home: Scope = field(default_factory=lambda: active().scope)
    stands_for = GeneratorType


def is_short(length: Value) -> bool:
    """Whether that many items are to be traced one by one."""
    trace = current()
    if length.constant is not None and length.constant * trace.copies <= SHORT:
        return True
    known = trace.example(length)
    return known is not None and 0 < trace.most_unrolled >= known


def mapped(function: Callable[[Any], Any], items: Items) -> Items:
    item = lambda i: function(items.item(i))  # noqa: E731
    return Items(map, items.start, items.stop, item, [items], items.is_listed)


def listed(items: Sequence[Any], stands_for: type) -> Items:
    return Items(stands_for, index(0), index(len(items)), lambda i: items[i.constant], items, True)


def _of_container(container: Any) -> Items:
    items, length = list(fresh(container)), length_of(container)

    def item(i: Value) -> Any:
        require_length(container, length)
        if is_growing(fresh(container)):
            return with_one_list(runs.item_at(container[0], i))
        at = current().constant(i, "a position in this list")
        return (container if isinstance(container, Sequence) else list(container))[at]

    return Items(
        type(container),
        index(0),
        length,
        item,
        items,
        not is_growing(container),
        container=container,
    )


def length_of(container: Any) -> Value:
    found: Value = container[0].length if is_growing(container) else index(len(container))
    return found


def require_length(container: Any, length: Value) -> None:
    if length_of(container) is not length:
        cause = f"this {type(container).__name__} changes its length while it is iterated"
        raise NeedsConstant(cause, active().location, "iterate over a copy")


def _begin(iterator: Items | Generator) -> None:
    if iterator.is_spent:
        refuse("this iterator has been used already", "make a list of it first")
    iterator.is_spent = iterator.stands_for is not range
    if iterator.is_spent and iterator.home is not active().scope:
        refuse("this iterator was made outside this branch or loop", "make it where it is used")


def iterable_of(given: Any) -> Any:
    """What an object's own `__iter__` gives, if it has one."""
    if python_type(given) is np.flatiter and isinstance(given, Symbolic):
        return given.for_reading()  # type: ignore[attr-defined]
    return special(given, "__iter__") if has_special(given, "__iter__") else given


def items_of(given: Any) -> Items:
    """Begin to iterate."""
    given = iterable_of(given)
    if isinstance(given, Items):
        _begin(given)
        return given
    if isinstance(given, Generator):
        refuse("this generator cannot be used here", "make a list of it first")
    if isinstance(given, Array):
        ensure(given.ndim > 0, TypeError, "iteration over a 0-d array")
        item = lambda i: indexing.get_item(given, number_of(i))  # noqa: E731
        return Items(Array, index(0), given.extents[0], item, [given])
    if isinstance(given, Range):
        return _range(*given.parts)
    if isinstance(given, range):
        return _range(given.start, given.stop, given.step)
    if type(given) is str and len(given) > SHORT:
        character = lambda i: current().call(operator.getitem, [given, number_of(i)], {})  # noqa: E731
        return Items(str, index(0), index(len(given)), character, ())
    if isinstance(given, _STATIC):
        return _of_container(given)
    if isinstance(given, Choice):
        return _of_choice(given)
    if not hasattr(python_type(given), "__iter__"):
        fail(TypeError, f"'{python_type(given).__name__}' object is not iterable")
    refuse(f"iterating over this {python_type(given).__name__} is not supported")


def _of_choice(given: Choice) -> Items:
    def length(option: Any) -> Any:
        if isinstance(option, Items | Generator):
            refuse("which iterator this is depends on a branch or a loop")
        return number_of(items_of(option).length)

    def item(i: Value, option: Any) -> Any:
        items = items_of(option)
        return items.item(items.start + i)

    count = as_index(on_each_option(length, given))
    is_listed = any(type(option) is tuple for option in given.options)
    return Items(
        list, index(0), count, lambda i: on_each_option(partial(item, i), given), [given], is_listed
    )


def unrolled(given: Any) -> list[Any]:
    given = collected(given) if isinstance(given := iterable_of(given), Generator) else given
    is_plain = isinstance(given, tuple | list) and not is_growing(given)
    return list(fresh(given)) if is_plain else items_of(given).unrolled()


def collected(given: Any) -> Any:
    """`list(given)`."""
    if isinstance(given := iterable_of(given), tuple | list):
        return owned(list(fresh(given)))
    if not isinstance(given, Generator):
        items = items_of(given)
        if items.is_listed or is_short(items.length):
            with unrolling(items):
                return owned(items.unrolled())
        given = replace(items, is_spent=False, home=active().scope)
    made = owned([])
    fold(given, None, lambda _, item: runs.append(made, item()))
    return made


@contextmanager
def unrolling(items: Items) -> Iterator[None]:
    """Inside, fewer items count as short."""
    trace = current()
    outer, trace.copies = trace.copies, trace.copies * max(items.length.constant or 1, 1)
    try:
        yield
    finally:
        trace.copies = outer


def loop_or_unroll[T](items: Items, as_loop: Callable[[], T], as_unrolled: Callable[[], T]) -> T:
    """A loop over the items, unless it turns out that each trip must know which one it is."""
    if items.is_listed:
        with unrolling(items):
            return as_unrolled()
    trace, location, length = current(), active().location, items.length
    before, outer = dict(trace.versions), trace.rather_unrolled
    if is_short(length) and (trace.most_unrolled or length.constant <= _FEW_TRIPS):
        trace.rather_unrolled = [*outer, before]
    try:
        return as_loop()
    except Unroll as signal:
        if signal.args[0] is not before:
            raise
    except NeedsConstant as error:
        is_outer = error.value is not None and active().sees(error.value)
        if is_outer or trace.example(length) is None:
            raise
    finally:
        trace.rather_unrolled = outer
    trace.versions, active().location = before, location
    with unrolling(items):
        return as_unrolled()


def fold(
    given: Any,
    state: Any,
    step: Callable[[Any, Callable[[], Any]], Any],
    until: Callable[[Any], Value] | None = None,
) -> Any:
    """`state = step(state, item)`, where calling `item` gives each in turn.

    A generator is stopped once `until(state)` holds. For other things, `step` must see to that.
    """
    if isinstance(given := iterable_of(given), Generator):
        _begin(given)
        cell = owned([state])

        def consume(item: Any) -> Any:
            after = step(cell[0], lambda: item)
            if after is not cell[0]:
                changing(cell)[0] = after
            return until is not None and number_of(until(after))

        given.run(consume, until is not None)
        return cell[0]
    items = items_of(given)

    def trip(now: Any, i: Value) -> Any:
        return step(now, functools.cache(partial(items.item, i)))

    return loop_or_unroll(
        items,
        lambda: counted_loop(items.start, items.stop, state, lambda i, now: trip(now, i)),
        lambda: functools.reduce(trip, items.positions(), state),
    )


@implements(range)
def make_range(*args: Any) -> Any:
    if is_constant(args):
        return attempt(range, *args)
    ensure(1 <= len(args) <= 3, TypeError, "range expected 1 to 3 arguments")
    given = [over_options(lambda arg: number_of(as_index(arg)), arg) for arg in args]
    parts = (*[0] * (len(args) == 1), *given, 1)[:3]
    ensure(as_index(parts[2]).ne(0), ValueError, "range step cannot be zero")
    return Range(None, parts)


def _range(*given: Any) -> Items:
    start, stop, step = map(as_index, given)
    if step.constant == 1:
        return Items(range, start, stop, number_of, given)
    is_ascending = indexing.direction(step, "range")
    if is_ascending is None:
        span, size = exact("sub", stop, start), choose(step > 0, step, -step)
        span, size = choose(step > 0, span, exact("sub", index(0), span)), maximum(size, 1)
    else:
        span = exact("sub", stop, start) if is_ascending else exact("sub", start, stop)
        size = step if is_ascending else -step
    # Left negative if the range is empty, so that ranges can relate each item to the stop.
    count = span if size.constant == 1 else exact("sub", span, index(1)) // size + 1
    return Items(range, index(0), count, lambda i: number_of(start + i * step), given)


def _from_zero(items: Items) -> tuple[Value, Callable[[Value], Any]]:
    if not at_most(form(items.stop) - form(items.start), GREATEST):
        exact("sub", items.stop, items.start)
    return items.stop - items.start, lambda i: items.item(items.start + i)


def enumerated(iterable: Any, start: Any = 0) -> Items:
    items, first = items_of(iterable), as_index(start)
    count, item = _from_zero(items)

    def pair(i: Value) -> tuple[Any, Any]:
        return number_of(exact("add", first, i)), item(i)

    return Items(enumerate, index(0), count, pair, [items, start], items.is_listed)


def zipped(*iterables: Any, strict: Any = False) -> Items:
    sources = [items_of(iterable) for iterable in iterables]
    if not sources:
        return listed([], zip)
    counts, getters = zip(*map(_from_zero, sources), strict=True)
    count = counts[0]
    for other in counts[1:]:
        if not current().equal(count, other):
            if strict is not False:
                refuse("`strict=True` needs lengths that are known to be equal")
            count = minimum(count, other)
    is_listed = any(source.is_listed for source in sources)
    return Items(
        zip, index(0), count, lambda i: tuple(get(i) for get in getters), sources, is_listed
    )


@implements(reversed)
def backwards(sequence: Any) -> Items:
    if isinstance(sequence, Items | Generator):
        fail(TypeError, f"'{sequence.stands_for.__name__}' object is not reversible")
    items = items_of(sequence)
    count, item = _from_zero(items)
    return Items(reversed, index(0), count, lambda i: item(count - 1 - i), [items], items.is_listed)
