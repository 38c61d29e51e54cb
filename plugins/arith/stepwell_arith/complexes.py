"""Complex numbers, which are only ever put together and taken apart.

The few ops of `axioms` that accept them are rebuilt on the parts at once, so no phase meets one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell import BOOL, Op, Replacement, Type, Value, axiom, require
from stepwell_arith import axioms as arith
from stepwell_arith.axioms import complex_
from stepwell_arith.types import is_complex, part_of


def _require_complex(type: Type) -> Any:
    require(is_complex(type), f"{type} is not complex")
    return part_of(type)


@axiom("arith.real", floats=True, semantics=np.real)
def real(z: Type) -> Any:
    """The real part."""
    return _require_complex(z)


@axiom("arith.imag", floats=True, semantics=np.imag)
def imag(z: Type) -> Any:
    """The imaginary part."""
    return _require_complex(z)


@real.normalizer
@imag.normalizer
def take_known_part(op: Op) -> Replacement:
    made = op.operands[0].made_by(complex_)
    return made.operands[op.axiom is imag] if made else None


@complex_.normalizer
def rejoin_parts(op: Op) -> Replacement:
    first, second = op.operands[0].made_by(real), op.operands[1].made_by(imag)
    return first.operands[0] if first and second and first.operands == second.operands else None


def parts(z: Value) -> tuple[Value, Value]:
    """The real and the imaginary part, which is zero for a real number."""
    return (real(z), imag(z)) if is_complex(z.type) else (z, arith.constant(0, z.type))


def by_parts(build: Callable[..., Value], *operands: Value) -> Value:
    """`build` on the real parts and on the imaginary parts, or on real operands as they are."""
    if not is_complex(operands[0].type):
        return build(*operands)
    return complex_(*(build(*each) for each in zip(*map(parts, operands), strict=True)))


def known_number(value: Value) -> Any:
    """`value.constant`, also for a complex number whose parts are constants."""
    made = value.made_by(complex_)
    if made is None:
        return value.constant
    x, y = (part.constant for part in made.operands)
    return None if x is None or y is None else complex(x, y)


@arith.add.normalizer
@arith.sub.normalizer
@arith.neg.normalizer
def apply_to_parts(op: Op) -> Replacement:
    return by_parts(op.axiom, *op.operands) if is_complex(op.result.type) else None


@arith.mul.normalizer
def multiply_parts(op: Op) -> Replacement:
    if not is_complex(op.result.type):
        return None
    (a, b), (c, d) = map(parts, op.operands)
    return complex_(a * c - b * d, a * d + b * c)


@arith.accumulate.normalizer
def accumulate_parts(op: Op) -> Replacement:
    return by_parts(_accumulate_part, *op.operands) if is_complex(op.result.type) else None


def _accumulate_part(total: Value, term: Value) -> Value:
    """Each half of a complex product is a term of its own."""
    made = term.made_by(arith.add) or term.made_by(arith.sub)
    first, second = (half.made_by(arith.mul) for half in made.operands) if made else (None, None)
    if not (made and first and second):
        return arith.accumulate(total, term)
    x, y = second.operands
    total = arith.mul_add(*first.operands, total)
    return arith.mul_add(x, y if made.axiom is arith.add else -y, total)


@arith.select.normalizer
def select_parts(op: Op) -> Replacement:
    if not is_complex(op.result.type):
        return None
    return by_parts(lambda x, y: arith.select(op.operands[0], x, y), *op.operands[1:])


@arith.cast.normalizer
def cast_parts(op: Op) -> Replacement:
    (z,), target = op.operands, op.result.type
    if not (is_complex(z.type) or is_complex(target)):
        return None
    x, y = (arith.cast(part, type=part_of(target)) for part in parts(z))
    return complex_(x, y) if is_complex(target) else x | y if target is BOOL else x
