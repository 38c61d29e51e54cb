"""The builder type-checks, normalizes and hash-conses ops, and drops those that nothing uses."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from stepwell.errors import IllTypedError, IRError, Location, PluginError
from stepwell.ir import Function, Op, Region, Value, types_of
from stepwell.types import Type

if TYPE_CHECKING:
    from stepwell.axiom import Axiom

type Yields = Value | Sequence[Value] | None

MAX_NORMALIZER_DEPTH = 80
"""Normalizers that build ops whose normalizers build ops, and so on."""


class Body(NamedTuple):
    """A region to be built: `build` takes parameters of these types and returns what it yields."""

    types: Sequence[Type]
    build: Callable[..., Yields]


class Scope:
    """A region under construction."""

    __slots__ = ("depth", "known", "ops", "params", "parent")

    def __init__(self, parent: Scope | None, params: Sequence[Value]) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.params = params
        self.ops: list[Op] = []
        self.known: dict[Any, tuple[Value, ...]] = {}

    def lookup(self, key: Any, outermost: Scope) -> tuple[Value, ...] | None:
        scope = self
        while (found := scope.known.get(key)) is None and scope is not outermost and scope.parent:
            scope = scope.parent
        return found

    def close(self, yields: Yields) -> Region:
        return Region(self.params, self.ops, as_values(yields), prune=True)


class Builder:
    """Builds one function. Inside `with builder:`, axioms and operators emit through it."""

    def __init__(self, params: Sequence[Value]) -> None:
        self.top = self.scope = Scope(None, params)
        self.location: Location | None = None
        self.homes = dict.fromkeys(params, self.top)
        self.fired = _fired.get()
        self.integers: dict[tuple[Type, int], Value] = {}  # a shortcut to the constants
        self._normalizing = 0
        self._typed: dict[Any, Sequence[Type]] = {}

    def __enter__(self) -> Builder:
        self._token = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)

    def emit(
        self,
        axiom: Axiom,
        operands: tuple[Value, ...],
        attrs: Mapping[str, Any],
        bodies: Sequence[Body] = (),
        is_normal: bool = False,
    ) -> tuple[Value, ...]:
        """Add an op, and return its results or whatever stands for them.

        With `is_normal`, the caller knows that no normalizer would change it.
        """
        if bodies:
            return self.place(self.draft(axiom, operands, attrs, bodies))
        return self._emit(axiom, operands, attrs, _attrs_key(attrs) if attrs else (), is_normal)

    def copy(self, op: Op, operands: tuple[Value, ...], is_normal: bool) -> tuple[Value, ...]:
        """Like `emit`, and quicker, for an op that has no regions with other operands."""
        if op.attrs_key is None:
            op.attrs_key = _attrs_key(op.attrs)
        return self._emit(op.axiom, operands, op.attrs, op.attrs_key, is_normal, op)

    def _emit(
        self,
        axiom: Axiom,
        operands: tuple[Value, ...],
        attrs: Mapping[str, Any],
        attrs_key: Any,
        is_normal: bool,
        model: Op | None = None,
    ) -> tuple[Value, ...]:
        key, home = (axiom, operands, attrs_key), self._innermost_home(axiom, operands)
        scope = home if axiom.floats else self.scope
        if (found := scope.lookup(key, home)) is not None:
            return found
        op = Op(axiom, operands, attrs, self.location)
        op.attrs_key, op.is_normal = attrs_key, is_normal
        signature = (axiom, attrs_key, *[value.type for value in operands])
        if (types := self._typed.get(signature)) is None:
            if model is not None and signature[2:] == types_of(model.operands):
                types = self._typed[signature] = types_of(model.results)
            else:
                types = self._typed[signature] = axiom.result_types(op)
        op.seal((), types)
        return self._settle(op, key, scope, not is_normal)

    def draft(
        self,
        axiom: Axiom,
        operands: Sequence[Value],
        attrs: Mapping[str, Any],
        bodies: Sequence[Body],
    ) -> Op:
        """A checked op that is not yet part of the function: `place` it, or take it apart."""
        op = Op(axiom, tuple(operands), attrs, self.location)
        regions = []
        outer = self.scope
        for types, build in bodies:
            scope = self.scope = self.open(op, types)
            try:
                regions.append(scope.close(build(*scope.params)))
            finally:
                self.scope, self.location = outer, op.location
        return self.finish(op, regions)

    def open(self, owner: Op, types: Sequence[Type] = ()) -> Scope:
        """Begin a region of `owner`, nested in the current one."""
        scope = Scope(self.scope, [Value(type, owner, i, True) for i, type in enumerate(types)])
        for param in scope.params:
            self.homes[param] = scope
        return scope

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, location, self.scope = self.scope, self.location, scope
        try:
            yield scope
        finally:
            self.scope, self.location = outer, location

    def sees(self, value: Value, scope: Scope | None = None) -> bool:
        """Whether the value is in sight of a scope, by default the current one."""
        home, scope = self.homes[value], scope or self.scope
        while scope.parent and scope.depth > home.depth:
            scope = scope.parent
        return scope is home

    def splice(self, scope: Scope) -> None:
        """Have the ops of a scope that was opened here run here instead."""
        self.scope.ops += scope.ops
        for op in scope.ops:
            self.homes.update(dict.fromkeys(op.results, self.scope))

    def finish(self, op: Op, regions: Sequence[Region]) -> Op:
        op.seal(tuple(regions), op.axiom.result_types(op, tuple(regions)))
        return op

    def place(self, op: Op, normalize: bool = True) -> tuple[Value, ...]:
        """Add a finished op: a draft, or one that an earlier version of the function holds."""
        axiom, key, scope = op.axiom, None, self.scope
        if not op.effects and (axiom.by_structure or not op.regions):
            if op.regions:
                key = _fingerprint(op, {})
            else:
                known = op.attrs_key
                key = axiom, op.operands, _attrs_key(op.attrs) if known is None else known
            home = self._innermost_home(axiom, op.operands)
            if (found := scope.lookup(key, home)) is not None:
                return found
            scope = home if axiom.floats else scope
        return self._settle(op, key, scope, normalize)

    def remember(self, key: Any, build: Callable[[], Yields]) -> tuple[Value, ...]:
        """What `build` gives, unless it has run under this key where its values are in sight."""
        found = self.scope.lookup(key, self.top)
        if found is None:
            found = self.scope.known[key] = as_values(build())
        return found

    def retract(self, op: Op) -> bool:
        """Take back an op whose results nothing uses, if it is in the region being built."""
        ops = self.scope.ops
        if self.homes.get(op.result) is not self.scope:
            return False
        del ops[next(i for i in reversed(range(len(ops))) if ops[i] is op)]
        return True

    def _settle(self, op: Op, key: Any, scope: Scope, normalize: bool = True) -> tuple[Value, ...]:
        better = self._normalized(op) if normalize and op.axiom.normalizers else None
        if better is not None:
            results = as_values(better)
            scope = self.scope  # the replacement need not have floated as far as the op
        else:
            results = op.results
            op.is_normal |= normalize
            scope.ops.append(op)
            for result in results:
                self.homes[result] = scope
        if key is not None and not op.effects:
            scope.known[key] = results
        return results

    def _normalized(self, op: Op) -> Yields:
        self._normalizing = depth = self._normalizing + 1
        try:
            for normalizer in op.axiom.normalizers:
                if depth > MAX_NORMALIZER_DEPTH:
                    raise _Unsettled
                if (better := normalizer(op)) is not None:
                    self.note(normalizer)
                    return better
            return None
        except _Unsettled as loop:
            loop.rules[f"{rule_name(normalizer)} of {op.axiom.name}"] += 1
            if self._normalizing > 1:
                raise
            culprits = [name for name, count in loop.rules.items() if count > 1]
            raise never_settles(culprits, op.location) from None
        finally:
            self._normalizing -= 1

    def note(self, rule: Callable[..., Any]) -> None:
        """Count a rule or a normalizer that has fired, if anyone is counting."""
        if self.fired is not None:
            self.fired[rule_name(rule)] += 1

    def _innermost_home(self, axiom: Axiom, operands: tuple[Value, ...]) -> Scope:
        innermost, homes = self.top, self.homes
        try:
            for value in operands:
                if homes[value].depth > innermost.depth:
                    innermost = homes[value]
        except KeyError:
            cause = f"{axiom.name}: {value!r} is no value of this function"
            raise IllTypedError(cause, self.location) from None
        return innermost


class _Unsettled(Exception):
    def __init__(self) -> None:
        self.rules = Counter[str]()


def never_settles(rules: Iterable[str], location: Location | None = None) -> PluginError:
    cause = f"a rewrite never settles: {' and '.join(sorted(rules))} fired again and again"
    return PluginError(cause, location, "a rule must decline what it has just built")


def rule_name(rule: Callable[..., Any]) -> str:
    return str(getattr(rule, "__name__", rule))


_active: ContextVar[Builder] = ContextVar("stepwell builder")
_fired: ContextVar[Counter[str] | None] = ContextVar("stepwell rules", default=None)


@contextmanager
def counting_rules(fired: Counter[str] | None) -> Iterator[None]:
    """Count by name the rules that fire in the builders that begin inside the block."""
    token = _fired.set(fired)
    try:
        yield
    finally:
        _fired.reset(token)


def active() -> Builder:
    """The builder that ops go to now."""
    try:
        return _active.get()
    except LookupError:
        raise IRError("ops can be built only inside `build_function` or a phase") from None


def build_function(
    name: str, types: Sequence[Type], build: Callable[..., Yields], **attrs: Any
) -> Function:
    """A function whose body `build` makes from parameters of these types."""
    params = [Value(type, None, i, True) for i, type in enumerate(types)]
    with Builder(params) as builder:
        return Function(name, builder.top.close(build(*params)), attrs)


def as_values(given: Yields) -> tuple[Value, ...]:
    return (given,) if isinstance(given, Value) else tuple(given or ())


_NOT_OWN_KEY = (float, tuple)


def _attrs_key(attrs: Mapping[str, Any]) -> Any:
    for value in attrs.values():
        if isinstance(value, _NOT_OWN_KEY) and _literal_key(value) is not value:
            return frozenset([(name, _literal_key(value)) for name, value in attrs.items()])
    return frozenset(attrs.items()) if attrs else ()


def _literal_key(value: Any) -> Any:
    """Floats are keyed by their bits: 0.0 is not -0.0, and a NaN is itself."""
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, tuple):
        for item in value:
            if isinstance(item, _NOT_OWN_KEY):
                return tuple(map(_literal_key, value))
    return value


def _fingerprint(op: Op, numbers: dict[Value, int]) -> tuple[Any, ...]:
    """A key that two ops share if they differ only in the identity of the values inside them."""
    key: list[Any] = [op.axiom, tuple([numbers.get(v, v) for v in op.operands])]
    key.append(_attrs_key(op.attrs) if op.attrs_key is None else op.attrs_key)
    for region in op.regions:
        for param in region.params:
            numbers[param] = len(numbers)
        for inner in region.ops:
            key.append(_fingerprint(inner, numbers))
            for result in inner.results:
                numbers[result] = len(numbers)
        key.append((len(region.params), *[numbers.get(v, v) for v in region.yields]))
    return tuple(key)
