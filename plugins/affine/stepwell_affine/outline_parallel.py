"""Move the region of each parallel loop into a function of its own."""

from stepwell import (
    Context,
    Function,
    Op,
    Phase,
    Replacement,
    Rewriter,
    Rule,
    Value,
    active,
    build_function,
    types_of,
)
from stepwell_affine.loops import parallel, spawn

_INHERITED = ("fastmath",)


def _run(function: Function, context: Context) -> list[Function]:
    tasks: list[Function] = []
    inherited = {name: function.attrs[name] for name in _INHERITED if name in function.attrs}

    def outline(new: Rewriter, op: Op) -> Replacement:
        (region,) = op.regions
        passed = [value for value in region.captures if value.constant is None]

        def body(task: Value, *args: Value) -> None:
            inner = Rewriter(rules, dict(zip(passed, args, strict=True)))
            for value in region.captures:
                if value.op and value.constant is not None:
                    inner.visit(value.op)
            inner.inline(region, task)

        made = build_function("", types_of((*region.params, *passed)), body)
        tasks.append(Function(f"{function.name}.task{len(tasks)}", made.body, inherited))
        active().location = op.location
        return spawn.emit(*new.all((*op.operands, *passed)), callee=tasks[-1].name)

    rules = [*context.rules, Rule((parallel,), outline)]
    return [Rewriter(rules).function(function), *tasks]


OUTLINE_PARALLEL = Phase(
    "affine.outline_parallel",
    "Turn each parallel loop into a function that threads call.",
    _run,
    after=["affine.lower_index"],
    before=["mem.sroa", "mem.add_mem"],
    removes=["affine.parallel"],
)
