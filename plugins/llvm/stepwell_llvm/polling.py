"""Decide where code looks for a signal, so that it does so often and at no cost to inner loops.

A loop that is known to be short never polls. One with a light body runs unchanged in stretches, and
polls between them. Any other polls after each trip.
"""

from __future__ import annotations

import contextlib
import graphlib
from typing import NamedTuple

from stepwell import Module, Op, Region
from stepwell.graphs import call_graph, reachable
from stepwell.structure import loop
from stepwell_arith import axioms as arith
from stepwell_arith.types import lanes_of
from stepwell_llvm.work import Counter, Work, is_routine
from stepwell_mem import axioms as mem

MOST_UNPOLLED_OPS = 1 << 22  # some milliseconds, or a few tenths of a second if all miss the cache
MOST_UNPOLLED_VECTOR_OPS = 1 << 25  # these stream through memory
_LIGHT_BODY = 256  # beside more ops than this, a poll is lost in the noise
_LONGEST_ROW = 1 << 40  # trips: a greater bound comes from an extent that is not known
_LINEAR = (arith.add, arith.sub, arith.mul, mem.lea, mem.parts)


class Stretch(NamedTuple):
    """The loop pauses each time that its counter has gone up by `span`."""

    counter: Counter
    span: int


class Polls:
    """`loops` has the loops that poll: each with a stretch, or None if it polls on every trip.

    `recursive` names the functions that check the depth of the stack, and `failing` all that may
    fail for either reason. A C function has no way to, and nor has what it calls.
    """

    def __init__(self, module: Module, is_interruptible: bool = True) -> None:
        self.is_interruptible = is_interruptible
        self.loops: dict[Op, Stretch | None] = {}
        self.work = Work(module)
        functions = self.work.functions
        callees = call_graph(module.functions)
        exempt = reachable({name for name, f in functions.items() if f.attrs.get("c")}, callees)
        order = _callees_first(callees)
        self.recursive = functions.keys() - order - exempt
        self.failing = set(self.recursive)
        if not (is_interruptible and functions):
            return
        self.work.of_function(module.main)  # which learns what each task is given
        for name in (*order, *self.recursive):
            before = len(self.loops)
            if name not in exempt and not is_routine(functions[name]):
                self._visit(functions[name].body, is_in_loop=False)
            if len(self.loops) > before or callees[name] & self.failing:
                self.failing.add(name)

    def _visit(self, region: Region, is_in_loop: bool) -> None:
        for op in region.ops if loop in region.axioms else ():
            if op.axiom is loop and self.work.of_op(op) > MOST_UNPOLLED_OPS:
                self._place(op, is_in_loop)
            for inner in op.regions:
                self._visit(inner, is_in_loop or op.axiom is loop)

    def _place(self, op: Op, is_in_loop: bool) -> None:
        (body,), counter = op.regions, Counter.of(op)
        each, trips = self.work.of_region(body), self.work.trips(op)
        is_innermost = loop not in body.axioms
        if not counter or each > (MOST_UNPOLLED_OPS if is_innermost else _LIGHT_BODY):
            self.loops[op] = None
            return
        if is_innermost and any(lanes_of(v.type) for inner in body.ops for v in inner.operands):
            # Memory bounds the length of a row, and the loop over the rows polls.
            is_a_row = is_in_loop and trips > _LONGEST_ROW and _walks_memory(body)
            if is_a_row or trips * each <= MOST_UNPOLLED_VECTOR_OPS:
                return
        span = int(MOST_UNPOLLED_OPS // each) * counter.step
        self.loops[op] = Stretch(counter, min(span, 1 << 62))


def _walks_memory(body: Region) -> bool:
    """Whether each trip loads or stores at an address that moves with the counter."""
    moving = {body.params[0]}
    for op in body.ops:
        if op.axiom in (mem.load, mem.store) and op.operands[0] in moving:
            return True
        if op.axiom in _LINEAR and not moving.isdisjoint(op.operands):
            moving.add(op.result)
    return False


def _callees_first(callees: dict[str, set[str]]) -> list[str]:
    """The functions that reach no cycle of calls."""
    sorter, order = graphlib.TopologicalSorter(callees), list[str]()
    with contextlib.suppress(graphlib.CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order
