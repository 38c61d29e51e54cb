"""Builders over the index axioms, which accept Python integers too, and Python's operators."""

from collections.abc import Callable, Sequence

from stepwell import Value
from stepwell_affine import axioms as affine
from stepwell_affine.axioms import INDEX, Index, IndexType, index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_arith.axioms import PREDICATES
from stepwell_arith.simplify import SELECTS


def minimum(x: Index, y: Index) -> Value:
    return affine.min_(index(x), index(y))


def maximum(x: Index, y: Index) -> Value:
    return affine.max_(index(x), index(y))


def choose(condition: Value, x: Index, y: Index) -> Value:
    return affine.select(condition, index(x), index(y))


def ceildiv(x: Index, divisor: Index) -> Value:
    """The quotient rounded up, for a positive divisor."""
    return index(form(x) + form(divisor) - 1) // divisor


def product(factors: Sequence[Index]) -> Form:
    total = Form.of(1)
    for factor in factors:
        total *= form(factor)
    return total


def linearize(coordinates: Sequence[Index], extents: Sequence[Index]) -> Value:
    """The position of an element in row-major order."""
    position = Form.of(0)
    for coordinate, extent in zip(coordinates, extents, strict=True):
        position = position * form(extent) + form(coordinate)
    return index(position)


def delinearize(position: Index, extents: Sequence[Index]) -> list[Value]:
    """The coordinates of the element at a position, which must be in range, in row-major order."""
    rest, coordinates = index(position), []
    for extent in reversed(extents[1:]):
        coordinates.append(rest % extent)
        rest //= extent
    return [rest, *reversed(coordinates)] if extents else []


def _comparison(predicate: str) -> Callable[[Index, Index], Value]:
    return lambda x, y: affine.compare(index(x), index(y), predicate=predicate)


IndexType.operators.update(
    {predicate: _comparison(predicate) for predicate in PREDICATES},
    add=lambda x, y: index(form(x) + form(y)),
    sub=lambda x, y: index(form(x) - form(y)),
    mul=lambda x, y: index(form(x) * form(y)),
    neg=lambda x: index(-form(x)),
    floordiv=lambda x, y: affine.floordiv(index(x), index(y)),
    mod=lambda x, y: affine.rem(index(x), index(y)),
)
SELECTS[INDEX] = choose
