"""Rebuild IR through the builder, replacing the ops that rules match and reusing the rest."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from stepwell.axiom import Axiom, Replacement
from stepwell.builder import Body, Builder, active, as_values
from stepwell.ir import Function, Op, Region, Value, tokens_of, types_of, without_tokens
from stepwell.types import Type


class Rule(NamedTuple):
    """`apply(rewriter, op)` gets the old op, and builds what replaces it or declines with None."""

    axioms: tuple[Axiom, ...]
    apply: Callable[[Any, Op], Replacement]


def rule(*axioms: Axiom) -> Callable[[Callable[[Any, Op], Replacement]], Rule]:
    return lambda apply: Rule(axioms, apply)


def rules_by_axiom(rules: Iterable[Rule]) -> dict[Axiom, list[Rule]]:
    table: dict[Axiom, list[Rule]] = {}
    for each in rules:
        for axiom in each.axioms:
            table.setdefault(axiom, []).append(each)
    return table


class Rewriter:
    """Maps old values to new ones as it copies ops. A value that is not mapped stands for itself.

    Subclasses change types by overriding `convert`. A type may become several, and a value of it
    then maps to a tuple, which spreads wherever the value was an operand, parameter or yield.
    """

    only_renames = False
    """Whether new values tell no more than old ones, so that copied ops need no normalizing."""

    def __init__(self, rules: Iterable[Rule] = (), values: Mapping[Value, Any] | None = None):
        self.values: dict[Value, Any] = dict(values or {})
        self.rules = rules_by_axiom(rules)
        # An op may be reused only when its function is rebuilt, since each is then visited once.
        self.reuses = False
        self.last_fired: Rule | None = None

    def convert(self, type: Type) -> Sequence[Type]:
        return (type,)

    def __getitem__(self, old: Value) -> Any:
        return self.values.get(old, old)

    def all(self, old: Iterable[Value]) -> tuple[Value, ...]:
        new: list[Value] = []
        for value in old:
            found = self.values.get(value, value)
            if type(found) is tuple:
                new += found
            else:
                new.append(found)
        return tuple(new)

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        values, count = self.values, len(old)
        if count == 1 == len(new):
            if old[0] is not new[0] or old[0] in values:
                values[old[0]] = new[0]
            return
        # Equal counts pair off, unless one type vanishes and another makes up for it.
        if count == len(new) and all(map(self.convert, types_of(old))):
            for at, before in enumerate(old):
                if before is not new[at] or before in values:
                    values[before] = new[at]
            return
        rest = iter(new)
        for value in old:
            parts = tuple(next(rest) for _ in self.convert(value.type))
            values[value] = parts[0] if len(parts) == 1 else parts

    def converted(self, values: Iterable[Value]) -> list[Type]:
        return [type for value in values for type in self.convert(value.type)]

    def function(self, old: Function, reuse: bool = True, **attrs: Any) -> Function:
        """The rewritten function, with `attrs` added to its own.

        Without `reuse`, ops that no rule touches are rebuilt too, and so are normalized afresh.
        """
        types = tuple(self.converted(old.body.params))
        params: Sequence[Value] = old.body.params
        if types != types_of(params):
            params = [Value(type, None, i, True) for i, type in enumerate(types)]
        self.reuses = reuse
        with Builder(params) as builder:
            body = builder.top.close(self.inline(old.body, *params))
        return Function(old.name, body, {**old.attrs, **attrs})

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        """Copy a region's ops to where the builder is, and return what it yields."""
        self.bind(region.params, args)
        for op in region.ops:
            if op in region.idle:
                self.bind(tokens_of(op.results), self.all(tokens_of(op.operands)))
            else:
                self.visit(op)
        return self.all(region.yields)

    def visit(self, op: Op) -> None:
        builder = active()
        builder.location = op.location
        if op.axiom in self.rules:
            for each in self.rules[op.axiom]:
                if (results := each.apply(self, op)) is not None:
                    builder.note(each.apply)
                    self.last_fired = each
                    self.bind(op.results, as_values(results))
                    return
        is_kept = self.reuses and self.is_untouched(op)
        self.bind(op.results, builder.place(op, False) if is_kept else self.clone(op))

    def is_untouched(self, op: Op) -> bool:
        if not self.reuses:
            return False
        for value in op.operands:
            if value in self.values:
                return False
        for region in op.regions:
            is_changed = region.idle or not self.values.keys().isdisjoint(region.captures)
            if is_changed or not region.axioms.isdisjoint(self.rules):
                return False
        for value in op.results:  # noqa: SIM110 (a generator would take twice as long)
            if self.convert(value.type) != (value.type,):
                return False
        return True

    def clone(self, op: Op, **attrs: Any) -> tuple[Value, ...]:
        """The same op on the new operands, with `attrs` added to its own."""
        bodies = [self.body(region) for region in op.regions] if op.regions else ()
        if "results" in op.attrs:  # calls state their result types
            attrs["results"] = tuple(self.converted(without_tokens(op.results)))
        operands = self.all(op.operands)
        if attrs or bodies:
            return active().emit(op.axiom, operands, {**op.attrs, **attrs}, bodies)
        is_normal = self.only_renames and op.is_normal and _are_alike(op, operands)
        return active().copy(op, operands, is_normal)

    def nested(self, op: Op, rules: Iterable[Rule] = ()) -> Rewriter:
        """A plain rewriter with other rules, which knows the new values of what the op uses."""
        return Rewriter(rules, {value: self[value] for value in op.uses})

    def draft(self, op: Op) -> Op:
        """A copy on the new operands that shares nothing with the op, and is not yet placed."""
        with self.afresh():
            bodies = [self.body(region) for region in op.regions]
            return active().draft(op.axiom, self.all(op.operands), op.attrs, bodies)

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Reuse no op meanwhile, as is needed for a region that is copied more than once."""
        reuses, self.reuses = self.reuses, False
        try:
            yield
        finally:
            self.reuses = reuses

    def body(self, region: Region) -> Body:
        return Body(self.converted(region.params), functools.partial(self.inline, region))


def _are_alike(op: Op, operands: Sequence[Value]) -> bool:
    """Whether no operand has become a constant, or the same as another."""
    for old, new in zip(op.operands, operands):  # noqa: B905
        is_newly_constant = new.constant is not None and old.constant is None
        if new is not old and (is_newly_constant or operands.count(new) > 1):
            return False
    return True


class GroupRewriter(Rewriter, ABC):
    """Replaces several ops of one region at a time."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        super().__init__(rules)
        self.groups = functools.cache(self.find_groups)

    @abstractmethod
    def find_groups(self, region: Region) -> Sequence[Sequence[Op]]:
        """Every op of the region, in the order to emit them. A group of one is just copied."""

    @abstractmethod
    def replace(self, group: Sequence[Op], region: Region) -> None:
        """Build what stands for the group, and bind its results."""

    def has_groups(self, regions: Iterable[Region]) -> bool:
        return any(
            len(self.groups(region)) < len(region.ops)
            or any(self.has_groups(op.regions) for op in region.ops if op.regions)
            for region in regions
        )

    def apply(self, function: Function) -> Function:
        return self.function(function) if self.has_groups([function.body]) else function

    def is_untouched(self, op: Op) -> bool:
        return super().is_untouched(op) and not self.has_groups(op.regions)

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        self.bind(region.params, args)
        for group in self.groups(region):
            if len(group) == 1:
                self.visit(group[0])
            else:
                active().location = group[0].location
                with self.afresh():
                    self.replace(group, region)
        return self.all(region.yields)


def inline(region: Region, *args: Value) -> Sequence[Value]:
    """Apply a region to arguments, by copying its ops to where the builder is."""
    return Rewriter().inline(region, *args)
