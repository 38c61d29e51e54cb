"""Compute before a loop the costly tensors and reductions that are the same on every trip."""

from __future__ import annotations

from stepwell import Function, Op, Rewriter, Value
from stepwell.structure import CARRIES
from stepwell_affine.loops import reduce
from stepwell_affine.ranges import at_most
from stepwell_arith.axioms import LANEWISE
from stepwell_buffer.shaped import are_in_range, extents_of
from stepwell_tensor.axioms import generate, get
from stepwell_tensor.reading import tensors_consumed

_COSTLY = 12  # instructions: a cheaper element is better computed where it is read


def _is_harmless(op: Op) -> bool:
    """Whether it may run even if the loop has no trips, or a check in it fails first."""
    if op.axiom is get:
        return are_in_range(op.operands[1:], extents_of(op.operands[0]))
    inner = (each for region in op.regions for each in region.ops)
    is_kernel = op.axiom in (generate, reduce) and all(at_most(0, n) for n in _extents(op))
    return op.axiom.total or (is_kernel and all(map(_is_harmless, inner)))


def _extents(op: Op) -> tuple[Value, ...]:
    return op.operands[: op.attrs.get("rank")]


def _is_costly(op: Op) -> bool:
    costs = (_COSTLY if each.axiom is reduce else LANEWISE.get(each.axiom, 0) for each in op.walk())
    return bool(op.regions) and max(costs) >= _COSTLY


def _invariants(loop: Op) -> list[Op]:
    """The costly ops that can be hoisted, with all that they need."""
    (region,) = loop.regions
    varying = set(region.params).union(region.yields, *map(tensors_consumed, region.ops))
    steady = []
    for op in region.ops:
        if varying.isdisjoint((*op.uses, *op.results)) and not op.effects and _is_harmless(op):
            steady.append(op)
        else:
            varying.update(op.results)
    chosen, needed = [], set[Value]()
    for op in reversed(steady):
        if _is_costly(op) or not needed.isdisjoint(op.results):
            chosen.append(op)
            needed.update(op.uses)
    return chosen[::-1]


def _may_hoist(loop: Op) -> bool:
    """A quick test that needs no builder."""
    varying = set(loop.regions[0].params)
    for op in loop.regions[0].ops:
        if op.effects or not varying.isdisjoint(op.uses):
            varying.update(op.results)
        elif op.axiom in (generate, reduce) and _is_costly(op):
            return True
    return False


class _Hoister(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.hoisted: set[Op] = set()

    def visit(self, op: Op) -> None:
        if op in self.hoisted:
            return
        if op.axiom not in CARRIES or not _may_hoist(op):
            super().visit(op)
            return
        loop, inner = self.draft(op), _Hoister()  # whose values the builder can be asked about
        for each in _invariants(loop):
            inner.visit(each)
            inner.hoisted.add(each)
        self.bind(op.results, inner.clone(loop))


def hoist(function: Function) -> Function:
    loops = (op for op in function.body.walk() if op.axiom in CARRIES)
    return _Hoister().function(function, reuse=False) if any(map(_may_hoist, loops)) else function
