"""Find points of a kernel that depend on each other, which no order or thread may then run."""

from __future__ import annotations

from stepwell import Value
from stepwell_affine.ranges import at_most, form
from stepwell_buffer.axioms import read, write
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel


def broken_dependence(kernel: Kernel) -> str | None:
    """A dependence between two points that is plain to see. There may be others."""
    always = [Access.of(op) for op in kernel.ops if op.axiom in (read, write)]
    for written in (a for a in always if a.writes and kernel.is_outer(a.buffer)):
        for number, axis in enumerate(kernel.axes):
            is_repeated = axis not in kernel.varies(*written.coordinates)
            if is_repeated and not at_most(kernel.extents[axis], 1):
                return f"every point along axis {number} writes the same element"
        for other in always:
            if other.buffer is written.buffer and (gap := _distance(kernel, written, other)):
                verb = "writes" if other.writes else "reads"
                return f"each point {verb} the element that the point {gap} away writes"
    return None


def _distance(kernel: Kernel, written: Access, other: Access) -> list[int] | None:
    steps: dict[Value, int] = {}
    for ours, theirs in zip(written.coordinates, other.coordinates, strict=True):
        gap = (form(theirs) - form(ours)).constant
        moving = [atom for atom in form(ours).atoms if not kernel.is_outer(atom)]
        if gap == 0 and len(moving) != 1:
            continue
        if gap is None or len(moving) != 1 or moving[0] not in kernel.axes:
            return None
        slope = form(ours).split(moving[0])[0].constant
        if not slope or gap % slope or steps.setdefault(moving[0], gap // slope) != gap // slope:
            return None
    if not any(steps.values()) or any(at_most(kernel.extents[a], abs(n)) for a, n in steps.items()):
        return None
    return [steps.get(axis, 0) for axis in kernel.axes]
