"""The core's own axioms: constants, calls, branches, loops and checks."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.axiom import Interface, Replacement, axiom
from stepwell.builder import Body, Yields, active, as_values
from stepwell.errors import require
from stepwell.ir import Effect, Function, Op, Region, Value, tokens_of, types_of, without_tokens
from stepwell.rewrite import inline
from stepwell.types import BOOL, Type

type Runnable = Callable[..., tuple[Any, ...]]
"""A region as semantics see it."""

MAX_CHECK_DETAILS = 8

CARRIES: Interface[Callable[[Op], int]] = Interface(
    """For a loop with one region: how many values it carries. They are its last operands, the
    last parameters and the last yields of its region, and its results."""
)

CALLS: Interface[Callable[[Op], tuple[Sequence[Type], Sequence[Type]]]] = Interface(
    """For an op whose attribute `callee` names a function: what that must take and return, tokens
    aside. Its semantics receives the callee as a `Runnable`."""
)


class CheckFailed(Exception):
    """How semantics report a failed `check`. The caller turns it into the named exception."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(error, message)
        self.error = error
        self.message = message


@axiom("const", floats=True, semantics=lambda value, type: type.literal(value))
def const(*, value: Any, type: Type) -> Type:
    """A constant of any type that has literals."""
    type.literal(value)
    return type


def integer(value: int, type: Type) -> Value:
    """The same as `const`, and quicker for one that the function already has."""
    known = active().integers
    if (found := known.get((type, value))) is None:
        found = known[type, value] = const(value=value, type=type)
    return found


def boolean(value: bool) -> Value:
    return const(value=value, type=BOOL)


def _call_effects(op: Op) -> int:
    return Effect.NONE if op.attrs.get("pure") else Effect.ANY


@axiom("call", effects=_call_effects)
def call(*args: Type, callee: str, results: tuple[Type, ...] = (), pure: bool = False) -> Any:
    """Call a function of this module. A failed check in the callee fails the caller too."""
    return _result_types(callee, results)


@call.semantics
def _(*args: Any, callee: Runnable, **_: Any) -> Any:
    return unwrap(callee(*args))


@CALLS.implement(call)
def _(op: Op) -> tuple[Sequence[Type], Sequence[Type]]:
    return types_of(without_tokens(op.operands)), op.attrs.get("results", ())


@axiom("extern", effects=_call_effects)
def extern(*args: Type, symbol: str, results: tuple[Type, ...] = (), pure: bool = False) -> Any:
    """Call a C function of the running process. It has no reference semantics."""
    require(len(results) <= 1, "a C function has at most one result")
    return _result_types(symbol, results)


def _result_types(name: str, results: tuple[Type, ...]) -> tuple[Type, ...]:
    require(isinstance(name, str), "the name must be a string")
    require(all(isinstance(type, Type) for type in results), "`results` must list types")
    return results


def call_function(function: Function, *args: Value) -> tuple[Value, ...]:
    results = types_of(function.body.yields)
    return call.emit(*args, callee=function.name, results=results, pure=not function.body.effects)


@axiom("check", effects=Effect.FAIL)
def check(condition: Type, *details: Type, error: str, message: str = "") -> None:
    """Leave the program with the exception named `error` unless the condition holds.

    Each `{}` in the message takes one of the integer details. Nothing unwinds: the call returns a
    status, and the heap memory that it still holds is released.
    """
    require(condition is BOOL, "the condition must be a bool")
    require(isinstance(error, str), "`error` must be a string")
    require(len(details) <= MAX_CHECK_DETAILS, f"at most {MAX_CHECK_DETAILS} details")
    ports = [detail.port for detail in details]
    require(all(port == ("int64", None) for port in ports), "details must be 64-bit integers")
    try:
        fields = [part[1:] for part in string.Formatter().parse(message) if part[1] is not None]
    except ValueError:
        fields = [("unbalanced", None, None)]
    require(fields == [("", "", None)] * len(details), "the message needs one {} for each detail")


@check.semantics
def _(condition: Any, *details: Any, error: str, message: str = "") -> tuple[()]:
    if not condition:
        raise CheckFailed(error, message.format(*details))
    return ()


@check.normalizer
def drop_check_that_holds(op: Op) -> Replacement:
    return tokens_of(op.operands) if op.operands[0].constant else None


@axiom("if")
def if_(condition: Type, *, regions: tuple[Region, ...]) -> Any:
    """Run the first region if the condition holds, else the second, and give what it yields."""
    require(condition is BOOL, "the condition must be a bool")
    require(len(regions) == 2, "it needs two regions")
    require(not regions[0].params and not regions[1].params, "its regions take no parameters")
    then, otherwise = (types_of(region.yields) for region in regions)
    require(then == otherwise, f"one branch yields {list(then)} and the other {list(otherwise)}")
    return then


@if_.semantics
def _(condition: Any, *, regions: Sequence[Runnable]) -> Any:
    return unwrap(regions[0 if condition else 1]())


@if_.normalizer
def take_known_branch(op: Op) -> Replacement:
    known = op.operands[0].constant
    return None if known is None else inline(op.regions[0 if known else 1])


@if_.normalizer
def forward_common_yields(op: Op) -> Replacement:
    then, otherwise = op.regions
    common = {i: a for i, a in enumerate(then.yields) if a is otherwise.yields[i]}
    if not common:
        return None
    rest = iter(
        branch(
            op.operands[0],
            lambda: _without(inline(then), common),
            lambda: _without(inline(otherwise), common),
        )
    )
    return [common[i] if i in common else next(rest) for i in range(len(op.results))]


def branch(
    condition: Value, then: Callable[[], Yields], otherwise: Callable[[], Yields] = lambda: ()
) -> tuple[Value, ...]:
    """Build an `if` from one function per branch."""
    if (known := condition.constant) is not None:
        return as_values(then() if known else otherwise())
    return if_.emit(condition, regions=[Body((), then), Body((), otherwise)])


def aside(build: Callable[..., Yields], types: Sequence[Type] = ()) -> Region:
    """A region that sees what is in sight here and is placed nowhere, to look at or to inline."""
    builder = active()
    with builder.inside(builder.open(Op(if_, (), {}, None), types)) as scope:
        return scope.close(build(*scope.params))


@axiom("loop")
def loop(*initial: Type, regions: tuple[Region, ...]) -> Any:
    """Run the region at least once. It yields whether to go again, then the carried values."""
    require_region(regions, initial, (BOOL, *initial))
    return initial


@loop.semantics
def _(*carried: Any, regions: Sequence[Runnable]) -> Any:
    again, values = True, list(carried)
    while again:
        again, *values = regions[0](*values)
    return unwrap(values)


CARRIES.implement(loop)(lambda op: len(op.operands))


def is_control(op: Op) -> bool:
    """Whether it is a branch or a loop: it runs its regions in turn, and passes values on."""
    return op.axiom is if_ or op.axiom in CARRIES


def repeat(initial: Sequence[Value], step: Callable[..., Yields]) -> tuple[Value, ...]:
    """Build a `loop`: `step(*carried)` returns whether to go again, then the next values."""
    return loop.emit(*initial, regions=[Body(types_of(initial), step)])


@loop.normalizer
def forward_unchanged_values(op: Op) -> Replacement:
    """A value that a loop only passes along is not carried. Serves every loop in `CARRIES`."""
    (region,), count = op.regions, len(op.results)
    first, params, yields = (
        values[len(values) - count :] for values in (op.operands, region.params, region.yields)
    )
    fixed = {i: first[i] for i in range(count) if yields[i] in (params[i], first[i])}
    if not fixed:
        return None

    def restored(values: Sequence[Value]) -> list[Value]:
        rest = iter(values)
        leading = [next(rest) for _ in range(len(values) - count + len(fixed))]
        return leading + [fixed[i] if i in fixed else next(rest) for i in range(count)]

    def reduced(values: Sequence[Value]) -> list[Value]:
        return _without(values, {len(values) - count + i for i in fixed})

    body = Body(
        types_of(reduced(region.params)), lambda *args: reduced(inline(region, *restored(args)))
    )
    return restored(op.axiom.emit(*reduced(op.operands), regions=[body], **op.attrs))


def _without(values: Sequence[Value], positions: Any) -> list[Value]:
    return [value for i, value in enumerate(values) if i not in positions]


def require_region(
    regions: Sequence[Region], params: Sequence[Type], yields: Sequence[Type] | None
) -> tuple[Any, ...]:
    """For type rules: there is one region, of this signature. Returns the types that it yields."""
    require(len(regions) == 1, "it needs one region")
    takes, gives = types_of(regions[0].params), types_of(regions[0].yields)
    if takes != tuple(params):
        require(False, f"its region must take {list(params)}, not {list(takes)}")
    if yields is not None and gives != tuple(yields):
        require(False, f"its region must yield {list(yields)}, not {list(gives)}")
    return gives


def unwrap(results: Sequence[Any]) -> Any:
    """Results as semantics return them: bare if there is just one."""
    return results[0] if len(results) == 1 else tuple(results)
