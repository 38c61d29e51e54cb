"""Find the reads that gain by a prefetch.

A core's own prefetcher keeps up with a loop that does little or has several streams, and there a
hint costs a tenth. It falls behind on one stream that is read between computations.
"""

from __future__ import annotations

import math

from stepwell_arith.types import size_of
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel

AHEAD = 4096  # bytes
_LARGE = 8 << 20
_LIGHTEST = 5  # instructions
_LONGEST_STEP = 1024  # bytes, of a reduction down columns


def _is_large(kernel: Kernel, access: Access) -> bool:
    """Of those with a run-time extent, the ones with the most axes are taken to be."""
    shape = access.buffer.type.shape
    if None in shape:
        return all(len(shape) >= len(other.buffer.type.shape) for other in kernel.accesses)
    return math.prod(costs.sizes(access.buffer)) * size_of(access.buffer.type.element) >= _LARGE


def _arithmetic(kernel: Kernel) -> float:
    (region, *_) = kernel.op.regions
    steps = [
        op for outer in region.ops for op in (outer.regions[0].ops if outer.regions else [outer])
    ]
    return costs.weight([op for op in steps if not op.effects])


def is_lone_stream(kernel: Kernel, access: Access) -> bool:
    """Whether it goes forward through a large buffer, and no other read does."""
    if not _is_large(kernel, access) or _arithmetic(kernel) < _LIGHTEST:
        return False
    places = {
        (a.buffer, kernel.address(a))
        for a in kernel.accesses
        if not a.writes and _is_large(kernel, a)
    }
    steps = [kernel.stride(access, loop) for loop in kernel.extents if loop not in kernel.axes]
    longest = _LONGEST_STEP // size_of(access.buffer.type.element)
    return len(places) == 1 and all(step is not None and 0 <= step <= longest for step in steps)
