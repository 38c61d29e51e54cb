"""Branches and loops on run-time values, over any traced values and the memory that they write."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Value, active, types_of
from stepwell.builder import Scope
from stepwell.structure import boolean, if_, loop
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.loops import for_
from stepwell_numpy.containers import (
    Changes,
    Record,
    as_after,
    contents_after,
    record_of,
    refill,
    undoing,
)
from stepwell_numpy.runs import RunSlot
from stepwell_numpy.templates import Items, Made, Template, Union, common
from stepwell_numpy.trace import NeedsConstant, Unreachable, current
from stepwell_numpy.values import IRRELEVANT, UNBOUND, Array, Base, Choice, Run, Scalar, parts_of

type Versions = dict[Base, Value]
type Pairs = set[tuple[Base, Base]]
_MOST_RANKS = 3
_MOST_WIDENINGS = 10


class KeysDiffer(NeedsConstant):
    """A dict has other keys on one path than on another."""


class Path(NamedTuple):
    """One way through a region: what it gives, and the memory after it."""

    scope: Scope
    value: Any
    versions: Versions
    changes: Changes
    stale: frozenset[Base]
    ends: bool = False


@contextmanager
def entered(scope: Scope, versions: Versions, stale: frozenset[Base]) -> Iterator[Changes]:
    """Trace into a region. Its changes to containers are known, and undone, on leaving."""
    trace = current()
    outer = trace.versions, trace.facts, trace.stale
    trace.versions, trace.facts, trace.stale = dict(versions), dict(trace.facts), stale
    try:
        with active().inside(scope), undoing(versions) as changes:
            yield changes
    finally:
        trace.versions, trace.facts, trace.stale = outer


def _follow(
    scope: Scope, versions: Versions, stale: frozenset[Base], run: Callable[[], Any]
) -> Path:
    try:
        with entered(scope, versions, stale) as changes:
            return Path(scope, run(), current().versions, changes, current().stale)
    except Unreachable:
        return Path(scope, IRRELEVANT, versions, {}, stale, ends=True)


class _Meeting:
    """What several paths leave: a value, and the tensors and containers that any has changed.

    `before` has the versions from before the paths part.
    """

    def __init__(self, paths: Sequence[Path], before: Versions) -> None:
        self.paths, self.outer, self.before = paths, active().scope, before
        self.written = [b for b in before if any(p.versions[b] is not before[b] for p in paths)]
        self.changed = list(dict.fromkeys(record for path in paths for record in path.changes))
        self.stale = frozenset(b for path in paths for b in path.stale if b in before)
        columns = [self._contents(record) for record in self.changed]
        self.values = [
            IRRELEVANT if path.ends else (as_after(path.changes, path.value), *contents)
            for path, *contents in zip(paths, *columns, strict=True)
        ]
        live = [value for value in self.values if value is not IRRELEVANT]
        fields = (common(field, self.outer, before) for field in zip(*live, strict=True))
        self.template = Items((tuple, None), tuple(fields))
        self.slots = [slot for slot in self.template.walk() if slot.bases() is not None]
        self.twins = self.twins_in(self.values)

    def _contents(self, record: Record) -> list[Any]:
        found = [contents_after(path.changes, record) for path in self.paths]
        if type(record.container) is list:
            return found
        if record.has_slots:
            keys = dict.fromkeys((key for each in found for key in each), UNBOUND)
            return [keys | each for each in found]
        if len({tuple(each) for each in found}) > 1:
            cause = "the keys of a dict depend on a branch or a loop"
            error = KeysDiffer(cause, active().location, "give it all its keys beforehand")
            error.site = record.site
            raise error
        return found

    def parts(self, number: int) -> list[Value]:
        path = self.paths[number]

        def take_apart() -> list[Value]:
            tensors = (path.versions[base] for base in self.written)
            return [*self.template.take_apart(self.values[number]), *tensors]

        parts: list[Value] = _follow(path.scope, path.versions, path.stale, take_apart).value
        return parts

    def assemble(self, parts: Sequence[Value]) -> Any:
        """The value of these parts. Each new base in it is linked to all that it may be."""
        trace, rest = current(), iter(parts)
        made: Made = []
        trace.stale = self.stale
        value, *contents = self.template.assemble(rest, made)
        trace.versions.update(zip(self.written, rest, strict=True))
        for record, each in zip(self.changed, contents, strict=True):
            refill(record, each)
        now, ours = next(trace.clock), [base for base, _ in made]
        for base, slot in made:
            for other in _reach(slot):
                if other in trace.versions and other not in ours:
                    base.links[other] = other.links[base] = now
        for (first, a), (second, b) in itertools.combinations(made, 2) if self.twins else ():
            if self._may_be_one(a, b):
                first.links[second] = second.links[first] = now
        return value

    def twins_in(self, values: Sequence[Any]) -> Pairs:
        """The bases in one of the values that may be the same. One may be there twice."""
        merged = {base for slot in self.slots for base in slot.bases() or ()}
        kept = {record for record in self.changed if record.token not in merged}
        found = ([b for b in _bases(value, kept) if b in merged] for value in values)
        pairs = (pair for bases in found for pair in itertools.permutations(bases, 2))
        return {(a, b) for a, b in pairs if a is b or a in b.links}

    def _may_be_one(self, first: Template, second: Template) -> bool:
        pairs = itertools.product(first.bases() or (), second.bases() or ())
        return not self.twins.isdisjoint(pairs)

    def assumptions(self) -> tuple[Any, ...]:
        """All that tracing a trip relies on. If that trip changes none of it, it serves for all."""
        older = [_reach(slot) & self.before.keys() for slot in self.slots]
        twins = [self._may_be_one(*pair) for pair in itertools.combinations(self.slots, 2)]
        return self.template, self.written, self.changed, older, twins, self.stale


def _reach(slot: Template) -> set[Base]:
    return {base for source in slot.bases() or () for base in (source, *source.links)}


def _bases(value: Any, skipped: Set[Record]) -> Iterator[Base]:
    if isinstance(value, Array | Run):
        yield value.base if isinstance(value, Array) else value.token
    elif record := record_of(value):
        if record in skipped:
            return
        yield record.token
    for part in parts_of(value):
        yield from _bases(part, skipped)


def either(condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`."""
    builder, trace = active(), current()
    known = trace.facts.get(condition, condition.constant)
    if known is not None:
        return then() if known else otherwise()

    def side(holds: bool) -> Any:
        learn(condition, holds)
        return narrowed(then() if holds else otherwise())

    op, before = Op(if_, (condition,), {}, builder.location), trace.versions
    first = _follow(builder.open(op), before, trace.stale, partial(side, True))
    if first.ends:
        _only_fail(op, first.scope, builder.open(op))
        return side(False)
    second = _follow(builder.open(op), before, trace.stale, partial(side, False))
    if second.ends:
        _only_fail(op, builder.open(op), second.scope)
        builder.splice(first.scope)
        trace.versions, trace.stale = first.versions, first.stale
        for record, contents in first.changes.items():
            refill(record, contents)
        learn(condition, True)
        return first.value
    return joined(op, first, second, before)


def joined(op: Op, first: Path, second: Path, before: Versions) -> Any:
    """Finish a branch whose two sides have been traced."""
    builder, meeting = active(), _Meeting((first, second), before)
    regions = [path.scope.close(meeting.parts(at)) for at, path in enumerate(meeting.paths)]
    return meeting.assemble(builder.place(builder.finish(op, regions)))


def _only_fail(op: Op, *scopes: Scope) -> None:
    active().place(active().finish(op, [scope.close(()) for scope in scopes]))


def learn(condition: Value, holds: bool) -> None:
    """Note what a condition is on the rest of the current path."""
    current().facts.update({condition: holds, ~condition: not holds})


def is_unbound(value: Any) -> Value:
    return is_option(value, UNBOUND)


def is_option(value: Any, singleton: Any) -> Value:
    """`value is singleton`, as a test of the tag alone, so that a branch on it narrows it."""
    if not isinstance(value, Choice):
        return boolean(value is singleton)
    found = [at for at, option in enumerate(value.options) if option is singleton]
    return value.tag.eq(found[0]) if found else boolean(False)


def narrowed(value: Any) -> Any:
    """The value without the options that the current path rules out, as `x is None` does."""
    if type(value) is tuple:
        items = tuple(map(narrowed, value))
        return value if all(map(operator.is_, items, value)) else items
    if not isinstance(value, Choice):
        return value
    known = [current().facts.get(value.tag.eq(at)) for at in range(len(value.options))]
    left = [known.index(True)] if True in known else [at for at, k in enumerate(known) if k is None]
    if len(left) == 1:
        return value.options[left[0]]
    if len(left) in (0, len(known)):
        return value
    tag = index(0)
    for new, old in enumerate(left[1:], start=1):
        tag = choose(value.tag.eq(old), new, tag)
    return Choice(tag, tuple(value.options[at] for at in left))


def on_each_option(action: Callable[[Any], Any], value: Any) -> Any:
    """`action(value)`, in one branch for each option if the value is a `Choice`."""
    value = narrowed(value)
    if not isinstance(value, Choice):
        return action(value)

    def from_option(number: int) -> Any:
        this = partial(action, value.options[number])
        if number == len(value.options) - 1:
            return this()
        return either(value.tag.eq(number), this, partial(from_option, number + 1))

    return from_option(0)


def with_one_list(value: Any) -> Any:
    """A `Choice` among several lists as one among fewer, since lists of any lengths can meet."""
    lists = [each for each in getattr(value, "options", ()) if type(each) is list]
    return on_each_option(lambda same: same, value) if lists[1:] else value


def over_options(action: Callable[..., Any], *args: Any) -> Any:
    """`action(*args)`, where no `Choice` is left in the arguments or in the lists among them."""
    choice = next(_choices(args), None)
    if choice is None:
        return action(*args)
    return on_each_option(lambda x: over_options(action, *_chosen(args, choice, x)), choice)


def _choices(value: Any) -> Iterator[Choice]:
    if isinstance(value, Choice):
        yield value
    elif type(value) in (tuple, list, dict, slice):
        for part in parts_of(value):
            yield from _choices(part)


def _chosen(value: Any, choice: Choice, option: Any) -> Any:
    if value is choice:
        return option
    if not any(found is choice for found in _choices(value)):
        return value
    parts = [_chosen(part, choice, option) for part in parts_of(value)]
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return slice(*parts) if isinstance(value, slice) else type(value)(parts)


class Guess(NamedTuple):
    """What a trip probably changes: these bases, and the numbers at these places of the state.

    A loop starts as if it had seen such a trip. That spares a trace, at each level of a nest.
    """

    bases: Sequence[Base]
    places: Set[int]


def _another(value: Any) -> Any:
    """What meets a run-time number as a changed one would. A constant may yet stay one."""
    if isinstance(value, Choice):
        return Choice(value.tag, tuple(map(_another, value.options)))
    return Scalar(value.kind, index(0)) if isinstance(value, Scalar) else value


def counted_loop(
    start: Value,
    stop: Value,
    state: Any,
    trip: Callable[[Value, Any], Any],
    guess: Guess | None = None,
) -> Any:
    """`for i in range(start, stop): state = trip(i, state)`."""
    if (start >= stop).constant:
        return state
    return _Loop(state, lambda i, now: (None, trip(i, now)), (start, stop), guess).build()


def open_loop(
    state: Any, trip: Callable[[Any], tuple[Value, Any]], guess: Guess | None = None
) -> Any:
    """Run `again, state = trip(state)` once, and then while `again` holds."""
    return _Loop(state, trip, (), guess).build()


def _highest_rank(value: Any) -> int:
    if isinstance(value, Array):
        return value.ndim
    return max(map(_highest_rank, parts_of(value)), default=0)


class _Loop:
    """Traces the body again and again, until what it carries is general enough for every trip."""

    def __init__(
        self,
        state: Any,
        trip: Callable[..., tuple[Any, Any]],
        bounds: tuple[Value, ...],
        guess: Guess | None,
    ) -> None:
        self.trip, self.bounds = trip, bounds
        self.builder, self.before = active(), current().versions
        self.seen = [Path(self.builder.scope, state, self.before, {}, current().stale)]
        if guess:
            value = tuple(_another(x) if at in guess.places else x for at, x in enumerate(state))
            versions: Any = self.before | dict.fromkeys(guess.bases)
            self.seen.append(self.seen[0]._replace(value=value, versions=versions))

    def build(self) -> Any:
        builder, location = self.builder, self.builder.location
        meeting = _Meeting(self.seen, self.before)
        for _ in range(_MOST_WIDENINGS):
            assumed = meeting.assumptions()
            op, path, again = self._try(meeting)
            self.seen = [*self.seen, path]
            builder.location = location
            meeting = _Meeting(self.seen, self.before)
            if meeting.assumptions() == assumed:
                return self._finish(op, meeting, again)
            if len({_highest_rank(each.value) for each in self.seen}) > _MOST_RANKS:
                break  # each further one would multiply the branches of every operation
        cause = "the type or rank of a variable keeps changing from trip to trip of this loop"
        raise NeedsConstant(cause, location)

    def _try(self, meeting: _Meeting) -> tuple[Op, Path, Value]:
        builder = self.builder
        initial = meeting.parts(0)
        op = Op(for_ if self.bounds else loop, (*self.bounds, *initial), {}, builder.location)
        scope = builder.open(op, [INDEX] * bool(self.bounds) + list(types_of(initial)))
        counter, params = scope.params[: bool(self.bounds)], scope.params[bool(self.bounds) :]
        again: list[Value] = []

        def run() -> Any:
            flag, state = self.trip(*counter, meeting.assemble(params))
            again.append(flag)
            return state

        path = _follow(scope, self.before, meeting.stale, run)
        return op, path, again[0] if again else boolean(False)

    def _surely_runs(self, meeting: _Meeting) -> bool:
        """It is asked only if a trip would rule out a type, or that two arrays are one."""
        if not self.bounds:
            return True
        (start, stop), trace = self.bounds, current()
        if meeting.twins:
            return trace.assumes(start + 1, stop) or bool(trace.decide(start < stop, insist=True))
        has_union = any(isinstance(each, Union | RunSlot) for each in meeting.template.walk())
        return has_union and trace.assumes(start + 1, stop)

    def _finish(self, op: Op, meeting: _Meeting, again: Value) -> Any:
        builder, path, yields = self.builder, self.seen[-1], meeting.parts(-1)
        region = path.scope.close(yields if self.bounds else [again, *yields])
        results = builder.place(builder.finish(op, [region]))
        if path.ends and not self.bounds:
            raise Unreachable
        if self._surely_runs(meeting):
            meeting.twins = meeting.twins_in(meeting.values[-1:])
            # After at least one trip, a type that every trip leaves is the only one.
            pairs = zip(yields, results, strict=True)
            results = tuple(last if last.constant is not None else result for last, result in pairs)
        return meeting.assemble(results)
