"""Casts of f16 go through f32, the only conversion that processors have for it."""

from stepwell import Op, Replacement, Value
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert, reinterpret
from stepwell_arith.types import F16, F32, F64, I32, element_of


@arith.cast.normalizer
def cast_through_f32(op: Op) -> Replacement:
    (x,), target = op.operands, element_of(op.result.type)
    source = element_of(x.type)
    if (source is F16) is (target is F16) or F32 in (source, target):
        return None
    return convert(_rounded_to_odd(x) if source is F64 else convert(x, F32), target)


def _rounded_to_odd(x: Value) -> Value:
    """An f32 that rounds to the same f16 as the f64 does."""
    nearest = convert(x, F32)
    back = convert(nearest, F64)
    truncated = reinterpret(nearest, I32) - convert(abs(back) > abs(x), I32)
    return reinterpret(truncated | convert(back.ne(x), I32), F32)
