"""Facts about the inside of a kernel, which hold for tensors and buffers alike."""

import math

from stepwell import Op, Value
from stepwell.structure import CARRIES
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import reduce_extents
from stepwell_buffer.liveness import carried

LONGEST_SHORT_REDUCTION = 16


def is_long(reduction: Op) -> bool:
    """A short reduction is unrolled, and then counts as element-wise work."""
    trips = [extent.constant for extent in reduce_extents(reduction)]
    return None in trips or math.prod(trips) > LONGEST_SHORT_REDUCTION


def dependences(kernel: Op) -> dict[Value, frozenset[Value]]:
    """For each value inside an op: the coordinates of the loops that it varies with."""
    found: dict[Value, frozenset[Value]] = {}

    def visit(op: Op) -> None:
        outer = frozenset().union(*[found[value] for value in op.uses if value in found])
        for region in op.regions:
            indices = [param for param in region.params if param.type is INDEX]
            found.update(dict.fromkeys(region.params, outer.union(indices)))
            passed_on = carried(op, region.params) if op.axiom in CARRIES else ()
            coordinates = [param for param in indices if param not in passed_on]
            found.update({param: frozenset([param]) for param in coordinates})
            for inner in region.ops:
                visit(inner)
        if op is not kernel:
            found.update(dict.fromkeys(op.results, outer))

    visit(kernel)
    return found
