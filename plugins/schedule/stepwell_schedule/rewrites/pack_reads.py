"""Copy into a dense row the scattered elements that every row of a kernel reads again."""

from __future__ import annotations

import math

from stepwell import Function, Op, Replacement, Rewriter, Rule, Value, rule
from stepwell.structure import branch
from stepwell_affine.algebra import product
from stepwell_affine.axioms import index
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import allocate, for_each, map_, memory_of, read, write
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel

_FEWEST_ROWS = 16
_SHORTEST_ROW = 16


def last_step(kernel: Kernel, access: Access, loop: Value) -> int | None:
    """The constant step of the last coordinate, if no other moves. This builds no ops."""
    *outer, inner = map(form, access.coordinates or [0])
    step, rest = inner.split(loop)
    others = [atom for each in (*outer, rest) for atom in each.atoms]
    return None if loop in kernel.varies(*others) else step.constant


def _scattered_reads(op: Op) -> list[Op]:
    if op.axiom is not map_ or op.attrs or len(op.operands) < 2:
        return []
    *rows, length = map(costs.guess, op.operands)
    if math.prod(rows) < _FEWEST_ROWS or length < _SHORTEST_ROW:
        return []
    kernel, last = Kernel(op), op.regions[0].params[-1]

    def is_dense(access: Access) -> bool:
        return last_step(kernel, access, last) in (1, -1)

    own = [Access.of(each) for each in kernel.ops if each.axiom in (read, write)]
    is_plain = kernel.is_leaf and not kernel.may_fail and all(a.coordinates for a in own)
    if not is_plain or not all(is_dense(access) for access in own if access.writes):
        return []
    is_in_place = any(memory_of(a.buffer) in kernel.written for a in own if _is_row(kernel, a))
    return [] if is_in_place else [a.op for a in own if _is_row(kernel, a) and not is_dense(a)]


def _is_row(kernel: Kernel, access: Access) -> bool:
    return kernel.varies(*access.coordinates) == {kernel.axes[-1]}


@rule(map_)
def pack_scattered_reads(new: Rewriter, op: Op) -> Replacement:
    if not (reads := _scattered_reads(op)):
        return None
    (region,), (*rows, length) = op.regions, new.all(op.operands)
    packed = {each: allocate(each.result.type, [length]) for each in reads}

    def pack(j: Value) -> None:
        first = new.nested(op, [Rule((write,), lambda *_: ())])
        first.inline(region, *[index(0)] * len(rows), j)
        for each, row in packed.items():
            row[j] = first[each.result]

    def point(*at: Value) -> None:
        redirect = Rule((read,), lambda _, each: packed[each][at[-1]] if each in packed else None)
        new.nested(op, [redirect]).inline(region, *at)

    branch(index(product(rows)) > 0, lambda: for_each([length], pack))
    for_each([*rows, length], point)
    return ()


def pack_reads(function: Function) -> Function:
    is_needed = any(map(_scattered_reads, function.body.walk()))
    return Rewriter([pack_scattered_reads]).function(function) if is_needed else function
