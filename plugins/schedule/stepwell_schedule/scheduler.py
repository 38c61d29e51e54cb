"""The phases `schedule.decide` and `schedule.expand`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stepwell import Context, Function, Op, Phase, Replacement, Rewriter, Value, active, rule
from stepwell.builder import Yields
from stepwell.structure import CARRIES, aside, boolean, branch
from stepwell_affine.axioms import index, likely
from stepwell_affine.loops import parallel, reduce
from stepwell_affine.ranges import less
from stepwell_buffer.axioms import copy, map_
from stepwell_buffer.kernels import is_long
from stepwell_schedule import costs
from stepwell_schedule.expansion import Site, fill_in
from stepwell_schedule.kernel import Kernel, is_cold, is_leaf
from stepwell_schedule.layout import MEMORY_OPS, apply_layouts
from stepwell_schedule.nests.narrow_sums import narrowed
from stepwell_schedule.nests.peel import by_height, peeled
from stepwell_schedule.nests.reshape import collapsed, unrolled
from stepwell_schedule.patterns import Patterns
from stepwell_schedule.rewrites.share_loops import share_named_loops

_RELUCTANCE = 4
_ALIKE = 8  # times the work
_MOST_PEELS = 4  # of borders that have borders, as when many arrays are joined


class Scheduler(Rewriter):
    """Rebuilds each kernel with all its decisions, and with `expands`, then emits it."""

    def __init__(self, context: Context, function: Function, expands: bool) -> None:
        super().__init__([*context.rules, schedule_copy, schedule_kernel])
        self.context, self.expands = context, expands
        self.is_distinct = bool(function.attrs.get("distinct"))
        self.patterns = Patterns(context)
        self.is_nested = self.is_in_leaf = self.is_in_loop = self.is_cold = False
        self.peels, self.grain = 0, max(context.options["grain"], 1)

    @contextmanager
    def where(self, **state: int) -> Iterator[None]:
        outer = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(outer)

    def visit(self, op: Op) -> None:
        if op.axiom in CARRIES or op.axiom is parallel:
            is_nested = self.is_nested or op.axiom is parallel
            is_mixed = not is_nested and self._keeps_data_on_one_core(op)
            grain = self.grain * (_RELUCTANCE if is_mixed else 1)
            with self.where(is_in_loop=True, is_nested=is_nested, grain=grain):
                super().visit(op)
        elif is_cold(op):
            with self.where(is_cold=True):
                super().visit(op)
        else:
            super().visit(op)

    def _keeps_data_on_one_core(self, loop: Op) -> bool:
        """Whether a sizeable kernel in it has one thread, at least on some trips. Moving the data
        to other cores for the next kernel, and back, can cost more than they save."""
        works = [costs.work(Kernel(op)) for op in loop.regions[0].ops if op.axiom in (map_, reduce)]
        sizeable = [work for work in works if not less(work, self.grain // _RELUCTANCE)]
        changing = [work for work in sizeable if any(atom.op is loop for atom in work.atoms)]
        guesses = sorted(costs.typical(work) for work in sizeable if work.constant is None)
        # Of two that run-time extents size alike, one may have threads and the other none.
        if len(changing) > 1 or (len(guesses) > 1 and guesses[-1] <= _ALIKE * guesses[-2]):
            return True
        return any(0 < (w.constant or 0) < 2 * self.grain for w in sizeable)

    def site(self) -> Site:
        return Site(
            self.context.target,
            self.grain,
            self.is_nested,
            is_in_loop=self.is_in_loop,
            is_distinct=self.is_distinct,
        )

    def schedule(self, op: Op) -> Sequence[Value]:
        with self.where(expands=False, is_nested=True, is_in_leaf=is_leaf(op)):
            kernel = Kernel(self.draft(op))
        site = self.site()
        if self.is_cold and op.axiom is map_ and not op.decisions:  # plain loops compile soonest
            fill_in(kernel.op, expansion="map", vector=None, threads=())
        elif not op.decisions and (simpler := collapsed(kernel, kernel.op)) is not kernel.op:
            return self.again(lambda: active().place(simpler))
        elif not op.decisions and (versions := by_height(kernel)):
            return self.again(versions)
        elif not op.decisions and self.peels < _MOST_PEELS and (in_parts := peeled(kernel, site)):
            with self.where(peels=self.peels + 1):
                return self.again(in_parts)
        pattern = self.patterns.choose(kernel, site)
        fill_in(kernel.op, expansion=pattern.name)
        pattern.decide(kernel, site)
        if not self.expands:
            return active().place(kernel.op)
        is_outer = op.axiom is map_ and not kernel.is_leaf
        with self.where(is_nested=self.is_nested or is_outer):
            return self.again(lambda: pattern.emit(kernel, site))

    def again(self, build: Callable[[], Yields]) -> Sequence[Value]:
        """Build, and schedule whatever kernels that made."""
        region = aside(build)
        reuses, self.reuses = self.reuses, True  # these ops are new, so each is met once
        results = self.inline(region)
        self.reuses = reuses
        return results


@rule(copy)
def schedule_copy(new: Scheduler, op: Op) -> Replacement:
    return new.schedule(op)


@rule(map_, reduce)
def schedule_kernel(new: Scheduler, op: Op) -> Replacement:
    is_open = not op.decisions
    if (
        op.axiom is reduce
        and is_open
        and not is_long(op)
        and (flat := unrolled(new, op)) is not None
    ):
        return flat
    if op.axiom is reduce and is_open and (narrow := narrowed(new, op)):
        return new.again(narrow)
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
            inner = new.nested(op)
            inner.bind([hint.result for hint in hinted], values)
            return inner.clone(op)

        return new.again(build)

    return branch(
        holds,
        lambda: version([index(hint.attrs["value"]) for hint in hinted]),
        lambda: version([new[hint.operands[0]] for hint in hinted]),
    )


def _decide(function: Function, context: Context) -> Function:
    return Scheduler(context, function, expands=False).function(share_named_loops(function))


def _expand(function: Function, context: Context) -> Function:
    function = apply_layouts(share_named_loops(function), context)
    return Scheduler(context, function, expands=True).function(function)


_KERNELS = [map_.name, reduce.name, copy.name]
_OPTIONS = {"grain": 1_000_000}

DECIDE = Phase(
    "schedule.decide",
    "Fill in each kernel's missing decisions from a cost model of the target.",
    _decide,
    after=["schedule.share"],
    looks_at=_KERNELS,
    options=_OPTIONS,
)
EXPAND = Phase(
    "schedule.expand",
    "Emit each kernel as loops, by the pattern that its decisions name.",
    _expand,
    after=["schedule.decide"],
    before=["buffer.free"],
    removes=_KERNELS,
    looks_at=[axiom.name for axiom in MEMORY_OPS],
    options=_OPTIONS,
)
