"""The phases `schedule.decide` and `schedule.expand`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stepwell import (
    Context,
    Function,
    IRError,
    Op,
    Phase,
    Replacement,
    Rewriter,
    Value,
    active,
    rule,
)
from stepwell.builder import Yields
from stepwell.errors import suggest
from stepwell.structure import CARRIES, boolean, branch, if_
from stepwell_affine.axioms import index, likely
from stepwell_affine.loops import parallel, reduce
from stepwell_buffer.axioms import copy, for_each, map_
from stepwell_buffer.kernels import is_long
from stepwell_buffer.shaped import extents_of
from stepwell_schedule.expansion import Expansion, Site, fill_in
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.reshape import collapsed, unrolled

_HOT_POOL = 4  # inside a loop the workers are still spinning, so smaller tasks pay


def _decisions(op: Op) -> set[str]:
    return set(op.attrs) - {"rank"}


class Scheduler(Rewriter):
    """Rebuilds each kernel with all its decisions, and with `expands`, then emits it."""

    def __init__(self, context: Context, expands: bool) -> None:
        super().__init__([*context.rules, copy_by_kernel, schedule_kernel])
        self.context, self.expands = context, expands
        self.patterns: dict[str, Expansion] = context.registry.gather("stepwell_expansions")
        self.is_nested = self.is_in_leaf = self.is_in_loop = False

    @contextmanager
    def where(self, **state: bool) -> Iterator[None]:
        outer = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(outer)

    def visit(self, op: Op) -> None:
        if op.axiom in CARRIES or op.axiom is parallel:
            with self.where(is_in_loop=True, is_nested=self.is_nested or op.axiom is parallel):
                super().visit(op)
        else:
            super().visit(op)

    def site(self) -> Site:
        grain = self.context.options["grain"] // (_HOT_POOL if self.is_in_loop else 1)
        return Site(self.context.target, max(grain, 1), self.is_nested)

    def schedule(self, op: Op) -> Sequence[Value]:
        with self.where(expands=False, is_nested=True, is_in_leaf=is_leaf(op)):
            kernel = Kernel(self.draft(op))
        if not _decisions(op) and (simpler := collapsed(kernel, kernel.op)) is not kernel.op:
            return self.again(lambda: active().place(simpler))
        pattern = self._pattern(kernel)
        pattern.decide(kernel, self.site())
        if not self.expands:
            return active().place(kernel.op)
        is_outer = pattern.name == "map" and not kernel.is_leaf
        site = self.site()
        with self.where(is_nested=self.is_nested or is_outer):
            return self.again(lambda: pattern.emit(kernel, site))

    def again(self, build: Callable[[], Yields]) -> Sequence[Value]:
        """Build, and schedule whatever kernels that made."""
        builder = active()
        with builder.inside(builder.open(Op(if_, (), {}, None))) as scope:
            region = scope.close(build())
        reuses, self.reuses = self.reuses, True  # these ops are new, so each is met once
        results = self.inline(region)
        self.reuses = reuses
        return results

    def _pattern(self, kernel: Kernel) -> Expansion:
        op, site = kernel.op, self.site()
        name = op.attrs.get("expansion")
        if name is None:
            wanted = _decisions(op)
            ranked = sorted(self.patterns.values(), key=lambda each: (-each.priority, each.name))
            fitting = (p for p in ranked if wanted <= {*p.decisions} and not p.match(kernel))
            name = next((each.name for each in fitting if each.suits(kernel, site)), "map")
        if name not in self.patterns:
            cause = f"{op.axiom.name}: there is no expansion {name!r}"
            raise IRError(cause, op.location, suggest(str(name), self.patterns))
        pattern = self.patterns[name]
        unknown = sorted(_decisions(op) - {"expansion", *pattern.decisions})
        if reason := f"it takes no decision `{unknown[0]}`" if unknown else pattern.match(kernel):
            raise IRError(
                f"{op.axiom.name}: the expansion {name!r} does not fit: {reason}", op.location
            )
        fill_in(op, expansion=name)
        return pattern


@rule(copy)
def copy_by_kernel(new: Scheduler, op: Op) -> Replacement:
    target, source = new.all(op.operands)
    return new.again(
        lambda: for_each(extents_of(target), lambda *at: target.__setitem__(at, source[at]))
    )


@rule(map_, reduce)
def schedule_kernel(new: Scheduler, op: Op) -> Replacement:
    is_open = not _decisions(op)
    if (
        op.axiom is reduce
        and is_open
        and not is_long(op)
        and (flat := unrolled(new, op)) is not None
    ):
        return flat
    if new.is_in_leaf:
        return None
    if op.axiom is map_ and not op.operands and is_open:
        return new.inline(op.regions[0])
    hinted = [hint for value in op.uses if (hint := value.made_by(likely))]
    return _in_two_versions(new, op, hinted) if hinted and is_open else new.schedule(op)


def _in_two_versions(new: Scheduler, op: Op, hinted: Sequence[Op]) -> Sequence[Value]:
    """One kernel for the values that indices are likely to have, and one for any others."""
    holds = boolean(True)
    for hint in hinted:
        holds &= new[hint.operands[0]].eq(hint.attrs["value"])

    def version(values: Sequence[Value]) -> Sequence[Value]:
        def build() -> Sequence[Value]:
            known = {value: new[value] for value in op.uses}
            known |= {hint.result: value for hint, value in zip(hinted, values, strict=True)}
            return Rewriter(values=known).clone(op)

        return new.again(build)

    return branch(
        holds,
        lambda: version([index(hint.attrs["value"]) for hint in hinted]),
        lambda: version([new[hint.operands[0]] for hint in hinted]),
    )


def _decide(function: Function, context: Context) -> Function:
    return Scheduler(context, expands=False).function(function)


def _expand(function: Function, context: Context) -> Function:
    return Scheduler(context, expands=True).function(function)


_KERNELS = ["buffer.map", "affine.reduce"]
_OPTIONS = {"grain": 1_000_000}

DECIDE = Phase(
    "schedule.decide",
    "Fill in each kernel's missing decisions from a cost model of the target.",
    _decide,
    after=["schedule.share"],
    looks_at=[*_KERNELS, "buffer.copy"],
    options=_OPTIONS,
)
EXPAND = Phase(
    "schedule.expand",
    "Emit each kernel as loops, by the pattern that its decisions name.",
    _expand,
    after=["schedule.decide"],
    before=["buffer.free"],
    removes=_KERNELS,
    options=_OPTIONS,
)
