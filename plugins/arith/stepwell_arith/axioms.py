"""Arithmetic on scalars, and lane by lane on vectors. Every op is defined for every operand."""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from stepwell import BOOL, Axiom, Interface, Op, Replacement, Type, Value, axiom, require
from stepwell.builder import as_values
from stepwell.structure import const, integer
from stepwell_arith.types import (
    C64,
    C128,
    F16,
    F32,
    F64,
    VectorType,
    dtype_of,
    element_of,
    kind_of,
    lanes_of,
    part_of,
    size_of,
    with_element,
)

LANEWISE: Interface[float] = Interface(
    """Ops that do to each lane of a vector what they do to a scalar, with their cost in simple
    instructions. Given vectors, and a vector for a `type` attribute, they give vectors."""
)

_KIND_NAMES = {
    "b": "bools",
    "i": "signed integers",
    "u": "unsigned integers",
    "f": "floats",
    "c": "complex numbers",
}


@axiom("arith.complex", floats=True, semantics=lambda x, y: np.array([x, y]).view(_pair(x))[0])
def complex_(real: Type, imag: Type) -> Type:
    """The complex number with these parts."""
    require(real is imag and real in (F32, F64), "the parts must both be f32, or both f64")
    return C64 if real is F32 else C128


def _pair(part: Any) -> str:
    return f"c{2 * part.itemsize}"


def constant(value: Any, type: Type) -> Value:
    """A constant from a Python or NumPy number. Floats round to the type and integers wrap."""
    element = element_of(type)
    match kind_of(type):
        case "b":
            value = bool(value)
        case "c":
            return complex_(*(constant(x, part_of(type)) for x in (value.real, value.imag)))
        case "f" if element.bits == 64:
            value = float(value)
        case "f":
            value = float(element.literal(float(value)))
        case _:
            least = element.limits[0]
            return integer((int(value) - least) % (1 << element.bits) + least, type)
    return const(value=value, type=type)


def fold_constants(op: Op) -> Replacement:
    for operand in op.operands:
        if operand.constant is None:
            return None
    assert op.axiom.evaluate
    with np.errstate(all="ignore"):
        value = op.axiom.evaluate(*(v.type.literal(v.constant) for v in op.operands), **op.attrs)
    lane = np.ravel(value)[0]
    if op.axiom is bitcast and np.isnan(lane):  # a constant may not keep all the bits of a NaN
        return None
    return constant(lane.item(), op.result.type)


def in_f32(build: Callable[..., Any], *operands: Value) -> list[Value]:
    """What `build` gives for f16 operands that are widened, rounded back to f16."""

    def changed(x: Value, source: Type, target: Type) -> Value:
        return cast(x, type=with_element(x.type, target)) if element_of(x.type) is source else x

    results = as_values(build(*(changed(x, F16, F32) for x in operands)))
    return [changed(result, F32, F16) for result in results]


def compute_halves_in_f32(op: Op) -> Replacement:
    if element_of(op.operands[0].type) is not F16 or "type" in op.attrs:
        return None
    return in_f32(partial(op.axiom, **op.attrs), *op.operands)


def lanewise(
    name: str, semantics: Callable[..., Any], cost: float = 1, **properties: Any
) -> Callable[[Callable[..., Any]], Axiom]:
    """Make a lane-wise axiom of the decorated type rule. It folds on constants."""

    def define(type_rule: Callable[..., Any]) -> Axiom:
        made = Axiom(name, type_rule, semantics=semantics, total=True, **properties)
        made.normalizer(fold_constants)
        made.normalizer(compute_halves_in_f32)
        LANEWISE.implement(made)(cost)
        return made

    return define


def alike(kinds: str, *types: Type) -> Type:
    """For type rules: the operands have one type, whose elements are of one of these kinds."""
    first = types[0]
    for position, other in enumerate(types):
        if other is not first:
            found = f"expected {first}, found {other} in operand {position}"
            require(False, f"the operands must have the same type: {found}")
    if kind_of(first) not in kinds:
        require(False, "it works on " + ", ".join(_KIND_NAMES[kind] for kind in kinds))
    return first


@lanewise("arith.add", operator.add)
def add(x: Type, y: Type) -> Type:
    """x + y."""
    return alike("iufc", x, y)


@lanewise("arith.sub", operator.sub)
def sub(x: Type, y: Type) -> Type:
    """x - y."""
    return alike("iufc", x, y)


@lanewise("arith.mul", operator.mul)
def mul(x: Type, y: Type) -> Type:
    """x * y."""
    return alike("iufc", x, y)


@lanewise("arith.div", operator.truediv, cost=8)
def div(x: Type, y: Type) -> Type:
    """x / y."""
    return alike("f", x, y)


@lanewise("arith.floordiv", np.floor_divide, cost=40)
def floordiv(x: Type, y: Type) -> Type:
    """The quotient, rounded down. Division by 0 gives 0, and the minimum over -1 wraps."""
    return alike("iu", x, y)


@lanewise("arith.mod", np.remainder, cost=40)
def mod(x: Type, y: Type) -> Type:
    """The remainder of `floordiv`, which has the sign of y. Division by 0 gives 0."""
    return alike("iu", x, y)


@lanewise("arith.fmod", np.fmod, cost=100)
def fmod(x: Type, y: Type) -> Type:
    """The exact remainder of division rounded towards zero, which has the sign of x."""
    return alike("f", x, y)


@lanewise("arith.neg", np.negative)
def neg(x: Type) -> Type:
    """-x."""
    return alike("iufc", x)


@lanewise("arith.abs", np.abs)
def absolute(x: Type) -> Type:
    """The magnitude. That of the minimum integer wraps."""
    return alike("if", x)


@lanewise("arith.min", np.minimum, cost=2)
def minimum(x: Type, y: Type) -> Type:
    """The lesser, or NaN if either is NaN. Either zero may stand for a tie of 0.0 and -0.0."""
    return alike("iuf", x, y)


@lanewise("arith.max", np.maximum, cost=2)
def maximum(x: Type, y: Type) -> Type:
    """The greater, or NaN if either is NaN. Either zero may stand for a tie of 0.0 and -0.0."""
    return alike("iuf", x, y)


@lanewise("arith.and", operator.and_)
def and_(x: Type, y: Type) -> Type:
    """Bitwise and."""
    return alike("biu", x, y)


@lanewise("arith.or", operator.or_)
def or_(x: Type, y: Type) -> Type:
    """Bitwise or."""
    return alike("biu", x, y)


@lanewise("arith.xor", operator.xor)
def xor(x: Type, y: Type) -> Type:
    """Bitwise exclusive or."""
    return alike("biu", x, y)


@lanewise("arith.not", np.invert)
def not_(x: Type) -> Type:
    """Bitwise not."""
    return alike("biu", x)


@lanewise("arith.shl", np.left_shift)
def shl(x: Type, count: Type) -> Type:
    """Shift left. A count that is negative, or the width or more, gives 0."""
    return alike("iu", x, count)


@lanewise("arith.shr", np.right_shift)
def shr(x: Type, count: Type) -> Type:
    """Shift right, keeping the sign. A count that is out of range shifts every bit out."""
    return alike("iu", x, count)


PREDICATES = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def require_predicate(predicate: str) -> None:
    require(predicate in PREDICATES, "`predicate` must be eq, ne, lt, le, gt or ge")


@lanewise("arith.compare", lambda x, y, predicate: PREDICATES[predicate](x, y))
def compare(x: Type, y: Type, *, predicate: str) -> Type:
    """Compare by "eq", "ne", "lt", "le", "gt" or "ge". Only "ne" holds for a NaN."""
    require_predicate(predicate)
    return with_element(alike("biuf", x, y), BOOL)


def _select(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y) if np.ndim(condition) else x if condition else y


@lanewise("arith.select", _select)
def select(condition: Type, x: Type, y: Type) -> Type:
    """x where the condition holds, else y. One bool may choose between whole vectors."""
    alike("biufc", x, y)
    require(condition in (BOOL, with_element(x, BOOL)), "the condition must be a bool per lane")
    return x


@lanewise("arith.cast", lambda x, type: x.astype(dtype_of(type)))
def cast(x: Type, *, type: Type) -> Type:
    """Convert as NumPy's `astype` does. A float that an integer cannot hold gives some value."""
    alike("biufc", x)
    require(kind_of(type) != "?" and lanes_of(x) == lanes_of(type), f"it cannot give {type}")
    return type


@lanewise("arith.bitcast", lambda x, type: x.view(dtype_of(type)), cost=0)
def bitcast(x: Type, *, type: Type) -> Type:
    """The same bits, as another type of the same width."""
    alike("iuf", x)
    fits = kind_of(type) in "iuf" and (lanes_of(x), size_of(x)) == (lanes_of(type), size_of(type))
    require(fits, f"it cannot give {type}")
    return type


@lanewise("arith.sqrt", np.sqrt, cost=12)
def sqrt(x: Type) -> Type:
    """The square root, correctly rounded."""
    return alike("f", x)


@lanewise("arith.floor", np.floor)
def floor(x: Type) -> Type:
    """Round down."""
    return alike("f", x)


@lanewise("arith.ceil", np.ceil)
def ceil(x: Type) -> Type:
    """Round up."""
    return alike("f", x)


@lanewise("arith.trunc", np.trunc)
def trunc(x: Type) -> Type:
    """Round towards zero."""
    return alike("f", x)


@lanewise("arith.rint", np.rint)
def rint(x: Type) -> Type:
    """Round to the nearest integer, and ties to the even one."""
    return alike("f", x)


@lanewise("arith.copysign", np.copysign, cost=2)
def copysign(magnitude: Type, sign: Type) -> Type:
    """One operand's magnitude with the other's sign."""
    return alike("f", magnitude, sign)


def _fma(x: Any, y: Any, z: Any) -> Any:
    if np.ndim(x):
        return np.array([_fma(*lane) for lane in zip(x, y, z, strict=True)])
    if not (np.isfinite(x) and np.isfinite(y)) or x == 0 or y == 0:
        return x * y + z
    if not np.isfinite(z):
        return z
    exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
    try:
        nearest = float(exact)
    except OverflowError:
        return type(x)(np.inf if exact > 0 else -np.inf)
    if x.itemsize < 8 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        # Round to odd first, so that rounding again to the narrow type is still exact.
        nearest = np.nextafter(nearest, np.inf if exact > nearest else -np.inf)
    return type(x)(nearest)


@lanewise("arith.fma", _fma)
def fma(x: Type, y: Type, z: Type) -> Type:
    """x * y + z, rounded once."""
    return alike("f", x, y, z)


@lanewise("arith.mul_add", lambda x, y, z: x * y + z)
def mul_add(x: Type, y: Type, z: Type) -> Type:
    """x * y + z, rounded once or twice: whichever is faster."""
    return alike("f", x, y, z)


@lanewise("arith.accumulate", operator.add)
def accumulate(total: Type, term: Type) -> Type:
    """total + term in a sum, where a term that is a product need not be rounded first."""
    return alike("fc", total, term)


def _overflows(x: Any, y: Any, operation: str) -> Any:
    apply = getattr(operator, operation)
    exact = apply(np.asarray(x).astype(object), np.asarray(y).astype(object))
    return np.asarray(exact != np.asarray(apply(x, y)).astype(object), dtype=bool)[()]


@lanewise("arith.overflows", _overflows)
def overflows(x: Type, y: Type, *, operation: str) -> Type:
    """Whether "add", "sub" or "mul" of the operands wraps."""
    require(operation in ("add", "sub", "mul"), "`operation` must be add, sub or mul")
    return with_element(alike("iu", x, y), BOOL)


@axiom("arith.unlikely", total=True, semantics=lambda condition: condition)
def unlikely(condition: Type) -> Type:
    """The same bool, with the hint that a branch on it is seldom taken."""
    require(condition is BOOL, "it works on one bool")
    return BOOL


unlikely.normalizer(fold_constants)


def require_vector(type: Type) -> VectorType:
    require(isinstance(type, VectorType), f"{type} is not a vector")
    assert isinstance(type, VectorType)
    return type
