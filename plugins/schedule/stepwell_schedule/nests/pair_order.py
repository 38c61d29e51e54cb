"""The order of lanes in which pairs, such as complex numbers, are cheapest to take apart.

Shuffles that stay within 16 bytes cost least, and they leave the elements out of order. A sum does
not mind, if all its reads and writes agree on the order.
"""

from __future__ import annotations

from stepwell import Value
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import reduce
from stepwell_buffer.axioms import read, write
from stepwell_schedule.accesses import accesses_in
from stepwell_schedule.kernel import Kernel

_RUN_BYTES = 8  # the first or the second elements of 16 bytes of pairs


def pair_order(kernel: Kernel, loop: Value, width: int) -> tuple[int, ...] | None:
    """Which step of the loop each lane should take, unless they had best stay in order."""
    run = _RUN_BYTES // kernel.widest
    summed = accesses_in([op for op in kernel.ops if op.axiom is reduce])
    has_pairs = any(kernel.half(access, loop) is not None for access in summed)
    if not has_pairs or not 0 < 4 * run <= width or _shows_order(kernel, loop):
        return None
    return tuple(
        start + quarter * run + lane
        for start in range(0, width, 4 * run)
        for quarter in (0, 2, 1, 3)
        for lane in range(run)
    )


def _shows_order(kernel: Kernel, loop: Value) -> bool:
    """Whether the loop does more than lead plain reads and writes through memory."""
    for op in (op for outer in kernel.ops for op in outer.walk()):
        counts = [v for v in op.operands if v.type is INDEX and loop in kernel.varies(v)]
        is_address = op.axiom in (read, write) or (op.results and op.results[0].type is INDEX)
        if (op.regions and op.axiom is not reduce) or (counts and not is_address):
            return True
        if any(v.type is INDEX and loop in kernel.varies(v) for r in op.regions for v in r.yields):
            return True
    moving = (a for a in kernel.accesses if loop in kernel.varies(*a.op.operands))
    return kernel.may_fail or any(
        kernel.stride(a, loop) != 1 and (a.writes or kernel.half(a, loop) is None) for a in moving
    )
