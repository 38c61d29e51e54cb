"""Branches and loops on run-time values, over any traced values and the memory that they write."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Value, active, types_of
from stepwell.builder import Scope
from stepwell.structure import boolean, if_, loop
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.loops import for_
from stepwell_numpy.templates import ArraySlot, Template, Union, common, parts_of
from stepwell_numpy.trace import NeedsConstant, Unreachable, current
from stepwell_numpy.values import IRRELEVANT, Array, Base, Choice

Versions = dict[Base, Value]
_MOST_WIDENINGS = 8


class _Path(NamedTuple):
    """One way through a region: what it gives, and the memory after it."""

    scope: Scope
    value: Any
    versions: Versions
    ends: bool = False


def _follow(scope: Scope, versions: Versions, run: Callable[[], Any]) -> _Path:
    trace = current()
    outer = trace.versions, trace.facts
    trace.versions, trace.facts = dict(versions), dict(trace.facts)
    try:
        with active().inside(scope):
            return _Path(scope, run(), trace.versions)
    except Unreachable:
        return _Path(scope, IRRELEVANT, versions, ends=True)
    finally:
        trace.versions, trace.facts = outer


def _parts(template: Template, written: Sequence[Base], path: _Path) -> list[Value]:
    def take_apart() -> list[Value]:
        return [*template.take_apart(path.value), *(path.versions[base] for base in written)]

    parts: list[Value] = _follow(path.scope, path.versions, take_apart).value
    return parts


def _assemble(
    template: Template, written: Sequence[Base], parts: Sequence[Value], shared: set[Base]
) -> Any:
    """The value of these parts. Each new base in it is linked to all that it may be."""
    trace, rest = current(), iter(parts)
    made: list[tuple[Base, ArraySlot]] = []
    value = template.assemble(rest, made)
    trace.versions.update(zip(written, rest, strict=True))
    now, ours = next(trace.clock), [base for base, _ in made]
    for base, slot in made:
        for other in {linked for source in slot.sources for linked in (source, *source.links)}:
            if other in trace.versions and other not in ours:
                base.links[other] = other.links[base] = now
    for (first, a), (second, b) in itertools.combinations(made, 2):
        if a.sources & shared and b.sources & shared:
            first.links[second] = second.links[first] = now
    return value


def _bases(value: Any) -> Iterator[Base]:
    if isinstance(value, Array):
        yield value.base
    for part in parts_of(value):
        yield from _bases(part)


def _shared(values: Sequence[Any]) -> set[Base]:
    """The bases that may be in one of these values twice."""
    found = set()
    for value in values:
        for a, b in itertools.combinations(list(_bases(value)), 2):
            if a is b or a in b.links:
                found |= {a, b}
    return found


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
    first = _follow(builder.open(op), before, partial(side, True))
    if first.ends:
        _only_fail(op, first.scope, builder.open(op))
        return side(False)
    second = _follow(builder.open(op), before, partial(side, False))
    if second.ends:
        _only_fail(op, builder.open(op), second.scope)
        builder.splice(first.scope)
        trace.versions = first.versions
        learn(condition, True)
        return first.value
    paths, values = (first, second), [first.value, second.value]
    written = [b for b in before if any(path.versions[b] is not before[b] for path in paths)]
    template = common(values, builder.scope, before)
    regions = [path.scope.close(_parts(template, written, path)) for path in paths]
    results = builder.place(builder.finish(op, regions))
    return _assemble(template, written, results, _shared(values))


def _only_fail(op: Op, *scopes: Scope) -> None:
    active().place(active().finish(op, [scope.close(()) for scope in scopes]))


def learn(condition: Value, holds: bool) -> None:
    """Note what a condition is on the rest of the current path."""
    current().facts.update({condition: holds, ~condition: not holds})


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


def counted_loop(start: Value, stop: Value, state: Any, trip: Callable[[Value, Any], Any]) -> Any:
    """`for i in range(start, stop): state = trip(i, state)`."""
    if (start >= stop).constant:
        return state
    return _Loop(state, lambda i, now: (None, trip(i, now)), (start, stop)).build()


def open_loop(state: Any, trip: Callable[[Any], tuple[Value, Any]]) -> Any:
    """Run `again, state = trip(state)` once, and then while `again` holds."""
    return _Loop(state, trip, ()).build()


class _Loop:
    """Traces the body again and again, until what it carries is general enough for every trip."""

    def __init__(
        self, state: Any, trip: Callable[..., tuple[Any, Any]], bounds: tuple[Value, ...]
    ) -> None:
        self.trip, self.bounds = trip, bounds
        self.builder, self.before = active(), current().versions
        self.seen = [state]
        self.fresh = [base for base in self.before if not base.is_stale]
        self.written: list[Base] = []
        self.shared: set[Base] = _shared(self.seen)

    def build(self) -> Any:
        builder, location = self.builder, self.builder.location
        template = common(self.seen, builder.scope, self.before)
        for _ in range(_MOST_WIDENINGS):
            assumed = self._assumptions(template)
            op, path, again = self._try(template)
            self.seen.append(path.value)
            self.shared |= _shared([path.value])
            changed = [b for b, tensor in self.before.items() if path.versions[b] is not tensor]
            self.written += [base for base in changed if base not in self.written]
            builder.location = location
            wider = common(self.seen, builder.scope, self.before)
            if self._assumptions(wider) == assumed:
                return self._finish(op, wider, path, again)
            template = wider
        cause = "the type or rank of a variable keeps changing from trip to trip of this loop"
        raise NeedsConstant(cause, location)

    def _assumptions(self, template: Template) -> tuple[Any, ...]:
        """All that tracing a trip relies on. If that trip changes none of it, it serves for all."""
        stale = sum(base.is_stale for base in self.before)
        return template, len(self.written), self._links(template), stale

    def _links(self, template: Template) -> list[tuple[set[Base], bool]]:
        """For each base that is carried: the older ones it may be, and if another may be too."""
        slots = [slot for slot in template.walk() if isinstance(slot, ArraySlot) and not slot.base]
        reach = ({b for s in slot.sources for b in (s, *s.links)} for slot in slots)
        return [
            (bases & self.before.keys(), bool(slot.sources & self.shared))
            for slot, bases in zip(slots, reach, strict=True)
        ]

    def _initial(self, template: Template) -> list[Value]:
        """What the first trip starts from, which no write in the loop has spoilt yet."""
        spoilt = [base for base in self.fresh if base.is_stale]
        for base in spoilt:
            base.is_stale = False
        parts = _parts(template, self.written, _Path(self.builder.scope, self.seen[0], self.before))
        for base in spoilt:
            base.is_stale = True
        return parts

    def _try(self, template: Template) -> tuple[Op, _Path, Value]:
        builder = self.builder
        initial = self._initial(template)
        op = Op(for_ if self.bounds else loop, (*self.bounds, *initial), {}, builder.location)
        scope = builder.open(op, [INDEX] * bool(self.bounds) + list(types_of(initial)))
        counter, params = scope.params[: bool(self.bounds)], scope.params[bool(self.bounds) :]
        again: list[Value] = []

        def run() -> Any:
            state = _assemble(template, self.written, params, self.shared)
            flag, state = self.trip(*counter, state)
            again.append(flag)
            return state

        path = _follow(scope, self.before, run)
        return op, path, again[0] if again else boolean(False)

    def _finish(self, op: Op, template: Template, path: _Path, again: Value) -> Any:
        builder, yields = self.builder, _parts(template, self.written, path)
        region = path.scope.close(yields if self.bounds else [again, *yields])
        results = builder.place(builder.finish(op, [region]))
        if path.ends and not self.bounds:
            raise Unreachable
        has_union = any(isinstance(each, Union) for each in template.walk())
        if not self.bounds or (has_union and current().assumes(self.bounds[0] + 1, self.bounds[1])):
            # After at least one trip, a type that every trip leaves is the only one.
            pairs = zip(yields, results, strict=True)
            results = tuple(last if last.constant is not None else result for last, result in pairs)
        return _assemble(template, self.written, results, self.shared)
