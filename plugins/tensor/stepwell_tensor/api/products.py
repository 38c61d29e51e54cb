"""Contractions, and the ops that slide a window: convolution and pooling."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Sequence

from stepwell import Value, require
from stepwell_arith import axioms as arith
from stepwell_buffer.shaped import extents_of
from stepwell_tensor.api import reductions
from stepwell_tensor.api.arguments import listed, rank_of, same_extent
from stepwell_tensor.api.elementwise import common_extents, stretch
from stepwell_tensor.api.shapes import pad, sliding_windows

type Labels = Sequence[Hashable]
type PerAxis = int | Sequence[int]


def _contract(terms: Sequence[tuple[Value, Labels]], kept: Labels) -> Value:
    """Multiply tensors whose axes are labelled, and sum over the labels that are not kept."""
    extents: dict[Hashable, Value] = {}
    for x, labels in terms:
        require(len(labels) == rank_of(x), f"{x.type} needs one label for each axis")
        for label, extent in zip(labels, extents_of(x), strict=True):
            extents[label] = same_extent(extents.get(label, extent), extent)
    require(len(extents.keys() & kept) == len(kept), "an output label is unknown or repeated")
    summed = [label for label in extents if label not in kept]
    dims = [*kept, *summed]

    def index_map(labels: Labels) -> Callable[..., list[Value]]:
        return lambda *point: [point[dims.index(label)] for label in labels]

    result: Value = reductions.map_reduce(
        [extents[label] for label in kept],
        [extents[label] for label in summed],
        [(x, index_map(labels)) for x, labels in terms],
        [arith.constant(0, terms[0][0].type.element)],
        lambda total, *factors: reductions.add_term(total, functools.reduce(arith.mul, factors)),
        arith.add,
    )
    return result


def einsum(subscripts: str, *operands: Value) -> Value:
    """Einstein summation in its explicit form, such as "bik,bjk->bij", as one kernel."""
    found = re.fullmatch("([a-zA-Z,]*)->([a-zA-Z]*)", subscripts.replace(" ", ""))
    require(found, f"{subscripts!r} is not of the form 'ik,kj->ij'")
    assert found
    labels = found[1].split(",")
    require(len(labels) == len(operands), f"{subscripts!r} needs {len(labels)} operands")
    return _contract(list(zip(operands, labels, strict=True)), list(found[2]))


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`: the last two axes are matrices, or the only one a vector, and the rest broadcast."""
    require(rank_of(a) and rank_of(b), "matmul needs tensors with at least one axis")
    batch = common_extents(extents_of(a)[:-2], extents_of(b)[:-2])
    rows, columns = ["i"][: rank_of(a) - 1], ["j"][: rank_of(b) - 1]
    leading = range(len(batch))
    terms = [
        (stretch(x, [*batch, *extents_of(x)[-2:]]), [*leading, *own])
        for x, own in ((a, [*rows, "k"]), (b, ["k", *columns]))
    ]
    return _contract(terms, [*leading, *rows, *columns])


def dot(a: Value, b: Value) -> Value:
    """Sum over the last axis of a and the last but one of b, or its only one."""
    if not (rank_of(a) and rank_of(b)):
        return a * b
    ours = [("a", axis) for axis in range(rank_of(a) - 1)]
    theirs = [("b", axis) for axis in range(rank_of(b) - 1)]
    return _contract([(a, [*ours, "k"]), (b, [*theirs[:-1], "k", *theirs[-1:]])], ours + theirs)


def conv(
    x: Value, filters: Value, strides: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
) -> Value:
    """A network's convolution, which does not flip the filters, over any number of axes.

    x is (batch, channels, *space), the filters are (outputs, channels, *window), and the result is
    (batch, outputs, *positions). `padding` adds zeros on both sides.
    """
    require(rank_of(x) == rank_of(filters) > 2, "it needs two tensors of one rank, at least 3")
    window = extents_of(filters)[2:]
    widths = [(n, n) for n in (0, 0, *listed(padding, len(window)))]
    patches = sliding_windows(pad(x, widths) if padding else x, window, strides, dilation)
    space, taps = ([(name, axis) for axis in range(len(window))] for name in ("space", "tap"))
    terms = [(patches, ["n", "c", *space, *taps]), (filters, ["o", "c", *taps])]
    return _contract(terms, ["n", "o", *space])


def _pool(
    reduce: Callable[..., Value], x: Value, window: Sequence[int], strides: PerAxis | None
) -> Value:
    sizes = listed(window)
    patches = sliding_windows(x, sizes, sizes if strides is None else strides)
    return reduce(patches, range(-len(sizes), 0))


def max_pool(x: Value, window: Sequence[int], strides: PerAxis | None = None) -> Value:
    """The maximum of each window over the last axes. By default the windows lie side by side."""
    return _pool(reductions.max, x, window, strides)


def mean_pool(x: Value, window: Sequence[int], strides: PerAxis | None = None) -> Value:
    """`max_pool` with the mean."""
    return _pool(reductions.mean, x, window, strides)
