"""Einstein sums: diagonals and broadcasts are views, and the rest is contracted in pairs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_affine.ranges import form
from stepwell_numpy import memory, ufuncs
from stepwell_numpy.creation import asarray
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.operands import as_array, axis_of, common_extents, require_equal, stretched
from stepwell_numpy.products import Labels, contract
from stepwell_numpy.scalars import as_scalar
from stepwell_numpy.shapes import moveaxis, permuted, relabelled
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, is_constant

type Term = tuple[Array, Labels]


def _labels(text: str, rank: int) -> list[Hashable]:
    """Letters, and for the axes under an ellipsis their negative places in it."""
    before, _, after = text.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _parsed(subscripts: str, arrays: Sequence[Array]) -> tuple[list[Term], Labels, Labels]:
    """The terms, the labels of the result, and those that are summed over."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    terms: list[Term] = [(a, _labels(text, a.ndim)) for a, text in zip(arrays, texts, strict=True)]
    unnamed = sorted({x for _, labels in terms for x in labels if isinstance(x, int)})
    letters = sorted(filter(str.isalpha, set(inputs)))
    if not arrow:
        output = "..." + "".join(x for x in letters if inputs.count(x) == 1)
    result = _labels(output, len(output.replace(".", "")) + len(unnamed) * ("..." in output))
    every: list[Hashable] = [*unnamed, *letters]
    return terms, result, [x for x in every if x not in result]


def _contracted_to_two(
    terms: list[Term], result: Labels, extents: Mapping[Hashable, Value]
) -> list[Term]:
    """Each step takes the pair with the least work, and among those the smallest result."""

    def size(labels: Labels) -> int:
        return math.prod(memory.size_hint(form(extents[label])) for label in labels)

    def plan(pair: tuple[int, int]) -> tuple[int, int, Labels, list[Term]]:
        rest = [term for at, term in enumerate(terms) if at not in pair]
        needed = {*result, *(label for _, labels in rest for label in labels)}
        involved = list(dict.fromkeys(label for at in pair for label in terms[at][1]))
        kept = [label for label in involved if label in needed]
        return size(involved), size(kept), kept, rest

    while len(terms) > 2:
        pair = min(itertools.combinations(range(len(terms)), 2), key=lambda two: plan(two)[:2])
        *_, kept, rest = plan(pair)
        terms = [(as_array(contract([terms[at] for at in pair], kept, "einsum")), kept), *rest]
    return terms


def _sum_of_products(terms: Sequence[Term], result: Labels, summed: Labels) -> Any:
    """Extents of 1 broadcast, and the axes of the result lie as they do in the terms."""
    every = [*result, *summed]
    spread = [relabelled(array, labels, every) for array, labels in terms]
    common = common_extents([array.extents for array in spread])
    spread = [stretched(array, common) for array in spread]
    stored = [every[axis] for axis in memory.memory_order(spread) if axis < len(result)]
    plain: list[Term] = [
        (permuted(array, [every.index(label) for label in own]), own)
        for array, own in zip(spread, (list(dict.fromkeys(x)) for _, x in terms), strict=True)
    ]
    last = _contracted_to_two(plain, result, dict(zip(every, common, strict=True)))
    found = contract(last, stored, "einsum")
    return relabelled(found, stored, result) if result else found


def _sample(array: Array, keeps_axes: bool) -> Any:
    """A small array on which NumPy takes the same path. Optimizing drops axes of extent 1."""
    shape = [2 if keeps_axes and extent.constant != 1 else 1 for extent in array.extents]
    return np.ones(shape, array.dtype)


@implements(np.einsum)
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if not isinstance(subscripts, str):
        refuse("np.einsum with lists of labels is not supported", "give the subscripts as a string")
    arrays = [as_array(operand) for operand in operands]
    options = {} if dtype is None else {"dtype": memory.dtype_from(dtype), "casting": casting}
    optimizes = is_constant(optimize) and bool(optimize)
    samples = [_sample(array, optimizes) for array in arrays]
    sample = attempt(np.einsum, subscripts, *samples, optimize=optimizes, **options)
    wanted = sample.dtype
    if casting != "safe" and dtype is None:
        refuse("np.einsum takes `casting` only with `dtype`")
    terms, result, summed = _parsed(subscripts, arrays)
    if len(terms) == 1 and not summed:
        view = relabelled(*terms[0], result)
        found = view if result else as_scalar(view)
    else:
        current().guesses_orders |= optimizes and len(result) > 1  # it hangs on NumPy's path
        found = _sum_of_products([(asarray(a, wanted), x) for a, x in terms], result, summed)
    if out is None:  # with `optimize`, NumPy may give a 0-d array instead of a scalar
        return as_array(found) if isinstance(sample, np.ndarray) else found
    if not isinstance(out, Array) or out.dtype != wanted or dtype is not None or optimizes:
        refuse("np.einsum takes `out` only as an array of the result's dtype", "assign the result")
    ensure(out.ndim == len(result), ValueError, "`out` has the wrong number of dimensions")
    return ufuncs.copy_into(out, found)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = as_array(x1), as_array(x2)
    ensure(a.ndim > 0 and b.ndim > 0, ValueError, "vecdot: an operand has no dimensions")
    a, b = (moveaxis(x, axis_of(axis, x.ndim), -1) for x in (a, b))
    require_equal(a.extents[-1], b.extents[-1], "vecdot: the vectors differ in length")
    a = ufuncs.conjugated(a)
    terms: list[Term] = [(x, range(-x.ndim, 0)) for x in (a, b)]
    return _sum_of_products(terms, range(-max(a.ndim, b.ndim), -1), [-1])
