"""Check every decision that was written by hand, and report all that are at fault."""

from __future__ import annotations

from stepwell import Context, Function, IRError, Op, Phase, Replacement, Rewriter, Rule
from stepwell.errors import raise_all
from stepwell.verify import VERIFIES
from stepwell_affine.loops import reduce
from stepwell_buffer.axioms import copy, map_
from stepwell_schedule.expansion import Site
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.layout import MEMORY_OPS, misused_layouts, needs_pattern
from stepwell_schedule.nests.dependence import broken_dependence
from stepwell_schedule.patterns import Patterns
from stepwell_schedule.rewrites.share_loops import NamedLoops

_DECIDED = (map_, reduce, copy, *MEMORY_OPS)


@VERIFIES.implement(map_)
def verify_independence(op: Op, function: Function) -> None:
    if reason := broken_dependence(Kernel(op)):
        cause = f"buffer.map: its loops may run in any order and in parallel, but {reason}"
        raise IRError(cause, op.location, "use affine.for for a loop that must keep its order")


class _Checker(Rewriter):
    """Patterns analyse drafts, so the function is rebuilt; the result is not kept."""

    def __init__(self, context: Context, function: Function) -> None:
        super().__init__([Rule(_DECIDED, _Checker.check)])
        self.patterns, self.site = Patterns(context), Site(context.target)
        self.faults: list[IRError] = []
        self.checked = function
        # A reduction inside a leaf kernel is that kernel's to check.
        kernels = [op for op in function.body.walk() if op.axiom in (map_, reduce) and is_leaf(op)]
        self.inner = {op for kernel in kernels for op in kernel.regions[0].walk() if op.regions}

    def check(self, op: Op) -> Replacement:
        if op in self.inner:
            return None
        is_decided = any(each.axiom in _DECIDED and each.decisions for each in op.walk())
        try:
            if op.regions and is_decided:
                self.patterns.choose(Kernel(self.nested(op).draft(op)), self.site)
                if op.axiom is map_:
                    verify_independence(op, self.checked)
            elif is_decided or needs_pattern(op):
                self.patterns.choose(Kernel(op), self.site)
        except IRError as fault:
            self.faults.append(fault)
        return None


def _run(function: Function, context: Context) -> Function:
    if not any(op.axiom in _DECIDED and op.decisions for op in function.body.walk()):
        return function
    sharer = NamedLoops()
    shared = sharer.apply(function)
    checker = _Checker(context, shared)
    checker.function(shared)
    raise_all([*sharer.faults, *checker.faults, *misused_layouts(shared)])
    return function


VERIFY = Phase(
    "schedule.verify",
    "Check the decisions that are already written, and report every fault.",
    _run,
    after=["tensor.lower_to_mem"],
    before=["schedule.share", "schedule.decide"],
    looks_at=[axiom.name for axiom in _DECIDED],
)
