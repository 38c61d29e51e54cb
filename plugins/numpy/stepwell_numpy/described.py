"""Containers and views as results: those of the function, and the arguments of library calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Value
from stepwell.results import FixedResult, Result, called
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_numpy.values import Array


def nest_like(like: Any, parts: Sequence[Result]) -> Result:
    """A new tuple, list or dict."""
    if type(like) is tuple:
        return tuple(parts)
    if type(like) is not dict:
        return called(list if type(like) is list else type(like)._make, tuple(parts))
    if all(type(key) is str for key in like):
        return called(dict, **dict(zip(like, parts, strict=True)))
    return called(dict, tuple(zip(map(FixedResult, like), parts, strict=True)))


def view_numbers(array: Array, start: Form | int = 0) -> list[Value]:
    """What a `ViewResult` needs, if its owner starts at this element of the base."""
    offset, size = array.flattened(array.layout.origin) - form(start), array.dtype.itemsize
    return [index(offset * size), *array.extents, *(index(step * size) for step in array.steps)]
