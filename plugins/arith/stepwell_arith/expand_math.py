"""Replace each elementary function by a call to a routine that is built once per type."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import (
    Axiom,
    Context,
    Function,
    Interface,
    Op,
    Phase,
    Rewriter,
    Rule,
    Type,
    Value,
    axioms_in,
    build_function,
    types_of,
)
from stepwell.builder import Yields
from stepwell.structure import call_function
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.types import element_of, lanes_of

ROUTINES: Interface[Callable[..., Yields]] = Interface(
    "Builds a lane-wise op from simpler ones, given its scalars or vectors and its attributes."
)

_SUBROUTINES: set[Axiom] = set()


@functools.cache
def routine(axiom: Axiom, types: tuple[Type, ...], **attrs: Any) -> tuple[Function, ...]:
    """The function that computes an axiom on these types, then the routines that it calls."""
    build = ROUTINES.get(axiom)
    assert build
    lanes = lanes_of(types[0])
    name = f"{axiom.name}.{element_of(types[0])}" + (f"x{lanes}" if lanes else "")
    name += "".join(f".{value}".replace("-", "m") for value in attrs.values())
    build = functools.partial(build, **attrs)
    return _expand(build_function(name, types, build, inline=axiom not in _SUBROUTINES))


def subroutine(name: str) -> Callable[[Callable[..., Yields]], Callable[..., Sequence[Value]]]:
    """Make the decorated part of a routine a function that its callers share, not inline code."""

    def define(build: Callable[..., Yields]) -> Callable[..., Sequence[Value]]:
        made: Axiom = Axiom(name, lambda *types: types_of(routine(made, types)[0].body.yields))
        ROUTINES.implement(made)(build)
        _SUBROUTINES.add(made)
        return made.emit

    return define


def _expand(function: Function, *rules: Rule) -> tuple[Function, ...]:
    needed: list[Function] = []

    def call_routine(rewriter: Rewriter, op: Op) -> tuple[Value, ...]:
        functions = routine(op.axiom, types_of(op.operands), **op.attrs)
        needed.extend(functions)
        return call_function(functions[0], *rewriter.all(op.operands))

    axioms = tuple(axiom for axiom in function.body.axioms if axiom in ROUTINES)
    if axioms or rules:
        function = Rewriter([*rules, Rule(axioms, call_routine)]).function(function)
    return (function, *needed)


def _run(function: Function, context: Context) -> tuple[Function, ...]:
    return _expand(function, *context.rules)


EXPAND_MATH = Phase(
    "arith.expand_math",
    "Replace elementary functions by inline routines in plain arithmetic.",
    _run,
    after=["schedule.expand", "affine.lower_for"],
    removes=[axiom.name for axiom in axioms_in(elementary)],
    always=True,  # other plugins add routines
)
