"""The `copy` pattern, for `buffer.copy`: those that users write, and those that a write needs."""

from collections.abc import Sequence

from stepwell import Value
from stepwell_buffer.axioms import copy, for_each, write
from stepwell_buffer.shaped import extents_of
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    target, source = kernel.op.operands
    for_each(extents_of(target), lambda *at: write.emit(target, source[at], *at))
    return ()


COPY = Expansion("copy", lambda kernel: None, emit, implements=[copy.name])
