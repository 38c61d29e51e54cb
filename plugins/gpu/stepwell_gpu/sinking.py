"""Have kernels read for themselves the single elements that the host would fetch and pass on."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Body, Function, Op, Region, Rewriter, Value, active, types_of
from stepwell_arith.axioms import LANEWISE
from stepwell_buffer.axioms import alloc, memory_of, read
from stepwell_gpu.placement import is_array_work, roots, written_in

_MOST_OPS = 24  # that each thread repeats for one value

type Recipes = dict[Value, list[Op]]
"""For some scalars, the reads and the arithmetic that would still give them."""


def _has_one_name(memory: Value) -> bool:
    return memory.op is None or memory.made_by(alloc) is not None


def _recipe(op: Op, recipes: Recipes, in_kernels: set[Value]) -> list[Op]:
    if op.axiom is read:
        memory = memory_of(op.operands[0])
        return [op] if memory in in_kernels and _has_one_name(memory) else []
    if op.axiom not in LANEWISE or op.effects:
        return []
    needed = list(dict.fromkeys(each for value in op.operands for each in recipes.get(value, ())))
    return [*needed, op] if 0 < len(needed) < _MOST_OPS else []


def _still_valid(recipes: Recipes, op: Op) -> Recipes:
    if not (written := set(written_in(op))):
        return recipes
    if not all(map(_has_one_name, written)):
        return {}
    return {
        value: ops
        for value, ops in recipes.items()
        if written.isdisjoint(roots(each.operands[0] for each in ops))
    }


class _Sinker(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        kernels = filter(is_array_work, function.body.walk())
        self.in_kernels = {memory for op in kernels for memory in roots(op.uses)}
        self.sunk: dict[Op, list[Op]] = {}
        self._plan(function.body)

    def _plan(self, region: Region) -> None:
        recipes: Recipes = {}
        for op in region.ops:
            recipes = _still_valid(recipes, op) if recipes else recipes
            if recipe := _recipe(op, recipes, self.in_kernels):
                recipes[op.result] = recipe
            elif is_array_work(op) and op.regions and not op.decisions:
                if needed := [
                    x for value in op.regions[0].captures for x in recipes.get(value, ())
                ]:
                    self.sunk[op] = list(dict.fromkeys(needed))
            elif not is_array_work(op):
                for inner in op.regions:
                    self._plan(inner)

    def visit(self, op: Op) -> None:
        if op not in self.sunk:
            super().visit(op)
            return

        def body(*args: Value) -> Sequence[Value]:
            inner = Rewriter(
                values={v: self[v] for each in (*self.sunk[op], op) for v in each.uses}
            )
            for each in self.sunk[op]:
                inner.visit(each)
            return inner.inline(op.regions[0], *args)

        active().location = op.location
        bodies = [Body(types_of(op.regions[0].params), body), *map(self.body, op.regions[1:])]
        self.bind(op.results, op.axiom.emit(*self.all(op.operands), regions=bodies, **op.attrs))


def sink_reads(function: Function) -> Function:
    if not function.attrs.get("distinct"):  # a write under one name might change another
        return function
    sinker = _Sinker(function)
    return sinker.function(function, reuse=False) if sinker.sunk else function
