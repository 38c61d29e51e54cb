"""What all kernel patterns are built from: grids of threads, serial code, and wide accesses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stepwell import Body, Op, Replacement, Rewriter, Rule, Value, active, rule
from stepwell.builder import Yields
from stepwell.structure import boolean
from stepwell_affine.algebra import delinearize, linearize, maximum, product
from stepwell_affine.axioms import INDEX, Index, index, within
from stepwell_affine.forms import Form
from stepwell_affine.loops import fold, reduce
from stepwell_affine.lower_index import reduce_in_order
from stepwell_affine.ranges import form, interval
from stepwell_arith.types import VectorType, is_complex, size_of
from stepwell_arith.vectors import extract, pack
from stepwell_buffer.axioms import (
    DENSE,
    BufferType,
    alloc,
    load,
    map_,
    memory_of,
    read,
    store,
    write,
)
from stepwell_buffer.shaped import shape_of
from stepwell_buffer.strides import position
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.threads import WIDEST_ACCESS
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, loops_of

ITEMS = 256
"""The threads of each group."""
BUSY_GROUPS = 1024
"""About as many groups as a large device runs at once."""
LARGE = 1 << 20
"""What a cost model takes an unknown extent for."""


def guess(extent: Index) -> int:
    least, greatest = interval(form(extent))
    return max(min(greatest, LARGE), least, 1)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def launch(groups: Index, body: Callable[[Value, Value], Yields], items: int = ITEMS) -> None:
    gpu.launch.emit(index(groups), regions=[Body((INDEX, INDEX), body)], items=items)


def on_device(element: Any, extents: Sequence[Index]) -> Value:
    type = BufferType(element, shape_of(extents), DENSE, gpu.GLOBAL)
    return alloc(*map(index, extents), type=type)


def in_shared(element: Any, *extents: int) -> Value:
    return threads.shared(type=BufferType(element, extents, DENSE, gpu.SHARED))


class Grid:
    """The points of some loops, numbered in row-major order."""

    def __init__(self, extents: Iterable[Index]) -> None:
        self.extents = [maximum(extent, 0) for extent in extents]
        self.count = index(product(self.extents))

    def point(self, number: Value) -> list[Value]:
        """The coordinates of a point, whose number the code around has shown to be in range."""
        return delinearize(below(number, self.count), self.extents)

    def run(self, number: Value, lanes: int) -> list[list[Value]]:
        """The points of one of the whole runs of `lanes` points."""
        first = below(number, self.count // lanes) * lanes
        return [delinearize(first + lane, self.extents) for lane in range(lanes)]


def below(number: Value, count: Value) -> Value:
    return within(number, index(0), count - 1)


@rule(map_)
def map_in_order(new: Rewriter, op: Op) -> Replacement:
    return fold(new.all(op.operands), (), lambda point, _: new.inline(op.regions[0], *point))


def thread(loops: Iterable[Value] = (), point: Iterable[Value] = (), *rules: Rule) -> Rewriter:
    """Copies code for one thread, which runs the kernels and reductions in it as loops."""
    return Rewriter([*rules, map_in_order, reduce_in_order], dict(zip(loops, point, strict=True)))


def forked(new: Rewriter) -> Rewriter:
    """Knows what `new` does, and keeps what it copies from now on to itself."""
    fork = Rewriter(values=new.values)
    fork.rules = new.rules
    return fork


def visit_all(new: Rewriter, ops: Iterable[Op]) -> None:
    for op in ops:
        new.visit(op)


def _is_multiple(number: Form, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in number.terms.values())


def goes_in_runs(kernel: Kernel, access: Access, loops: Sequence[Value], lanes: int) -> bool:
    """Whether each run of the loops' points goes to consecutive elements, at a multiple of that."""
    extents = [kernel.extents[loop] for loop in loops]
    if (extents[-1].constant or 1) % lanes == 0:
        loops, extents = loops[-1:], extents[-1:]
    rest = kernel.address(access) - form(linearize(loops, extents))
    is_steady = kernel.varies(*rest.atoms).isdisjoint(loops)
    return access.buffer.type.is_dense and is_steady and _is_multiple(rest, lanes)


def widest_run(accesses: Iterable[Access]) -> int:
    """How many elements of each of these accesses fit one instruction."""
    return WIDEST_ACCESS // max((size_of(a.buffer.type.element) for a in accesses), default=16)


def are_aligned(kernel: Kernel) -> Value:
    """Whether wide accesses are safe. An argument may start anywhere in another library's block."""
    aligned = boolean(True)
    for memory in dict.fromkeys(memory_of(access.buffer) for access in kernel.accesses):
        if not memory.made_by(alloc):
            aligned &= (gpu.address(memory) & (WIDEST_ACCESS - 1)).eq(0)
    return aligned


def side_by_side(ops: Sequence[Op], copies: Sequence[Rewriter]) -> None:
    """Copy each op for several independent points in turn, with one access for all where it can."""
    for op in ops:
        first = _start_of_run(Access.of(op), copies) if op.axiom in (read, write) else None
        if first is None:
            for new in copies:
                new.visit(op)
            continue
        active().location, target = op.location, copies[0][op.operands[0]]
        if op.axiom is write:
            store.emit(target, pack(*(new[op.operands[1]] for new in copies)), first)
        else:
            for new, value in zip(copies, read_run(target, first, len(copies)), strict=True):
                new.bind(op.results, [value])


def read_run(source: Value, first: Value, lanes: int) -> list[Value]:
    vector = load(source, first, type=VectorType(source.type.element, lanes))
    return [extract(vector, lane=lane) for lane in range(lanes)]


def _start_of_run(access: Access, copies: Sequence[Rewriter]) -> Value | None:
    type, lanes = access.buffer.type, len(copies)
    fits = 1 < lanes <= widest_run([access]) and not is_complex(type.element)
    if not (fits and type.is_dense and len({new[access.buffer] for new in copies}) == 1):
        return None
    first, *rest = (position(new[access.buffer], new.all(access.coordinates)) for new in copies)
    follows = all(form(at) - form(first) == lane for lane, at in enumerate(rest, 1))
    return first if follows and _is_multiple(form(first), lanes) else None


def steps_of(op: Op) -> int:
    """A guess, for a reduction or a kernel."""
    return math.prod(map(guess, loops_of(op).values()))


def long_reductions(ops: Iterable[Op], longest_short: int = gpu.WARP) -> list[Op]:
    """The reductions that are too long for a thread to be left alone with."""
    return [op for op in ops if op.axiom is reduce and steps_of(op) > longest_short]
