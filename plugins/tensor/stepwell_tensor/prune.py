"""Stop carrying the values that nothing needs, which would keep their tensors in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from stepwell import Body, Effect, Function, Op, Region, Rewriter, Value, active, types_of
from stepwell.graphs import reachable
from stepwell.structure import if_, is_control
from stepwell_buffer.liveness import carried, handovers


def _leading(op: Op, values: Sequence[Value]) -> Sequence[Value]:
    """Those of its operands or yields that it does not pass on."""
    passed = 0 if op.axiom is if_ and values is op.operands else len(op.results)
    return values[: len(values) - passed]


def _needed(function: Function) -> set[Value]:
    sources: dict[Value, list[Value]] = defaultdict(list)
    roots = list(function.body.yields)
    for op in function.body.walk():
        yields = [region.yields for region in op.regions]
        used = [*op.operands, *(value for each in yields for value in each)]
        if is_control(op):
            used = [value for each in (op.operands, *yields) for value in _leading(op, each)]
            for source, target in handovers(op):
                sources[target].append(source)
            for param, result in zip(_slots(op), op.results, strict=False):
                sources[param].append(result)
        if op.effects & Effect.OBSERVABLE:
            roots += used
        for result in op.results:
            sources[result] += used
    return reachable(roots, sources)


def _slots(op: Op) -> Sequence[Value]:
    return () if op.axiom is if_ else carried(op, op.regions[0].params)


class _Pruner(Rewriter):
    def __init__(self, needed: set[Value]) -> None:
        super().__init__()
        self.needed = needed

    def is_untouched(self, op: Op) -> bool:
        return not any(map(is_control, op.walk())) and super().is_untouched(op)

    def visit(self, op: Op) -> None:
        if not op.effects & Effect.OBSERVABLE and self.needed.isdisjoint(op.results):
            return
        if not is_control(op) or self.needed.issuperset(op.results):
            super().visit(op)
            return

        def kept(values: Sequence[Value]) -> list[Value]:
            leading = _leading(op, values)
            pairs = zip(values[len(leading) :], op.results, strict=False)
            return [*leading, *(value for value, result in pairs if result in self.needed)]

        def body(region: Region) -> Body:
            params = kept(region.params) if region.params else []

            def build(*args: Value) -> Sequence[Value]:
                self.bind(params, args)
                for inner in region.ops:
                    self.visit(inner)
                return self.all(kept(region.yields))

            return Body(types_of(params), build)

        active().location, bodies = op.location, list(map(body, op.regions))
        results = op.axiom.emit(*self.all(kept(op.operands)), regions=bodies, **op.attrs)
        self.bind(kept(op.results), results)


def prune(function: Function) -> Function:
    passed = [v for op in function.body.walk() if is_control(op) for v in op.results]
    if not passed or (needed := _needed(function)).issuperset(passed):
        return function
    return _Pruner(needed).function(function)
