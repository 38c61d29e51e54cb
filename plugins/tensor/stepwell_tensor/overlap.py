"""Whether a kernel may write to the memory of a tensor that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import Op, Value
from stepwell_affine.forms import Form
from stepwell_affine.ranges import at_most, form, less
from stepwell_buffer.kernels import dependences
from stepwell_tensor.axioms import get


def clashing_reads(kernel: Op, tensor: Value, written: Sequence[Value]) -> list[Op]:
    """The reads of the tensor that another point of the kernel's grid might overwrite first."""
    params = kernel.regions[0].params
    grid = dict(zip(params, kernel.operands[len(kernel.operands) - len(params) :], strict=True))
    inner = {result for op in kernel.walk() for result in op.results}
    return [
        op
        for op in kernel.regions[0].walk()
        if tensor in op.mentions
        and not (op.axiom is get and _is_harmless(op.operands[1:], written, grid, inner))
    ]


def span_of(op: Op, read: Op) -> list[Value]:
    """The axes of the kernel's grid that a read moves along."""
    depends = dependences(op)[read.result]
    return [param for param in op.regions[0].params if param in depends]


def are_small(op: Op, reads: Sequence[Op]) -> bool:
    """Whether each of these reads spans fewer axes than the kernel does."""
    (region,) = op.regions
    is_plain = all(read in region.ops and read.axiom is get for read in reads)
    return is_plain and all(len(span_of(op, read)) < len(region.params) for read in reads)


def is_in_written_row(kernel: Op, read: Op, written: Sequence[Value]) -> bool:
    """Whether only points with the same first coordinate can write what this reads."""
    row, inner = form(kernel.regions[0].params[0]), dependences(kernel)
    return any(
        form(ours) == form(theirs) and (form(ours) - row).atoms.isdisjoint(inner)
        for ours, theirs in zip(read.operands[1:], written, strict=True)
    )


def _is_harmless(
    read: Sequence[Value], written: Sequence[Value], grid: dict[Value, Value], inner: set[Value]
) -> bool:
    pairs = [(form(r), form(w)) for r, w in zip(read, written, strict=True)]
    return all(r == w for r, w in pairs) or any(
        w.atoms.isdisjoint(inner) and (_is_outside(r, w, grid) or _is_between(r, w, grid))
        for r, w in pairs
    )


def _is_outside(read: Form, written: Form, grid: dict[Value, Value]) -> bool:
    """Whether the read is below or above all that the grid writes along this axis."""
    least = greatest = written
    for param in written.atoms & grid.keys():
        slope, _ = written.split(param)
        if not slope.atoms.isdisjoint(grid):
            return False
        ends = [Form.of(0), form(grid[param]) - 1]
        if not at_most(0, slope):
            if not at_most(slope, 0):
                return False
            ends.reverse()
        least, greatest = least.substitute({param: ends[0]}), greatest.substitute({param: ends[1]})
    return less(read, least) or less(greatest, read)


def _is_between(read: Form, written: Form, grid: dict[Value, Value]) -> bool:
    """Whether the read falls in the gaps of a strided write, as odd positions do for even ones."""
    moving = [c for monomial, c in written.terms.items() if not grid.keys().isdisjoint(monomial)]
    gap = read - written
    step = math.gcd(*moving, *(c for monomial, c in gap.terms.items() if monomial))
    return step > 1 and gap.offset % step != 0
