"""Run a loop in whole vectors, and deal with the points that are left over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import Op, Value
from stepwell.structure import branch
from stepwell_affine.algebra import choose, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import at_most
from stepwell_buffer.axioms import write
from stepwell_schedule import costs
from stepwell_schedule.expansion import Site
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.widening import Lanes, Widener

type Carried = Sequence[Value]
type Step = Callable[[Carried], Carried]

_LIGHTEST_WITHOUT_TAIL = 20
_HEAVIEST_OVERLAPPED = 64


class Span(NamedTuple):
    """Part of a loop, counted in whole vectors or whole unrolled groups."""

    start: Value
    stop: Value
    has_tail: Value | None = None


class Strips(Widener, ABC):
    def __init__(self, kernel: Kernel, site: Site) -> None:
        super().__init__(kernel)
        self.is_repeated = site.is_nested or site.is_in_loop
        self.can_mask = kernel.narrowest >= site.target.narrowest_masked_access
        self.has_slow_masks = site.target.narrowest_masked_access > 1
        self.native = kernel.native_lanes(site.target)
        self.may_repeat = kernel.may_repeat(site.is_distinct)

    @abstractmethod
    def run(self, ops: Sequence[Op]) -> None:
        """Emit those of the ops whose results are not yet known."""

    def in_lanes(
        self, axis: Value, width: int, step: Step, span: Span | None, is_innermost: bool
    ) -> None:
        """Emit the loop over one of the kernel's axes."""
        if self._needs_no_tail(axis, width):
            branch(
                self.kernel.extents[axis] >= width,
                lambda: self._in_two_runs(axis, width, step, span),
                lambda: self._in_a_short_loop(axis, width, step),
            )
        elif is_innermost and span is None and self._may_overlap(axis):
            self._with_overlap(axis, width, step)
        else:
            self.strip(axis, width, self.kernel.extents[axis], step, (), span)

    def _needs_no_tail(self, axis: Value, width: int) -> bool:
        """Whether the last vector can end with the axis and repeat some points, which spares
        compiling a second copy of a large body."""
        extent = self.kernel.extents[axis]
        has_tail = (extent % width).constant != 0 and not at_most(extent, width)
        return has_tail and self.may_repeat and self._is_heavy(axis)

    def _is_heavy(self, axis: Value) -> bool:
        """Whether it is a long run of plain ops on consecutive elements."""
        kernel = self.kernel
        strides = {kernel.stride(access, axis) for access in kernel.accesses}
        is_plain = strides <= {0, 1} and not any(op.regions for op in kernel.ops)
        return is_plain and costs.weight(kernel.ops) >= _LIGHTEST_WITHOUT_TAIL

    def _in_two_runs(self, axis: Value, width: int, step: Step, span: Span | None) -> None:
        """The whole vectors, then the last. Within each run, addresses move by constant steps."""
        extent = self.kernel.extents[axis]
        start, stop, is_last = span or Span(index(0), extent // width)

        def run(first: Value) -> None:
            with self.inside({axis: [first]}, Lanes(axis, width)):
                step(())

        def one(number: Value) -> None:
            is_tail = number > 0
            first = choose(is_tail, extent - width, start * width)
            for_range(first, choose(is_tail, extent, stop * width), run, step=width)

        has_tail = extent % width > 0
        for_range(0, choose(has_tail if is_last is None else has_tail & is_last, 2, 1), one)

    def _in_a_short_loop(self, axis: Value, width: int, step: Step) -> None:
        """Over an extent that turns out to be less than the width."""
        extent, width = self.kernel.extents[axis], min(width, self.native)
        count = width if self.can_mask else 1
        if self.has_slow_masks and costs.weight(self.kernel.ops) < _LIGHTEST_WITHOUT_TAIL:
            width, count = 2, 1  # a few light points take less time than one masked store

        def run(first: Value) -> None:
            real = minimum(extent - first, count)
            with self.inside({axis: [first]}, Lanes(axis, width, real)):
                step(())

        for_range(0, extent, run, step=count)

    def _may_overlap(self, axis: Value) -> bool:
        """Whether a row gains by a last vector that ends with it, and whose writes can wait."""
        kernel, extent = self.kernel, self.kernel.extents[axis]
        if kernel.may_fail or not kernel.writes_last or any(op.regions for op in kernel.ops):
            return False
        if any(kernel.slope(kernel.address(access), axis) is None for access in kernel.accesses):
            return False
        if extent.constant is not None:
            return bool(extent.constant > self.native and extent.constant % self.native)
        weight = costs.weight(kernel.ops)  # it takes a third copy of the body
        if self.has_slow_masks and len(kernel.axes) > 1 and weight < _LIGHTEST_WITHOUT_TAIL:
            return True
        is_light = weight <= _HEAVIEST_OVERLAPPED
        is_in_place = not kernel.read.isdisjoint(kernel.written)
        return self.is_repeated and (not self.can_mask or (is_light and is_in_place))

    def _with_overlap(self, axis: Value, width: int, step: Step) -> None:
        """The last vector is computed first and written last, so its repeats change nothing.

        A masked store would hold up the loads of the next row, which it seems to touch.
        """
        extent, ops = self.kernel.extents[axis], self.kernel.ops
        last = width
        if (count := extent.constant) is not None:
            width = min(width, 1 << count.bit_length() - 1)
            last = min(max(1 << (count % width - 1).bit_length(), self.native), width)

        def whole(number: Value) -> None:
            with self.inside({axis: [number * width]}, Lanes(axis, width, alignment=width)):
                self.run(ops)

        def overlapped() -> None:
            with self.inside({axis: [extent - last]}, Lanes(axis, last)):
                self.run([op for op in ops if op.axiom is not write])
                held = self.values
            for_range(0, (extent - 1) // width, whole)
            with self.inside(held, Lanes(axis, last)):
                self.run(ops)

        branch(extent >= width, overlapped, lambda: self._in_a_short_loop(axis, width, step))

    def strip(
        self,
        axis: Value,
        width: int,
        extent: Value,
        step: Step,
        carried: Carried,
        span: Span | None = None,
        repeat: Callable[..., Carried] = for_range,
        goes_on: Callable[[Carried], Value] | None = None,
    ) -> Carried:
        """Run a loop in whole vectors, then its tail in one that is partly masked."""

        def run(first: Value, values: Carried, lanes: Lanes) -> Carried:
            with self.inside({axis: [first]}, lanes):
                return step(values)

        def narrowly(first: Value) -> Carried:
            return run(first, (), Lanes(axis, self.native, minimum(extent - first, self.native)))

        def tail() -> Carried:
            if rest.constant is not None and not carried:
                fewer = min(max(1 << (rest.constant - 1).bit_length(), self.native), width)
                real = None if fewer == rest.constant else rest
                return run(extent - rest, (), whole._replace(width=fewer, real=real))
            if self.can_mask and width > self.native and not carried and self._is_heavy(axis):
                return for_range(extent - rest, extent, narrowly, step=self.native)
            if self.can_mask or rest.constant is not None:
                return run(extent - rest, carried, whole._replace(real=rest))
            single = whole._replace(real=index(1))
            return for_range(extent - rest, extent, lambda i, *v: run(i, v, single), carried)

        whole = Lanes(axis, width, alignment=width)
        start, stop, has_tail = span or Span(index(0), extent // width)
        carried = repeat(start, stop, lambda i, *v: run(i * width, v, whole), carried)
        rest = extent % width
        has_tail = goes_on(carried) if goes_on else has_tail
        return branch(
            rest > 0 if has_tail is None else has_tail & (rest > 0), tail, lambda: carried
        )
