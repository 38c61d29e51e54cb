"""Carry extra values through branches and loops, as `mem2reg` and `add_mem` both must."""

from collections.abc import Iterable, Sequence
from functools import partial

from stepwell import Body, Op, Region, Rewriter, Rule, Value, active, types_of
from stepwell.structure import if_


class Carrier[Key](Rewriter):
    """A rewriter with variables. `current` has the value of each, where the builder is."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        super().__init__(rules)
        self.current: dict[Key, Value] = {}

    def carry(self, op: Op, keys: Sequence[Key]) -> None:
        """Copy a branch or a loop in which these variables change."""
        before = [self.current[key] for key in keys]
        passed = [] if op.axiom is if_ else before

        def build(region: Region, *params: Value) -> list[Value]:
            own = len(region.params)
            self.current.update(zip(keys, params[own:] or before, strict=True))
            yields = self.inline(region, *params[:own])
            return [*yields, *(self.current[key] for key in keys)]

        bodies = [Body(types_of([*r.params, *passed]), partial(build, r)) for r in op.regions]
        self.extend(op, keys, passed, bodies)

    def extend(
        self, op: Op, keys: Sequence[Key], passed: Sequence[Value], bodies: Sequence[Body] = ()
    ) -> None:
        """Copy an op with more operands. Its extra results are the variables' next values."""
        builder, own = active(), len(op.results)
        builder.location = op.location
        results = builder.emit(op.axiom, (*self.all(op.operands), *passed), op.attrs, bodies)
        self.bind(op.results, results[:own])
        self.current.update(zip(keys, results[own:], strict=True))
