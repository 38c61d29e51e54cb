"""The shape of a tile of accumulators, for a `map` whose rows read the same vectors."""

from __future__ import annotations

from stepwell import Op, Target, Value
from stepwell_affine.loops import reduce
from stepwell_schedule import costs
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.match_map import MOST_LANES

MOST_ROWS = 6  # each takes a general register for its address
_USUAL_ROWS = 4


def register_tile(
    kernel: Kernel, target: Target, row: Value, lane: Value | None, lanes: int, loop: Op | None
) -> tuple[int, int]:
    """Its rows and its lanes. `loop` carries the accumulators, unless it has been unrolled."""
    native, room = kernel.native_lanes(target), target.vector_registers * 3 // 4
    vectors, sums = -(-lanes // native), len(loop.results) if loop else 1
    height = costs.guess(kernel.extents[row])
    if vectors * _USUAL_ROWS >= target.vector_registers:
        lanes, vectors = lanes // 2, vectors // 2
    if any(kernel.half(a, each) is not None for a in kernel.accesses for each in kernel.extents):
        sums *= 2  # all the pairs are loaded before any is used
    if loop is None or loop.axiom is not reduce:
        return max(min(height, room // (vectors * sums), _USUAL_ROWS), 1), lanes
    width = 0 if lane is None else kernel.extents[lane].constant or 0
    whole = -(-width // native)
    if whole > vectors and whole % vectors and 2 * whole * sums <= room and width <= MOST_LANES:
        # A narrow tail would have too few accumulators to keep the multipliers busy.
        lanes, vectors = 1 << (width - 1).bit_length(), whole
    return tile_rows(height, room // (vectors * sums)), lanes


def tile_rows(height: int, fitting: int) -> int:
    """As many as fit, or a few less if the last tile then repeats fewer."""
    most = max(min(height, fitting, MOST_ROWS), 1)
    choices = range(most, min(most, _USUAL_ROWS) - 1, -1)
    return min(choices, key=lambda rows: -(-height // rows) * (rows + 1))
