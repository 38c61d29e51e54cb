"""An axiom is the definition of one kind of op: its name, type rule, effects and meaning."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from stepwell.builder import Body, active
from stepwell.errors import IllTypedError, IRError
from stepwell.ir import Effect, Op, Region, Value, types_of, without_tokens
from stepwell.types import Type

type Replacement = Value | Sequence[Value] | None
"""What stands for an op's results. None declines."""

type Normalizer = Callable[[Op], Replacement]


class Axiom:
    """Calling an axiom builds an op in the active builder.

    The type rule takes operand types by position and attributes by keyword, plus `regions` if the
    op has any, and returns the result type or types. The semantics takes reference values in the
    same way, with regions as callables, and returns a value, or a tuple unless there is just one.
    An op without regions may also take trailing tokens, and then gives them back as trailing
    results. Neither function sees those.

    Attributes that a type rule takes by `**` are decisions: they say how to run an op, never what
    it does, and the semantics does not see them.

    `total`: defined for every operand, so it may run where the program would not have run it.
    `floats`: total and nearly free, so the builder puts it in the outermost region it can.
    `by_structure`: two pure ops merge even though they have regions, if those are alike.
    """

    def __init__(
        self,
        name: str,
        type_rule: Callable[..., Any],
        *,
        effects: int | Callable[[Op], int] = Effect.NONE,
        semantics: Callable[..., Any] | None = None,
        total: bool = False,
        floats: bool = False,
        by_structure: bool = False,
    ) -> None:
        self.name = name
        self.doc = inspect.cleandoc(type_rule.__doc__ or "")
        self.type_rule = type_rule
        self.effects = effects
        self.evaluate = semantics
        self.total = total or floats
        self.floats = floats
        self.by_structure = by_structure
        self.normalizers: list[Normalizer] = []
        code = type_rule.__code__
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    def __call__(self, *operands: Value, **attrs: Any) -> Value:
        """Build an op that has one result."""
        return active().emit(self, operands, attrs)[0]

    def emit(
        self, *operands: Value, regions: Sequence[Body] = (), **attrs: Any
    ) -> tuple[Value, ...]:
        """Build an op that has any number of results and regions."""
        return active().emit(self, operands, attrs, regions)

    def semantics[F: Callable[..., Any]](self, evaluate: F) -> F:
        """Decorate the function that says what this axiom computes."""
        self.evaluate = evaluate
        return evaluate

    def normalizer[F: Callable[..., Any]](self, normalize: F) -> F:
        """Decorate a function that is offered each new op, and may build something better."""
        self.normalizers.append(normalize)
        return normalize

    def result_types(self, op: Op, regions: tuple[Region, ...] = ()) -> Sequence[Type]:
        """Apply the type rule. Its complaint is raised with the op's name, types and place."""
        types, tokens = types_of(op.operands), ()
        attrs = {**op.attrs, "regions": regions} if regions else op.attrs
        if types and types[-1].erased and not regions:
            types = types_of(without_tokens(op.operands))
            tokens = types_of(op.operands[len(types) :])
        try:
            found = self.type_rule(*types, **attrs)
        except (IRError, TypeError) as error:
            cause = error.cause if isinstance(error, IRError) else self._misuse(types, attrs, error)
            shown = ", ".join(map(str, types))
            raise IllTypedError(f"{self.name}({shown}): {cause}", op.location) from None
        return (found, *tokens) if isinstance(found, Type) else (*(found or ()), *tokens)

    def _misuse(self, types: tuple[Type, ...], attrs: Any, error: TypeError) -> str:
        try:
            inspect.signature(self.type_rule).bind(*types, **attrs)
        except TypeError as mismatch:
            return str(mismatch).replace("positional argument", "operand")
        return f"an attribute has the wrong form ({error})"

    def __repr__(self) -> str:
        return f"<axiom {self.name}>"


def axiom(name: str, **properties: Any) -> Callable[[Callable[..., Any]], Axiom]:
    """Make an axiom of the decorated type rule. `Axiom` lists the properties."""
    return lambda type_rule: Axiom(name, type_rule, **properties)


def axioms_in(*modules: ModuleType) -> list[Axiom]:
    """The axioms that the modules define, for a plugin's `stepwell_axioms` hook."""
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Axiom) and value.type_rule.__module__ == module.__name__
    ]


class Interface[T]:
    """A question that phases put to axioms, so that any plugin's ops can take part."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc
        self._answers: dict[Axiom, T] = {}
        self.get = self._answers.get

    def implement(self, *axioms: Axiom) -> Callable[[T], T]:
        def record(answer: T) -> T:
            self._answers.update(dict.fromkeys(axioms, answer))
            return answer

        return record

    def __contains__(self, axiom: Axiom) -> bool:
        return axiom in self._answers
