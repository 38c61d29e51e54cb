"""The `transpose` pattern: square tiles for a kernel that reads along one axis and writes along
another, so that each cache line is used up before it is evicted."""

from __future__ import annotations

from stepwell_schedule import costs
from stepwell_schedule.expansion import Expansion, Site, fill_in
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests import decide_map, expand_map, match_map

_TILE = 32


def _crossing(kernel: Kernel) -> tuple[int, int] | None:
    """An axis that is dense in a read, and one that is dense in a write but not in that read."""
    dense = [
        (access, {n for n, axis in enumerate(kernel.axes) if kernel.stride(access, axis) == 1})
        for access in kernel.accesses
    ]
    written = {axis for access, axes in dense if access.writes for axis in axes}
    for access, axes in dense:
        for across in sorted(written - axes) if axes else ():
            if kernel.axes[across] in kernel.varies(*access.coordinates):
                return min(axes), across
    return None


def match(kernel: Kernel) -> str | None:
    if not kernel.is_leaf or kernel.long_reductions:
        return "it needs a leaf kernel with no long reduction"
    if _crossing(kernel) is None:
        return "its reads and writes are dense along the same axis"
    return match_map.match(kernel)


def suits(kernel: Kernel, site: Site) -> bool:
    sizes = [costs.guess(kernel.extents[kernel.axes[axis]]) for axis in _crossing(kernel) or ()]
    is_large = sizes[0] * sizes[1] * kernel.widest > site.target.l1_cache
    return not kernel.op.attrs and is_large and min(sizes) >= 2 * _TILE


def decide(kernel: Kernel, site: Site) -> None:
    crossing, axes = _crossing(kernel) or (), range(len(kernel.axes))
    order = (
        *(axis for axis in decide_map.natural_order(kernel) if axis not in crossing),
        *crossing,
    )
    fill_in(kernel.op, order=order, tiles=tuple(_TILE if a in crossing else 1 for a in axes))
    decide_map.decide(kernel, site)


TRANSPOSE = Expansion(
    "transpose", match, expand_map.emit, decide, suits, 5, expand_map.MAP.decisions
)
