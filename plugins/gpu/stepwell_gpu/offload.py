"""Move buffers and kernels to the device, as `Placement` says, and name each kernel's pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from stepwell import Context, Function, Op, Region, Replacement, Rewriter, Rule, Type, Value, active
from stepwell.builder import Yields
from stepwell.structure import aside, if_
from stepwell_affine.loops import reduce
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import for_each, is_buffer, map_
from stepwell_buffer.kernels import is_long
from stepwell_buffer.shaped import extents_of
from stepwell_gpu import axioms as gpu
from stepwell_gpu.axioms import GLOBAL, in_space
from stepwell_gpu.idioms import as_kernels
from stepwell_gpu.patterns import best_for
from stepwell_gpu.placement import NAMING, Placement, is_plain_alloc, roots
from stepwell_gpu.results import downloaded, element_from_device, in_one_point
from stepwell_gpu.rows import RowSharer
from stepwell_gpu.sinking import sink_reads
from stepwell_mem.axioms import HOST
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.rewrites.extremes import FloatBounder
from stepwell_schedule.rewrites.merge_kernels import KernelMerger
from stepwell_schedule.rewrites.swap_buffers import Swapper


def _view_beside_its_buffer(new: Rewriter, op: Op) -> Replacement:
    source, *layout = new.all(op.operands)
    return buffer.view(source, *layout, type=in_space(op.result.type, source.type.space))


def _copy_by_kernel(new: Rewriter, op: Op) -> Replacement:
    target, source = new.all(op.operands)
    for_each(extents_of(target), lambda *at: buffer.write.emit(target, source[at], *at))
    return ()


_VIEWS = Rule((buffer.view,), _view_beside_its_buffer)
_COPIES = Rule((buffer.copy,), _copy_by_kernel)


def _with_pattern(new: Rewriter, op: Op) -> Replacement:
    """The kernels inside it get one too, which keeps the CPU's decisions away from them."""
    rules = [_PATTERNS] if is_leaf(op) else [_PATTERNS, _REDUCTIONS]
    draft = new.nested(op, rules).draft(op)
    if "expansion" not in draft.attrs:
        draft.attrs = {"expansion": best_for(Kernel(draft)), "tentative": True}
    return active().place(draft)


def _without_lanes(new: Rewriter, op: Op) -> Replacement:
    return new.clone(op, expansion="reduce", lanes=1) if is_long(op) else None


_PATTERNS = Rule((map_,), _with_pattern)
_REDUCTIONS = Rule((reduce,), _without_lanes)


def _as_device_kernels(build: Callable[[], Yields]) -> Sequence[Value]:
    return Rewriter([_PATTERNS]).inline(aside(build))


class _Offloader(Rewriter):
    """Each old buffer stands for its version on the side where it lives."""

    def __init__(self, placement: Placement) -> None:
        super().__init__([_VIEWS])
        self.placement, self.top = placement, placement.function.body
        self.trips = {op.regions[0] for op in placement.opened if op.axiom is not if_}
        self.originals: dict[Value, Value] = {}
        """Where the host has its own version of a buffer that nothing writes."""

    def converted(self, values: Iterable[Value]) -> list[Type]:
        """The function's own parameters stay as its caller knows them."""
        moved = self.placement.lives_on_device
        return [in_space(v.type, GLOBAL) if v.op and moved(v) else v.type for v in values]

    def is_untouched(self, op: Op) -> bool:
        return op not in self.placement.opened and super().is_untouched(op)

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        if region in self.trips:
            gpu.in_order.emit()
        if region is not self.top:
            return super().inline(region, *args)
        for op in region.ops:
            active().location = op.location
            self._upload(() if op.axiom is buffer.dim else op.uses)
            self.visit(op)
        return [self._returned(*pair) for pair in enumerate(self.all(region.yields))]

    def _returned(self, number: int, value: Value) -> Value:
        if not is_buffer(value) or value.type.space == HOST:
            return value
        is_read = number in self.placement.function.attrs.get("read_results", ())
        return downloaded(value) if is_read else downloaded(value, result=True)

    def _upload(self, values: Iterable[Value]) -> None:
        """Arguments and constants cross once, just before the first op that uses them."""
        for old in filter(self.placement.lives_on_device, values):
            if (original := self[old]).type.space == HOST:
                if old in self.placement.written:
                    self.values[old] = gpu.buf_mirror(original, written=True)
                else:
                    self.values[old], self.originals[old] = gpu.buf_mirror(original), original

    def visit(self, op: Op) -> None:
        placement, active().location = self.placement, op.location
        if is_plain_alloc(op) and placement.lives_on_device(op.result):
            self.bind(op.results, self.clone(op, type=in_space(op.result.type, GLOBAL)))
        elif op in placement.on_device:
            self.bind(op.results, _as_device_kernels(lambda: self._kernels(op)))
        elif op.axiom is buffer.read and placement.lives_on_device(op.operands[0]):
            self.bind(op.results, [element_from_device(*self.all(op.operands))])
        elif op in placement.opened or op.axiom in NAMING or op.axiom is buffer.constant:
            super().visit(op)
        elif any(map(placement.lives_on_device, (*op.uses, *op.results))):
            self.bind(op.results, self._on_copies(op))
        else:
            super().visit(op)

    def _kernels(self, op: Op) -> Yields:
        new = self.nested(op, [_VIEWS, _COPIES])
        if op.axiom is buffer.copy:
            return _copy_by_kernel(new, op)
        if op.axiom is map_:
            return new.clone(op)
        draft = new.draft(op)
        build = as_kernels(draft, may_fail=True) if op in self.placement.kernels else None
        return build() if build else in_one_point(draft)

    def _on_copies(self, op: Op) -> Sequence[Value]:
        """Run an op on the host, between copies of the buffers that live on the device."""
        away = list(filter(self.placement.lives_on_device, roots(op.uses)))
        copies = {
            old: self.originals[old] if old in self.originals else downloaded(self[old])
            for old in away
        }
        new = self.nested(op)
        new.values |= copies

        def rebuild(name: Value) -> None:
            if made := name.made_by(buffer.view):
                rebuild(made.operands[0])
                new.values[name] = buffer.view(
                    new[made.operands[0]], *self.all(made.operands[1:]), **made.attrs
                )

        for name in filter(self.placement.lives_on_device, op.uses):
            rebuild(name)
        results, written = new.clone(op), self.placement.written_by(op)
        for old in filter(written.__contains__, away):
            gpu.buf_copy_to_device.emit(self[old], copies[old])
        return [
            gpu.buf_alloc_copy(result) if self.placement.lives_on_device(old) else result
            for old, result in zip(op.results, results, strict=True)
        ]


def _notes(placement: Placement) -> tuple[tuple[str, int, str], ...]:
    """For `explain`: the file, the line and the reason of all that stays on the host."""
    notes = (
        (*(op.location or ("", 0))[:2], placement.reason(op))
        for op in placement.on_host
        if op.axiom is not buffer.read
    )
    return tuple(dict.fromkeys(notes))


def run(function: Function, context: Context) -> Function:
    """A function that already uses the device is left as it was written."""
    values = [*function.body.params, *(v for op in function.body.walk() for v in op.results)]
    if gpu.launch in function.body.axioms or any(v.type.space != HOST for v in roots(values)):
        return function
    for rewriter in (FloatBounder(), Swapper(), KernelMerger(), RowSharer()):
        function = rewriter.apply(function)
    placement = Placement(sink_reads(function))
    return _Offloader(placement).function(placement.function, on_host=_notes(placement))
