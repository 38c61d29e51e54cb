"""Upper bounds on how many ops lowered code runs. They decide only where it pauses and how it is
optimized, never what it computes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from stepwell import Axiom, Function, Module, Op, Region, Value
from stepwell.structure import call, const, extern, loop
from stepwell_affine.loops import spawn
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64, U64, lanes_of
from stepwell_llvm.axioms import invoke
from stepwell_mem.axioms import memcpy

type Range = tuple[float, float]
ANY: Range = (-(2**63), 2**63 - 1)

_ROUTINE = 64
_SMALL_SHARE = 1 / 16
_MOST_DEPTH = 32
_MOST_BITS = 62
_LENGTHY = (loop, call, spawn, extern, invoke, memcpy)

# Each of these is greatest and least where its operands are.
_MONOTONE: dict[Axiom, Callable[[float, float], float]] = {
    arith.add: operator.add,
    arith.sub: operator.sub,
    arith.mul: operator.mul,
    arith.floordiv: operator.floordiv,
    arith.minimum: min,
    arith.maximum: max,
}


class Counter(NamedTuple):
    """A loop goes on while `tested` < `bound`, and adds `step` to its first parameter."""

    tested: Value
    bound: Value
    step: int

    @staticmethod
    def of(op: Op) -> Counter | None:
        (body,) = op.regions
        test = body.yields[0].made_by(arith.compare)
        if not (test and test.attrs["predicate"] == "lt" and body.params):
            return None
        (tested, bound), counter, following = test.operands, body.params[0], body.yields[1]
        total = following.made_by(arith.add)
        steps = [v.constant for v in total.operands if v is not counter] if total else []
        is_counted = len(steps) == 1 and counter.type is I64 and (steps[0] or 0) > 0
        if is_counted and tested in (counter, following) and bound in body.captures:
            return Counter(tested, bound, steps[0])
        return None


class Work:
    """The work in a module, given `ranges` that hold some of its integers."""

    def __init__(self, module: Module, ranges: Mapping[Value, Range] | None = None) -> None:
        self.functions = {function.name: function for function in module.functions}
        self._ranges = dict(ranges or {})
        self._counted: dict[Region, float] = {}
        self._depth = 0

    def of_function(self, function: Function) -> float:
        return _ROUTINE if is_routine(function) else self.of_region(function.body)

    def of_region(self, region: Region) -> float:
        if region not in self._counted and self._depth < _MOST_DEPTH:
            self._counted[region] = math.inf  # for a call that comes back here
            self._depth += 1
            inside = (op for op in region.ops if op.regions or op.axiom in _LENGTHY)
            self._counted[region] = len(region.ops) + sum(map(self.of_op, inside))
            self._depth -= 1
        return self._counted.get(region, math.inf)

    def of_op(self, op: Op) -> float:
        if op.axiom is loop:
            return self.trips(op) * max(self.of_region(op.regions[0]), 1)
        if op.axiom is memcpy:
            return max(self.range_of(op.operands[2])[1], 0)
        if op.axiom is spawn:
            return self._of_tasks(op)
        if op.axiom is call:
            return self.of_function(self.functions[op.attrs["callee"]])
        return math.inf if op.axiom in _LENGTHY else sum(map(self.of_region, op.regions))

    def of_scalar_loops(self, region: Region) -> float:
        """Without those that are a small share of a region around them, as borders are."""
        found = 0.0
        for op in region.ops if loop in region.axioms else ():
            if op.axiom is loop and is_scalar_loop(op.regions[0]):
                found += self.of_op(op)
            elif inside := sum(map(self.of_scalar_loops, op.regions)):
                found += inside * (self.trips(op) if op.axiom is loop else 1)
        return 0 if found <= _SMALL_SHARE * self.of_region(region) < math.inf else found

    def _of_tasks(self, op: Op) -> float:
        """A task has one caller as a rule. If it has more, the first one's ranges stand."""
        task, count = self.functions[op.attrs["callee"]], max(self.range_of(op.operands[0])[1], 1)
        given = [(0, count - 1), *map(self.range_of, op.operands[1:])]
        for param, known in zip(task.body.params, given, strict=False):
            self._ranges.setdefault(param, known)
        return count * max(self.of_function(task), 1)

    def trips(self, op: Op) -> float:
        if (counter := Counter.of(op)) is None:
            return math.inf
        span = self.range_of(counter.bound)[1] - self.range_of(op.operands[0])[0]
        span = min(span, _block_size(op.operands[0], counter.bound))
        return max(span, 0) // counter.step + 1 if span < 2**_MOST_BITS else math.inf

    def range_of(self, value: Value, depth: int = 0) -> Range:
        if value not in self._ranges:
            is_traced = value.op and value.type in (I64, U64) and depth < _MOST_DEPTH
            low, high = self._derived(value, depth + 1) if is_traced else ANY
            self._ranges[value] = (low, high) if ANY[0] <= low <= high <= ANY[1] else ANY
        return self._ranges[value]

    def _derived(self, value: Value, depth: int) -> Range:
        op = value.op
        assert op
        if op.axiom is loop and value.is_param and not value.index and (counter := Counter.of(op)):
            first, bound = (self.range_of(v, depth) for v in (op.operands[0], counter.bound))
            return first[0], max(first[1], bound[1])
        if op.axiom is const:
            return value.constant, value.constant
        if op.axiom is arith.cast:
            return self.range_of(op.operands[0], depth)
        if op.axiom not in (*_MONOTONE, arith.select, arith.mod):
            return ANY
        x, y = (self.range_of(operand, depth) for operand in op.operands[-2:])
        if op.axiom in (arith.floordiv, arith.mod) and y[0] <= 0:
            return ANY
        if op.axiom is arith.mod:
            return 0, y[1]
        apply = _MONOTONE.get(op.axiom)
        corners = [apply(a, b) for a in x for b in y] if apply else [*x, *y]
        return min(corners), max(corners)


def _block_size(start: Value, stop: Value) -> float:
    """The constant n, if `stop` is the lesser of `start + n` and something."""
    clipped = stop.made_by(arith.minimum)
    sums = [side.made_by(arith.add) for side in (clipped.operands if clipped else ())]
    sizes = [op.operands[1].constant for op in sums if op and op.operands[0] is start]
    return min(filter(None, sizes), default=math.inf)


def is_scalar_loop(body: Region) -> bool:
    """Whether it is innermost and has no vectors, so that no schedule has shaped it."""
    return body.axioms.isdisjoint((loop, spawn)) and not any(
        lanes_of(value.type) for op in body.walk() for value in op.operands
    )


def is_routine(function: Function) -> bool:
    """Whether it is an elementary function, whose loops end within a word's bits."""
    return "inline" in function.attrs


def integers_below(module: Module, most_ops: int) -> int | None:
    """A power of two such that a call is this short if its integers are from zero up to that.

    Zero if it is short whatever they are, and None if there is no such number.
    """
    integers = [param for param in module.main.body.params if param.type is I64]
    if Work(module).of_function(module.main) <= most_ops:
        return 0
    for limit in (1024, 64, 16) if integers else ():
        work = Work(module, dict.fromkeys(integers, (0, limit - 1)))
        if work.of_function(module.main) <= most_ops:
            return limit
    return None
