"""Decide where code looks for a signal, so that it does so often and at no cost to inner loops.

Work is counted in ops. A loop that is known to be short never polls. One with a light body runs
unchanged in stretches, and polls between them. Any other polls after each trip.
"""

from __future__ import annotations

import contextlib
import graphlib
import math
from typing import NamedTuple

from stepwell import Function, Module, Op, Region, Value
from stepwell.structure import CALLS, call, extern, loop
from stepwell_affine.loops import spawn
from stepwell_arith.axioms import add, compare
from stepwell_arith.types import I64, lanes_of
from stepwell_llvm.axioms import invoke
from stepwell_mem.axioms import memcpy

MOST_UNPOLLED_OPS = 1 << 22  # some milliseconds, or a few tenths of a second if all miss the cache
_LIGHT_BODY = 256  # beside more ops than this, a poll is lost in the noise
_ROUTINE = 64


class Counter(NamedTuple):
    """A loop goes on while `tested` < `bound`, and adds `step` to its first parameter."""

    tested: Value
    bound: Value
    step: int

    @staticmethod
    def of(op: Op) -> Counter | None:
        (body,) = op.regions
        test = body.yields[0].made_by(compare)
        if not (test and test.attrs["predicate"] == "lt" and body.params):
            return None
        (tested, bound), counter, following = test.operands, body.params[0], body.yields[1]
        sum_ = following.made_by(add)
        steps = [v.constant for v in sum_.operands if v is not counter] if sum_ else []
        is_counted = len(steps) == 1 and counter.type is I64 and (steps[0] or 0) > 0
        if is_counted and tested in (counter, following) and bound in body.captures:
            return Counter(tested, bound, steps[0])
        return None


class Stretch(NamedTuple):
    """The loop pauses each time that its counter has gone up by `span`."""

    counter: Counter
    span: int


class Polls:
    """`loops` has a stretch or None, for each trip, for the loops that poll.

    `recursive` names the functions that check the depth of the stack, and `failing` those that may
    therefore fail. `work` bounds the ops of a call, and may be infinite.
    """

    def __init__(self, module: Module, is_interruptible: bool = True) -> None:
        self.is_interruptible = is_interruptible
        self.loops: dict[Op, Stretch | None] = {}
        self.failing: set[str] = set()
        self._work: dict[str, float] = {}
        functions = {function.name: function for function in module.functions}
        callees = {name: _callees(function) for name, function in functions.items()}
        exempt = _reached({name for name, f in functions.items() if f.attrs.get("c")}, callees)
        order = graphlib.TopologicalSorter(callees)
        with contextlib.suppress(graphlib.CycleError):  # what calls no cycle still comes out
            order.prepare()
        while ready := order.get_ready():
            for name in ready:
                function, before = functions[name], len(self.loops)
                self._is_main, self._polls = function is module.main, name not in exempt
                self._work[name] = self._function(function)
                if len(self.loops) > before or callees[name] & self.failing:
                    self.failing.add(name)
            order.done(*ready)
        self.recursive = functions.keys() - self._work - exempt
        self.failing |= self.recursive
        self._is_main, self._polls = False, True
        for name in self.recursive:
            self._function(functions[name])
        self.work = self._work.get(module.main.name, math.inf) if functions else 0

    def _function(self, function: Function) -> float:
        is_routine = "inline" in function.attrs  # whose loops end within a word's bits
        return _ROUTINE if is_routine else self._region(function.body, is_in_loop=False)

    def _region(self, region: Region, is_in_loop: bool) -> float:
        work: float = len(region.ops)
        if region.axioms.isdisjoint((loop, call, spawn, extern, invoke, memcpy)):
            return work + sum(1 for op in region.ops for r in op.regions for _ in r.walk())
        for op in region.ops:
            if op.axiom is loop:
                work += self._loop(op, is_in_loop)
            elif op.axiom is call:
                work += self._work.get(op.attrs["callee"], math.inf)
            elif op.axiom is memcpy:
                work += abs(op.operands[2].constant or math.inf)
            elif op.axiom in (spawn, extern, invoke):
                work = math.inf
            elif op.regions:
                work += sum(self._region(each, is_in_loop) for each in op.regions)
        return work

    def _loop(self, op: Op, is_in_loop: bool) -> float:
        (body,), counter = op.regions, Counter.of(op)
        each, trips = self._region(body, is_in_loop=True), math.inf
        if counter and None not in (
            start := op.operands[0].constant,
            stop := counter.bound.constant,
        ):
            trips = max(stop - start, 0) // counter.step + 1
        if trips * each <= MOST_UNPOLLED_OPS:
            return trips * each
        is_innermost = loop not in body.axioms
        if not (self.is_interruptible and self._polls):
            pass
        elif not counter or each > (MOST_UNPOLLED_OPS if is_innermost else _LIGHT_BODY):
            self.loops[op] = None
        elif trips == math.inf and (is_in_loop or not self._is_main) and _is_vector_loop(body):
            pass  # it covers one row or one task, and whatever runs those polls
        else:
            span = int(MOST_UNPOLLED_OPS // each) * counter.step
            self.loops[op] = Stretch(counter, min(span, 1 << 62))
        return math.inf


def _is_vector_loop(body: Region) -> bool:
    return loop not in body.axioms and any(lanes_of(v.type) for op in body.ops for v in op.operands)


def _callees(function: Function) -> set[str]:
    has_calls = any(axiom in CALLS for axiom in function.body.axioms)
    ops = function.body.walk() if has_calls else ()
    return {op.attrs["callee"] for op in ops if op.axiom in CALLS}


def _reached(names: set[str], callees: dict[str, set[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        fresh = callees[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found
