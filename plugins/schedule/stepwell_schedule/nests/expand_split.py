"""The `split` pattern: cut a reduction's first loop into chunks, and merge their results.

It gives threads to a reduction that has few results, and has one that runs down columns sweep
memory row by row. The chunks depend on the extents alone, so the threads never change the result.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Value
from stepwell.structure import branch
from stepwell_affine.algebra import ceildiv, maximum, minimum, product
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range, reduce_over
from stepwell_affine.ranges import at_most
from stepwell_buffer.axioms import allocate, for_each
from stepwell_schedule import costs
from stepwell_schedule.accesses import Access, accesses_in
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.early_exit import hit_test
from stepwell_schedule.nests.reduction import Separated, why_not_separable

_LEAST_CHUNK = 4096  # elements
_LEAST_ROWS = 32
_MOST_CHUNKS = 128
_MOST_CHUNKS_OF_COLUMNS = 32
_WHOLE_VECTORS = 64
_FEW_RESULTS = 16
_ROWS_AT_ONCE = 8  # as many streams as a prefetcher follows with ease
_ELEMENTS_AT_ONCE = 2048
_CACHES_FOR_A_SEARCH = 8


def _is_dense(kernel: Kernel, access: Access, axis: Value) -> bool:
    return kernel.stride(access, axis) == 1 or kernel.half(access, axis) is not None


def _runs_down_columns(kernel: Kernel, parts: Separated) -> bool:
    return any(
        kernel.stride(access, parts.loops[-1]) not in (-1, 0, 1)
        and any(_is_dense(kernel, access, axis) for axis in kernel.axes)
        for access in accesses_in([parts.op])
    )


def suits(kernel: Kernel, site: Site) -> bool:
    parts = Separated(kernel)
    steps = product(parts.extents)
    if site.is_nested or at_most(
        steps * product(kernel.op.operands[: len(kernel.axes)]), 2 * _LEAST_CHUNK
    ):
        return False
    if _runs_down_columns(kernel, parts):
        is_cached = at_most(
            steps * costs.points(kernel), _CACHES_FOR_A_SEARCH * site.target.l2_cache
        )
        if is_cached and hit_test(parts.op):  # a strip of columns ends once each has a hit
            return False
        return not at_most(parts.extents[0], 2 * _LEAST_ROWS)
    return costs.points(kernel) <= _FEW_RESULTS and not at_most(steps, 2 * _LEAST_CHUNK)


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    parts = Separated(kernel)
    if not (site.is_in_loop and kernel.op is parts.op and product(parts.extents).constant is None):
        return _in_chunks(kernel, parts)
    # A loop may run many short ones, as over the rows of a sparse matrix.
    return branch(
        index(product(parts.extents)) <= _LEAST_CHUNK,
        lambda: parts.part((), index(0), parts.extents[0], expansion="reduce"),
        lambda: _in_chunks(kernel, parts),
    )


def _in_chunks(kernel: Kernel, parts: Separated) -> Sequence[Value]:
    grid, length = [kernel.extents[axis] for axis in kernel.axes], parts.extents[0]
    row = maximum(product([*grid, *parts.extents[1:]]), 1)
    by_rows = _runs_down_columns(kernel, parts)
    most = _MOST_CHUNKS_OF_COLUMNS if by_rows else _MOST_CHUNKS
    size = maximum(ceildiv(length, most), ceildiv(_LEAST_CHUNK, row))
    if by_rows:
        size = maximum(size, 2 * _LEAST_ROWS)
    elif len(parts.loops) == 1:
        size = ceildiv(size, _WHOLE_VECTORS) * _WHOLE_VECTORS
    chunks = minimum(ceildiv(length, size), most)
    room = most if chunks.constant is None and not grid else chunks  # a constant fits the stack
    partials = [allocate(result.type, [room, *grid]) for result in parts.op.results]

    def put(chunk: Value, point: Sequence[Value], values: Sequence[Value]) -> None:
        for partial, value in zip(partials, values, strict=True):
            partial[chunk, *point] = value

    def get(chunk: Value, point: Sequence[Value]) -> list[Value]:
        return [partial[chunk, *point] for partial in partials]

    def reduce_chunk(chunk: Value) -> None:
        def add_rows(start: Value, count: Value) -> None:
            def add(*point: Value) -> None:
                put(chunk, point, parts.merge(*get(chunk, point), *parts.part(point, start, count)))

            for_each(grid, add)

        first = chunk * size
        steps = minimum(size, length - first)
        if not by_rows:
            for_each(grid, lambda *at: put(chunk, at, parts.part(at, first, steps)))
            return
        rows = max(_ELEMENTS_AT_ONCE // costs.guess(row), _ROWS_AT_ONCE)
        for_each(grid, lambda *point: put(chunk, point, parts.initial))
        for_range(0, steps, lambda at: add_rows(first + at, minimum(rows, steps - at)), step=rows)

    def total(point: Sequence[Value]) -> Sequence[Value]:
        def step(chunk: Value, *so_far: Value) -> Sequence[Value]:
            return parts.merge(*so_far, *get(chunk, point))

        settled = {} if grid else {"expansion": "reduce"}
        return reduce_over([chunks], parts.initial, step, parts.merge, **settled)

    for_each([index(chunks)], reduce_chunk)
    if kernel.op is parts.op:
        return total(())
    for_each(grid, lambda *point: parts.finish(point, total(point)), expansion="map")
    return ()


SPLIT = Expansion(
    "split",
    why_not_separable,
    emit,
    suits=suits,
    priority=10,
    implements=["buffer.map", "affine.reduce"],
)
