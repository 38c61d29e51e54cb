"""Replace each fixed-point number by its bits. Sums and products stay, for the backend."""

from collections.abc import Sequence

from stepwell import Op, Phase, Rewriter, Type, Value, rule
from stepwell_arith.axioms import rint
from stepwell_arith.elementary.floats import at_least, at_most
from stepwell_arith.operators import convert, where
from stepwell_arith.types import F64, I32
from stepwell_fixed.axioms import FixedType, from_float, to_float


class ToBits(Rewriter):
    def convert(self, type: Type) -> Sequence[Type]:
        return (I32 if isinstance(type, FixedType) else type,)


@rule(from_float)
def scale_and_saturate(new: Rewriter, op: Op) -> Value:
    (x,) = new.all(op.operands)
    least, greatest = I32.limits
    bits = at_least(at_most(rint(x * 2 ** op.attrs["point"]), greatest), least)
    return convert(where(x.eq(x), bits, 0), I32)


@rule(to_float)
def scale_back(new: Rewriter, op: Op) -> Value:
    (bits,) = new.all(op.operands)
    return convert(bits, F64) * 0.5 ** int(op.attrs["point"])


LOWER = Phase(
    "fixed.lower",
    "Replace fixed-point numbers by their bits.",
    lambda function, context: ToBits(context.rules).function(function, reuse=False),
    rules=[scale_and_saturate, scale_back],
    after=["tensor.lower_to_mem"],
    before=["schedule.verify"],  # so that the conversions are costed as arithmetic
    removes=[from_float.name, to_float.name],
    looks_at=["fixed"],
)
