"""Kernels that fill a window of a buffer, and the frame that lies around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from stepwell import Effect, Op, Value
from stepwell_affine.algebra import choose, maximum, minimum
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import alloc, dim, for_each, map_
from stepwell_schedule.kernel import Kernel


def window_of(op: Op) -> tuple[Value, list[int]] | None:
    """The buffer and the corner, if a kernel writes one element at each point, a fixed way off."""
    if op.axiom is not map_ or op.attrs or op.effects & Effect.FAIL:
        return None
    kernel = Kernel(op)
    writes = [access for access in kernel.accesses if access.writes]
    if not (kernel.is_leaf and len(writes) == 1 and kernel.writes_last):
        return None
    if (last := writes[0]).op not in kernel.ops or len(last.coordinates) != len(kernel.axes):
        return None
    corner = [
        (form(at) - form(x)).constant for at, x in zip(last.coordinates, kernel.axes, strict=True)
    ]
    return None if None in corner else (last.buffer, corner)  # type: ignore[return-value]


def is_extent(buffer: Value, axis: int, extent: Value) -> bool:
    if (known := buffer.type.shape[axis]) is not None:
        return bool(extent.constant == known)
    if made := buffer.made_by(alloc):
        return made.operands[axis] is extent
    asked = extent.made_by(dim)
    return asked is not None and (asked.operands[0], asked.attrs["axis"]) == (buffer, axis)


def covers(kernel: Op, buffer: Value) -> bool:
    """Whether its extents are the buffer's."""
    is_alike = len(kernel.operands) == len(buffer.type.shape)
    return is_alike and all(is_extent(buffer, *pair) for pair in enumerate(kernel.operands))


def over_frame(
    shape: Sequence[Value],
    corner: Sequence[int],
    window: Sequence[Value],
    body: Callable[[Sequence[Value]], object],
) -> None:
    """One kernel for each axis, over what lies before and after the window along it.

    A window may be too large, since a check may yet stop the kernel that would fill it.
    """
    sides = zip(shape, corner, window, strict=True)
    sizes = [maximum(minimum(size, extent - start), 0) for extent, start, size in sides]

    def point(axis: int, *at: Value) -> None:
        inside = [i + start for i, start in zip(at[:axis], corner, strict=False)]
        beside = choose(at[axis] < corner[axis], at[axis], at[axis] + sizes[axis])
        body([*inside, beside, *at[axis + 1 :]])

    for axis, size in enumerate(sizes):
        for_each([*sizes[:axis], shape[axis] - size, *shape[axis + 1 :]], partial(point, axis))
