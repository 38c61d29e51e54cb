"""for plane: for row: for column  =>  for band: for plane: for row in band: for column"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from stepwell import Value, inline
from stepwell_buffer.axioms import for_each, memory_of
from stepwell_schedule.costs import guess
from stepwell_schedule.expansion import Expansion, Site, fill_in
from stepwell_schedule.kernel import Kernel

_NARROWEST_BAND = 4  # below this, the rows around a band outweigh those in it


def _planes_read(kernel: Kernel) -> int:
    """The most planes of one buffer that a point reads."""
    planes = defaultdict[Value, set[Value]](set)
    for access in kernel.accesses:
        first = access.coordinates[:1]
        if not access.writes and kernel.varies(*first) == {kernel.axes[0]}:
            planes[memory_of(access.buffer)].update(first)
    return max(map(len, planes.values()), default=0)


def _rows_that_fit(kernel: Kernel, site: Site) -> int:
    """In half of the cache, for each plane that is read and the one that is written."""
    row_bytes = guess(kernel.op.operands[2]) * kernel.widest
    return site.target.l2_cache // 2 // (row_bytes * (_planes_read(kernel) + 1))


def match(kernel: Kernel) -> str | None:
    if len(kernel.axes) != 3 or not kernel.is_leaf or kernel.long_reductions:
        return "it needs a leaf kernel with three axes and no long reduction"
    if _planes_read(kernel) < 2:
        return "it reads no plane twice"
    band = kernel.op.attrs.get("band", 1)
    return None if type(band) is int and band > 0 else "`band` must be a positive integer"


def suits(kernel: Kernel, site: Site) -> bool:
    pays = _NARROWEST_BAND <= _rows_that_fit(kernel, site) < guess(kernel.op.operands[1])
    return pays or "band" in kernel.op.attrs


def decide(kernel: Kernel, site: Site) -> None:
    fill_in(kernel.op, band=max(_rows_that_fit(kernel, site), 1))


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    """A tiled kernel, whose lanes and threads the `map` pattern then decides."""
    op = kernel.op
    tiles = (None, op.attrs["band"], None)
    for_each(op.operands, partial(inline, op.regions[0]), expansion="map", tiles=tiles)
    return ()


STENCIL = Expansion("stencil", match, emit, decide, suits, priority=4, decisions=["band"])
