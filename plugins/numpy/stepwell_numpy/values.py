"""What a variable holds while a function is traced, if it is not a constant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stepwell import Type, Value
from stepwell.builder import Scope
from stepwell.records import entity
from stepwell_affine.algebra import product
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_arith.types import dtype_of, from_dtype

DType = np.dtype[Any]
PYTHON_NUMBERS = (bool, int, float, complex)


class Symbolic:
    """Known only at run time. `python_type` says what it stands for."""

    parts: Sequence[Any] = ()
    """For one that is made of other values, those."""
    home: Scope | None = None
    """For one that holds values which `parts` does not show, the region that it cannot leave."""

    def truth(self) -> Any:
        """What `bool` gives, for one that is neither a number nor an array."""
        return True


@entity
class Scalar(Symbolic):
    """A number of a Python or NumPy type. A Python int is an index in the IR."""

    kind: type
    value: Value

    @property
    def dtype(self) -> DType:
        return np.dtype(self.kind)


@entity
class Choice(Symbolic):
    """One of several things of different types, as after `x = 0` in one branch and `x = a[0]` in
    the other. `tag` is the number of the option."""

    tag: Value
    options: tuple[Any, ...]


@entity
class Compound(Symbolic):
    """Other values under a label. Those of one class and one label meet part by part."""

    label: Any
    parts: tuple[Any, ...] = ()


class Instance(Compound):
    """An object that the function has made. `label` is its class."""

    @property
    def stands_for(self) -> Any:
        return self.label

    @property
    def attributes(self) -> Any:
        return self.parts[0]


@entity
class Run(Symbolic):
    """All the items of a list whose length is known only at run time, as its one element.

    `runs.py` gives the fields their meaning. `is_filled` may be false though there are items.
    """

    start: Value
    length: Value
    is_filled: Value
    item: Any
    samples: tuple[Any, ...]
    columns: tuple[Value, ...]
    pools: dict[DType, tuple[Value, Value]]
    token: Base
    stands_for = list

    @property
    def stop(self) -> Value:
        return self.start + self.length

    def truth(self) -> Any:
        return Scalar(bool, self.is_filled | (self.length > 0))


def is_growing(value: Any) -> bool:
    """Whether it is a list whose length is known only at run time."""
    return type(value) is list and len(value) == 1 and isinstance(value[0], Run)


def parts_of(value: Any) -> Sequence[Any]:
    """The values directly inside another."""
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, tuple | list | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, Choice):
        return value.options
    return value.parts if isinstance(value, Symbolic) else ()


@entity
class Stream(Symbolic):
    """A random generator. `handle` is its address. If it `is_own`, the function has made it."""

    handle: Any
    stands_for: type
    is_own: bool = False

    @property
    def parts(self) -> Any:  # type: ignore[override]
        return [self.handle]


class Keepsakes:
    """Keeps objects alive during one call, while compiled code holds their addresses."""

    def __init__(self) -> None:
        self.held: dict[int, Any] = {}


def is_random(value: Any, *names: str) -> bool:
    """Whether it is a `Generator` or a `RandomState`. This does not load `np.random`."""
    kind = value.stands_for if isinstance(value, Stream) else type(value)
    is_named = kind.__name__ in (names or ("Generator", "RandomState"))
    return is_named and kind.__module__.startswith("numpy.random")


UNBOUND = object()
IRRELEVANT = object()
"""Stands for a value on a path where nothing will look at it."""


@dataclass(eq=False)
class Base:
    """The memory behind arrays. The trace knows the tensor that is its current version.

    `origins` are the inputs whose memory it may be; `which` says at run time whose it is, or -1.
    `links` are the bases that may be the same memory, each with the time from which that is so.
    A token is a base of no `type`, which only tracks that for a list or a dict.
    """

    type: Any
    extents: tuple[Value, ...]
    origins: frozenset[int] = frozenset()
    which: Value | None = None
    links: dict[Base, int] = field(default_factory=dict)
    last_read: int = -1
    is_copy: bool = False
    """Whether it only holds the values of what it may be, so that no write can reach that."""
    is_detached: bool = False
    """Whether its tensor is surely not the caller's memory."""
    part_of: tuple[Array, Array, int] | None = None
    """For `z.real` or `z.imag`: that array, then `z`, then 0 or 1."""


class Layout(NamedTuple):
    """Where a view's elements lie: element 0 at `origin`, and one of `steps` for each axis.

    Each has one entry per axis of the base or, if `is_flat`, a single one in row-major order.
    """

    origin: tuple[Form, ...]
    steps: tuple[tuple[Form, ...], ...]
    is_flat: bool = False

    @property
    def standing(self) -> tuple[Form, ...]:
        """The step of an axis that goes nowhere."""
        return (Form.of(0),) * len(self.origin)

    def moved(self, distances: Sequence[Form | Value | int]) -> tuple[Form, ...]:
        """The place that is these distances from the origin along the axes."""
        place = self.origin
        for step, distance in zip(self.steps, distances, strict=True):
            place = tuple(at + part * form(distance) for at, part in zip(place, step, strict=True))
        return place


NO_INPUT = -1


class Source(NamedTuple):
    """Which input an array is, as an object: at run time `which`, one of the `numbers`."""

    which: Value
    numbers: frozenset[int]
    may_be_view: bool = False
    """Whether, where it is `NO_INPUT`, it may still be a view of one."""

    @staticmethod
    def of(number: int, may_be_view: bool = False) -> Source:
        return Source(index(number), frozenset([number]), may_be_view)


@entity
class Array(Symbolic):
    """A view of a base. Without a `source`, it is none of the objects that were passed in."""

    base: Base
    extents: tuple[Value, ...]
    layout: Layout
    writeable: bool = True
    source: Source | None = None

    @property
    def identity(self) -> Source:
        return self.source or Source.of(NO_INPUT, may_be_view=bool(self.base.origins))

    @property
    def dtype(self) -> DType:
        return dtype_of(self.base.type.element)

    @property
    def shape(self) -> tuple[Value, ...]:
        return self.extents

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def count(self) -> Value:
        return index(product(self.extents))

    def flattened(self, place: Sequence[Form]) -> Form:
        """A place or a step, as a number of elements in memory."""
        if self.layout.is_flat:
            return place[0]
        total = Form.of(0)
        for at, extent in zip(place, self.base.extents, strict=True):
            total = total * form(extent) + at
        return total

    @property
    def steps(self) -> list[Form]:
        """The strides, in elements."""
        return [self.flattened(step) for step in self.layout.steps]

    def view(self, extents: Sequence[Value], **changes: Any) -> Array:
        """Another view of the base. `changes` are to the layout."""
        steps = tuple(changes.pop("steps", self.layout.steps))
        layout = self.layout._replace(steps=steps, **changes)
        return replace(self, extents=tuple(extents), layout=layout, source=None)

    def is_same_view(self, other: Array) -> bool:
        return self.base is other.base and self.lies_like(other)

    def lies_like(self, other: Array) -> bool:
        ours, theirs = self.layout, other.layout
        steps = zip(self.extents, ours.steps, theirs.steps, strict=False)
        return (
            self.extents == other.extents
            and (ours.origin, ours.is_flat) == (theirs.origin, theirs.is_flat)
            and all(extent.constant == 1 or a == b for extent, a, b in steps)
        )


def whole(base: Base, extents: Sequence[Value], axes: Sequence[int]) -> Array:
    """All of a base, whose axes are these axes of the array. Any others have extent 1."""
    steps = tuple(
        tuple(Form.of(int(axis == stored)) for stored in axes) for axis in range(len(extents))
    )
    return Array(base, tuple(extents), Layout((Form.of(0),) * len(axes), steps))


def element_type(dtype: DType) -> Type | None:
    return from_dtype(dtype) if dtype.isnative else None


def is_number(value: Any) -> bool:
    """Whether it is a constant that can also be a run-time scalar."""
    if isinstance(value, np.generic):
        return element_type(value.dtype) is not None
    return type(value) in PYTHON_NUMBERS


def python_type(value: Any) -> type:
    """The type that the plain function would see."""
    if isinstance(value, Scalar):
        return value.kind
    if not isinstance(value, Symbolic):
        return type(value)
    return np.ndarray if isinstance(value, Array) else getattr(value, "stands_for", type(value))


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    if isinstance(value, dict):
        return is_constant(list(value.values()))
    return not isinstance(value, Symbolic)
