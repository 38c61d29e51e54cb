"""Choose the buffers that go on the stack."""

from __future__ import annotations

import math

from stepwell import Function, Op
from stepwell.structure import CALLS
from stepwell_arith.types import size_of
from stepwell_buffer.axioms import alloc
from stepwell_buffer.families import Families
from stepwell_mem.axioms import HOST, MAX_SLOT_ELEMENTS

_ALIGNMENT = 64


def stack_buffers(function: Function, families: Families, largest: int, total: int) -> set[Op]:
    """The allocations of at most `largest` bytes that stay in their region, up to `total` bytes.

    A function that may call one with buffers of its own gets none. So the frames of a recursion
    stay small, and no thread's stack holds more than `total`.
    """
    body = function.body
    callers = [axiom for axiom in body.axioms if axiom in CALLS]
    if callers and any(op.axiom in callers and op.effects for op in body.walk()):
        return set()
    chosen = set()
    for op in families.makers:
        type = op.result.type
        if op.axiom is not alloc or None in type.shape or type.space != HOST:
            continue
        count = math.prod(type.shape)
        size = -(-count * size_of(type.element) // _ALIGNMENT) * _ALIGNMENT
        fits = size <= min(largest, total) and count <= MAX_SLOT_ELEMENTS
        if op.attrs.get("stack") or (fits and families.stays(op.result)):
            chosen.add(op)
            total -= size
    return chosen
