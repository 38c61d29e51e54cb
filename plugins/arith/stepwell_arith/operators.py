"""Python's operators on numbers, bools and vectors. A Python number takes the value's type."""

from collections.abc import Callable
from typing import Any

from stepwell import BOOL, Axiom, Type, Value, active
from stepwell_arith import axioms as arith
from stepwell_arith.types import NumberType, lanes_of, with_element, with_lanes
from stepwell_arith.vectors import any_lane, splat


def coerced(*operands: Any) -> list[Value]:
    """The operands as values: Python numbers become constants of the first value's type."""
    type = next(operand.type for operand in operands if isinstance(operand, Value))
    return [x if isinstance(x, Value) else arith.constant(x, type) for x in operands]


def convert(x: Value, element: Type) -> Value:
    """Cast each lane."""
    return arith.cast(x, type=with_element(x.type, element))


def reinterpret(x: Value, element: Type) -> Value:
    """Bitcast each lane."""
    return arith.bitcast(x, type=with_element(x.type, element))


def where(condition: Value, x: Any, y: Any) -> Value:
    return arith.select(condition, *coerced(x, y))


def merge_ranges(low: Value, high: Value, other_low: Value, other_high: Value) -> list[Value]:
    return [arith.minimum(low, other_low), arith.maximum(high, other_high)]


def broadcast(x: Value, lanes: int | None) -> Value:
    """A scalar in every lane. A vector stays as it is."""
    return x if lanes == lanes_of(x.type) else splat(x, type=with_lanes(x.type, lanes))


def anywhere(flags: Value) -> Value:
    """Whether a bool, or some lane of a vector of bools, is true."""
    return flags if flags.type is BOOL else any_lane(flags)


def _binary(axiom: Axiom, **attrs: Any) -> Callable[[Any, Any], Value]:
    def build(x: Any, y: Any) -> Value:
        if not isinstance(y, Value):
            y = arith.constant(y, x.type)
        elif not isinstance(x, Value):
            x = arith.constant(x, y.type)
        return active().emit(axiom, (x, y), attrs)[0]

    return build


_BINARY = {
    "add": arith.add,
    "sub": arith.sub,
    "mul": arith.mul,
    "truediv": arith.div,
    "floordiv": arith.floordiv,
    "mod": arith.mod,
    "lshift": arith.shl,
    "rshift": arith.shr,
    "and": arith.and_,
    "or": arith.or_,
    "xor": arith.xor,
}
NumberType.operators.update(
    {name: _binary(axiom) for name, axiom in _BINARY.items()},
    **{name: _binary(arith.compare, predicate=name) for name in arith.PREDICATES},
    neg=arith.neg,
    invert=arith.not_,
    abs=arith.absolute,
)
type(BOOL).operators = NumberType.operators
