"""Rewrite a function, but leave some ops as they are, with all that they hold."""

from collections.abc import Iterator

from stepwell import Op, Region, Rewriter, active
from stepwell.structure import is_control
from stepwell_affine.loops import parallel
from stepwell_buffer.axioms import map_


def regions_outside_kernels(region: Region) -> Iterator[Region]:
    """This one, and those that only branches and loops separate from it."""
    yield region
    for inner in (inner for op in region.ops if is_control(op) for inner in op.regions):
        yield from regions_outside_kernels(inner)


class SparingRewriter(Rewriter):
    def spares(self, op: Op) -> bool:
        """By default a kernel that is unrolled by hand, which a new branch in it would forbid."""
        once = (1,) * len(op.operands)
        return op.axiom is map_ and op.attrs.get("unroll", once) != once

    def visit(self, op: Op) -> None:
        if op.regions and self.spares(op):
            active().location = op.location
            self.bind(op.results, self.nested(op).clone(op))
        else:
            super().visit(op)


class OutsideKernels(SparingRewriter):
    """For rules that give an ordered loop lanes, which in a kernel the points have."""

    def spares(self, op: Op) -> bool:
        return not (is_control(op) or op.axiom is parallel)


class OutsideTasks(SparingRewriter):
    """For rules that need all of a buffer, of which another task or point might own a part."""

    def spares(self, op: Op) -> bool:
        return not is_control(op)
