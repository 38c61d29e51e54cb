"""Emitters for the two ops that host code keeps: those between pointers and numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepwell import Op, rule
from stepwell_gpu import axioms as gpu

if TYPE_CHECKING:
    from stepwell_llvm.emitter import Emitter


@rule(gpu.address)
def emit_address(out: Emitter, op: Op) -> Any:
    return out.value(f"ptrtoint {out.typed(op.operands[0])} to i64")


@rule(gpu.pointer)
def emit_pointer(out: Emitter, op: Op) -> Any:
    return out.value(f"inttoptr {out.typed(op.operands[0])} to ptr")
