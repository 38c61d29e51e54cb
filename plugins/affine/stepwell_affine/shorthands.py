"""Axioms for hand-written IR. Each normalizes into the canonical forms as soon as it is built."""

from collections.abc import Sequence
from typing import Any

from stepwell import Op, Region, Replacement, Type, Value, axiom, inline, require
from stepwell.structure import Runnable, require_region, unwrap
from stepwell.verify import VERIFIES
from stepwell_affine import algebra
from stepwell_affine.axioms import INDEX, floordiv, rem, require_indices, wrapped
from stepwell_affine.division import forbid_zero_divisor
from stepwell_affine.loops import coordinate_bounds
from stepwell_affine.ranges import BOUNDS, GREATEST, Bounds, form, interval, less


@axiom("affine.add", total=True, semantics=lambda x, y: wrapped(x + y))
def add(x: Type, y: Type) -> Type:
    """x + y."""
    return require_indices(x, y)


@axiom("affine.sub", total=True, semantics=lambda x, y: wrapped(x - y))
def sub(x: Type, y: Type) -> Type:
    """x - y."""
    return require_indices(x, y)


@axiom("affine.neg", total=True, semantics=lambda x: wrapped(-x))
def neg(x: Type) -> Type:
    """-x."""
    return require_indices(x)


add.normalizer(lambda op: op.operands[0] + op.operands[1])
sub.normalizer(lambda op: op.operands[0] - op.operands[1])
neg.normalizer(lambda op: -op.operands[0])


@axiom("affine.ceildiv", total=True, semantics=lambda x, d: wrapped(-(-x // d)) if d else 0)
def ceildiv(x: Type, divisor: Type) -> Type:
    """The quotient, rounded up. A divisor that turns out to be 0 gives 0."""
    return require_indices(x, divisor)


VERIFIES.implement(ceildiv)(forbid_zero_divisor)


@ceildiv.normalizer
def round_down_instead(op: Op) -> Replacement:
    x, divisor = op.operands
    if less(0, divisor) and interval(form(x) + form(divisor) - 1)[1] <= GREATEST:
        return algebra.ceildiv(x, divisor)
    quotient = x // divisor
    return algebra.choose((x % divisor).eq(0), quotient, quotient + 1)


@axiom("affine.linearize", total=True)
def linearize(*operands: Type) -> Type:
    """The row-major position of an element. The operands are coordinates, then as many extents."""
    require(len(operands) % 2 == 0, "it needs one extent for each coordinate")
    return require_indices(*operands)


@linearize.semantics
def _(*operands: int) -> int:
    position, rank = 0, len(operands) // 2
    for coordinate, extent in zip(operands[:rank], operands[rank:], strict=True):
        position = position * extent + coordinate
    return wrapped(position)


@linearize.normalizer
def expand_linearize(op: Op) -> Replacement:
    rank = len(op.operands) // 2
    return algebra.linearize(op.operands[:rank], op.operands[rank:])


@axiom("affine.delinearize", total=True)
def delinearize(position: Type, *extents: Type) -> Any:
    """The coordinates of the element at a row-major position. The first one does not wrap."""
    require_indices(position, *extents)
    return extents


@delinearize.semantics
def _(position: int, *extents: int) -> Any:
    assert floordiv.evaluate and rem.evaluate
    inner: list[int] = []
    for extent in reversed(extents[1:]):
        inner.insert(0, rem.evaluate(position, extent))
        position = floordiv.evaluate(position, extent)
    return unwrap([position, *inner] if extents else [])


delinearize.normalizer(lambda op: algebra.delinearize(op.operands[0], op.operands[1:]))


@axiom("affine.map")
def map_(*operands: Type, regions: Sequence[Region], rank: int) -> Any:
    """Apply the region to a point of one grid, to get a point of another.

    The operands are `rank` coordinates, the extents of their grid, and the extents of the other.
    Both points must lie in their grids. The region is folded for the extents of the first.
    """
    require(type(rank) is int and 0 <= 2 * rank <= len(operands), "`rank` does not fit")
    require_indices(*operands)
    results = require_region(regions, (INDEX,) * rank, operands[2 * rank :])
    require(not regions[0].effects, "its region may have no effect")
    return results


@map_.semantics
def _(*operands: int, regions: Sequence[Runnable], rank: int) -> Any:
    image = regions[0](*operands[:rank])
    for coordinate, extent in zip((*operands[:rank], *image), operands[rank:], strict=True):
        if not 0 <= coordinate < extent:
            raise IndexError(f"affine.map: {coordinate} lies outside an extent of {extent}")
    return unwrap(image)


@BOUNDS.implement(map_)
def _(op: Op, value: Value) -> Bounds:
    rank = op.attrs["rank"]
    return coordinate_bounds(op.operands[rank : 2 * rank], value)


map_.normalizer(lambda op: inline(op.regions[0], *op.operands[: op.attrs["rank"]]))
