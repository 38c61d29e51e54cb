"""Compute elements where they are read, when that saves more than it repeats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepwell import (
    Context,
    Function,
    Module,
    Op,
    Phase,
    Replacement,
    Rewriter,
    Value,
    active,
    rule,
)
from stepwell.report import source_of
from stepwell_tensor.arrange import arrange
from stepwell_tensor.axioms import dim, generate, get
from stepwell_tensor.first_trips import peel_first_trips
from stepwell_tensor.hoist import hoist
from stepwell_tensor.plan_fusion import Planner
from stepwell_tensor.prune import prune
from stepwell_tensor.reading import tensors_used
from stepwell_tensor.siblings import merge_siblings


class _Inliner(Rewriter):
    def __init__(self, context: Context, inlined: set[Value]) -> None:
        super().__init__([*context.rules, inline_producer, take_extent_from_producer])
        self.inlined = inlined

    def visit(self, op: Op) -> None:
        if op.axiom is generate and op.result in self.inlined and tensors_used(op):
            return  # nothing reads it any more
        super().visit(op)


@rule(get)
def inline_producer(new: _Inliner, op: Op) -> Replacement:
    tensor, at = op.operands[0], new.all(op.operands[1:])
    if tensor not in new.inlined:
        return None

    def element() -> Sequence[Value]:
        assert tensor.op
        with new.afresh():
            return new.inline(tensor.op.regions[0], *at)

    return active().remember((tensor, at), element)


@rule(dim)
def take_extent_from_producer(new: _Inliner, op: Op) -> Replacement:
    producer = op.operands[0].made_by(generate)
    return new.all([producer.operands[op.attrs["axis"]]]) if producer else None


def _run(function: Function, context: Context) -> Function:
    function = merge_siblings(arrange(hoist(prune(peel_first_trips(function)))))
    inlined: set[Value] = set()
    Planner(function.body, inlined, context.options["spare-cost"]).plan()
    if inlined or context.rules:
        function = _Inliner(context, inlined).function(function)
    return merge_siblings(function)


def describe_unfused(module: Module) -> Iterator[str]:
    for function in module.functions:
        for op, reason in Planner(function.body, set(), 0).plan().items():
            if reason:
                yield f"{source_of([op])}not inlined where it is read, as {reason}"


FUSE = Phase(
    "tensor.fuse",
    "Inline producers into their readers, and merge reductions that read the same data.",
    _run,
    before=["tensor.lower_to_mem"],
    looks_at=["tensor"],
    options={"spare-cost": 8},
)
