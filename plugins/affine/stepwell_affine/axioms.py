"""The index algebra. Sums and products are kept in one canonical form, so that equal indices are
the same value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from stepwell import BOOL, Op, Port, Replacement, Type, Value, active, axiom, require
from stepwell.structure import boolean, const, integer
from stepwell_affine.forms import Form
from stepwell_affine.ranges import (
    BOUNDS,
    EXPANDS,
    GREATEST,
    LEAST,
    Bounds,
    at_most,
    differ,
    form,
    less,
)
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64, kind_of

type Index = Value | Form | int


class IndexType(Type):
    """A 64-bit integer that the compiler reasons about: a coordinate, an extent or a loop bound."""

    keyword = "index"
    operators: ClassVar[dict[str, Any]] = {}

    @property
    def port(self) -> Port:
        return Port("int64")

    def literal(self, value: Any) -> int:
        return int(I64.literal(value))


INDEX = IndexType()


def wrapped(number: int) -> int:
    return (number - LEAST) % 2**64 + LEAST


def require_indices(*types: Type) -> Type:
    for type in types:
        if type is not INDEX:
            require(False, f"expected an index, found {type}")
    return INDEX


def index(given: Index) -> Value:
    """The canonical value of an integer or a polynomial."""
    if isinstance(given, Value):
        return given
    if not isinstance(given, Form):
        return integer(wrapped(given), INDEX)
    if (number := given.constant) is not None:
        return index(number)
    polynomial = _recombined(given)
    terms, offset = polynomial.ordered(), polynomial.offset
    if not terms:
        return index(offset)
    operands = tuple([_product(monomial) for monomial, _ in terms])
    coefficients = tuple([coefficient for _, coefficient in terms])
    if coefficients == (1,) and not offset:
        return operands[0]
    attrs = {"coefficients": coefficients, "offset": offset}
    return active().emit(sum_, operands, attrs, is_normal=True)[0]


def _product(atoms: tuple[Value, ...]) -> Value:
    return atoms[0] if len(atoms) == 1 else mul(*atoms)


def _recombined(polynomial: Form) -> Form:
    """(x floordiv d) * d + x rem d  =>  x

    This takes d not to be 0, which a run-time extent with an element in it is not.
    """
    atoms = polynomial.atoms
    for remainder in atoms:
        if division := remainder.made_by(rem):
            for quotient in atoms:
                if (twin := quotient.made_by(floordiv)) and twin.operands == division.operands:
                    x, d = map(form, division.operands)
                    merged = polynomial.substitute({remainder: x - d * form(quotient)})
                    if quotient not in merged.atoms:
                        return _recombined(merged)
    return polynomial


EXPANDS.implement(const)(lambda op: Form.of(op.attrs["value"]))


@axiom("affine.sum", floats=True)
def sum_(*terms: Type, coefficients: tuple[int, ...], offset: int = 0) -> Type:
    """Each term times its coefficient, plus the offset."""
    require(len(terms) == len(coefficients), "it needs one coefficient for each term")
    require(all(type(n) is int for n in (*coefficients, offset)), "it needs integer attributes")
    return require_indices(*terms)


@sum_.semantics
def _(*terms: int, coefficients: tuple[int, ...], offset: int = 0) -> int:
    return wrapped(sum(map(operator.mul, terms, coefficients), offset))


@EXPANDS.implement(sum_)
def _(op: Op) -> Form:
    total = Form.of(op.attrs.get("offset", 0))
    for term, coefficient in zip(op.operands, op.attrs["coefficients"], strict=True):
        total = total.plus(form(term), coefficient)
    return total


@sum_.normalizer
def canonical_sum(op: Op) -> Replacement:
    polynomial = form(op.result)
    ours = [(form(v).terms, c) for v, c in zip(op.operands, op.attrs["coefficients"], strict=True)]
    is_trivial = not ours or (op.attrs["coefficients"] == (1,) and not polynomial.offset)
    is_ordered = ours == [({monomial: 1}, c) for monomial, c in polynomial.ordered()]
    is_canonical = is_ordered and "offset" in op.attrs and _recombined(polynomial) is polynomial
    return None if is_canonical and not is_trivial else index(polynomial)


@axiom("affine.mul", floats=True, semantics=lambda *xs: wrapped(int(np.prod(xs, dtype=object))))
def mul(first: Type, second: Type, *rest: Type) -> Type:
    """The product of the operands."""
    return require_indices(first, second, *rest)


@EXPANDS.implement(mul)
def _(op: Op) -> Form:
    product = Form.of(1)
    for factor in op.operands:
        product *= form(factor)
    return product


@mul.normalizer
def canonical_product(op: Op) -> Replacement:
    return None if form(op.result).terms == {op.operands: 1} else index(form(op.result))


@axiom("affine.floordiv", floats=True, semantics=lambda x, d: wrapped(x // d) if d else 0)
def floordiv(x: Type, divisor: Type) -> Type:
    """The quotient, rounded down. A divisor that turns out to be 0 gives 0."""
    return require_indices(x, divisor)


@BOUNDS.implement(floordiv)
def _(op: Op, value: Value) -> Bounds:
    x, d = op.operands
    if (d.constant or 0) > 0:
        return Bounds([form(x) - (d.constant - 1)], [form(x)], d.constant)
    return Bounds([0], [form(x)]) if at_most(0, x) and at_most(0, d) else Bounds()


@axiom("affine.rem", floats=True, semantics=lambda x, d: x % d if d else 0)
def rem(x: Type, divisor: Type) -> Type:
    """The remainder of `floordiv`, which has the divisor's sign. A divisor of 0 gives 0."""
    return require_indices(x, divisor)


@BOUNDS.implement(rem)
def _(op: Op, value: Value) -> Bounds:
    x, d = op.operands
    if not at_most(0, d):
        return Bounds()
    return Bounds([0], [form(d) - less(0, d), *([form(x)] if at_most(0, x) else [])])


@axiom("affine.min", floats=True, semantics=min)
def min_(x: Type, y: Type) -> Type:
    """The lesser."""
    return require_indices(x, y)


@axiom("affine.max", floats=True, semantics=max)
def max_(x: Type, y: Type) -> Type:
    """The greater."""
    return require_indices(x, y)


@BOUNDS.implement(min_, max_)
def _(op: Op, value: Value) -> Bounds:
    sides = [form(side) for side in op.operands]
    return Bounds(upper=sides, cases=sides) if op.axiom is min_ else Bounds(sides, cases=sides)


@min_.normalizer
@max_.normalizer
def take_known_extreme(op: Op) -> Replacement:
    x, y = op.operands
    for small, large in ((x, y), (y, x)):
        if at_most(small, large):
            return small if op.axiom is min_ else large
    return op.axiom(y, x) if y.serial < x.serial else None


@axiom("affine.select", floats=True, semantics=lambda condition, x, y: x if condition else y)
def select(condition: Type, x: Type, y: Type) -> Type:
    """x if the condition holds, else y."""
    require(condition is BOOL, "the condition must be a bool")
    return require_indices(x, y)


BOUNDS.implement(select)(lambda op, value: Bounds(cases=[form(v) for v in op.operands[1:]]))


@select.normalizer
def select_known_side(op: Op) -> Replacement:
    condition, x, y = op.operands
    return (x if condition.constant else y) if x is y or condition.constant is not None else None


@axiom("affine.likely", floats=True, semantics=lambda x, value: x)
def likely(x: Type, *, value: int) -> Type:
    """The operand, with the hint that a kernel is worth a version of its own for this value."""
    require(type(value) is int, "`value` must be an integer")
    return require_indices(x)


BOUNDS.implement(likely)(lambda op, value: Bounds(cases=[form(op.operands[0])]))
likely.normalizer(lambda op: None if op.operands[0].constant is None else op.operands[0])


@axiom("affine.within", semantics=lambda x, least, greatest: x)
def within(x: Type, least: Type, greatest: Type) -> Type:
    """The first operand, with a promise that it lies between the others wherever this op runs."""
    return require_indices(x, least, greatest)


@BOUNDS.implement(within)
def _(op: Op, value: Value) -> Bounds:
    x, least, greatest = map(form, op.operands)
    return Bounds([least, x], [greatest, x])


@within.normalizer
def drop_known_promise(op: Op) -> Replacement:
    x, least, greatest = op.operands
    return x if x.constant is not None or (at_most(least, x) and at_most(x, greatest)) else None


@axiom("affine.compare", floats=True)
def compare(x: Type, y: Type, *, predicate: str) -> Type:
    """Compare by "eq", "ne", "lt", "le", "gt" or "ge"."""
    arith.require_predicate(predicate)
    require_indices(x, y)
    return BOOL


compare.semantics(lambda x, y, predicate: np.bool_(arith.PREDICATES[predicate](x, y)))

_PROOFS: dict[str, Callable[[Value, Value], bool]] = {
    "eq": lambda x, y: x is y or (at_most(x, y) and at_most(y, x)),
    "ne": differ,
    "lt": less,
    "le": at_most,
    "gt": lambda x, y: less(y, x),
    "ge": lambda x, y: at_most(y, x),
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}


@compare.normalizer
def decide_by_ranges(op: Op) -> Replacement:
    predicate = op.attrs["predicate"]
    if _PROOFS[predicate](*op.operands):
        return boolean(True)
    return boolean(False) if _PROOFS[_OPPOSITES[predicate]](*op.operands) else None


@axiom("affine.from_int", floats=True, semantics=int)
def from_int(x: Type) -> Type:
    """An i64 as an index."""
    require(x is I64, "it works on i64")
    return INDEX


@axiom("affine.to_int", floats=True, semantics=np.int64)
def to_int(x: Type) -> Type:
    """An index as an i64."""
    require_indices(x)
    return I64


@from_int.normalizer
@to_int.normalizer
def cancel_conversion(op: Op) -> Replacement:
    (x,) = op.operands
    if x.constant is not None:
        return const(value=x.constant, type=op.result.type)
    inverse = x.made_by(to_int if op.axiom is from_int else from_int)
    return inverse.operands[0] if inverse else None


@BOUNDS.implement(from_int)
def _(op: Op, value: Value) -> Bounds:
    widening = op.operands[0].made_by(arith.cast)
    source = widening.operands[0].type if widening else I64
    if source is BOOL:
        return Bounds([0], [1])
    fits = kind_of(source) in "iu" and source.limits[1] < GREATEST
    return Bounds([source.limits[0]], [source.limits[1]]) if fits else Bounds()
