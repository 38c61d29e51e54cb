"""LLVM has intrinsics for both ops."""

from typing import Any

from stepwell import Op, rule
from stepwell_fixed.axioms import add, mul
from stepwell_llvm.emitter import Emitter


@rule(add)
def emit_sum(out: Emitter, op: Op) -> Any:
    return out.intrinsic("sadd.sat", *op.operands)


@rule(mul)
def emit_product(out: Emitter, op: Op) -> Any:
    operands = [*map(out.typed, op.operands), f"i32 {op.attrs['point']}"]
    return out.call("i32", "llvm.smul.fix.sat.i32", *operands)
