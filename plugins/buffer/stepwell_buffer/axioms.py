"""Buffers, and the ops that make, read and write them. Nothing here checks bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from stepwell import Body, Effect, Op, Region, Replacement, Type, Value, axiom, require
from stepwell.builder import Yields
from stepwell.structure import Runnable, require_region
from stepwell.verify import VERIFIES
from stepwell_affine.axioms import INDEX, Index, index, require_indices
from stepwell_affine.loops import coordinate_bounds, grid
from stepwell_affine.ranges import BOUNDS
from stepwell_arith.types import VectorType
from stepwell_buffer.shaped import (
    EXTENTS,
    ShapedType,
    define_dim,
    extents_of,
    inside,
    require_coordinates,
    require_shaped,
    shape_of,
    verify_extents,
)
from stepwell_mem import axioms as mem
from stepwell_mem.memory import Block, Pointer


class BufferType(ShapedType):
    """Mutable elements, dense and in row-major order."""

    keyword = "buffer"
    operators: ClassVar[dict[str, Any]] = {}


dim = define_dim("buffer.dim", BufferType)


@axiom("buffer.alloc", effects=Effect.ALLOCATE)
def alloc(*extents: Type, type: Type, stack: bool = False, **decisions: Any) -> Type:
    """An uninitialized buffer. One on the stack lasts to the end of its region and is not freed."""
    buffer = require_shaped(type, BufferType)
    require_coordinates(buffer, extents)
    require(not (stack and None in buffer.shape), "a buffer on the stack needs constant extents")
    return buffer


@alloc.semantics
def _(*extents: int, type: ShapedType, stack: bool = False) -> Any:
    assert mem.alloc.evaluate
    pointer = mem.alloc.evaluate(math.prod(extents), type=mem.PointerType(type.element))
    return pointer.block.cells.reshape(extents)


@axiom("buffer.constant", floats=True)
def constant(*, data: tuple[Any, ...], type: Type) -> Type:
    """A read-only buffer of these scalars, in row-major order. Nobody owns or frees it."""
    buffer = require_shaped(type, BufferType)
    require(None not in buffer.shape, "a literal needs constant extents")
    mem.constant.type_rule(values=data, type=_array_of(buffer))
    return buffer


@constant.semantics
def _(*, data: tuple[Any, ...], type: ShapedType) -> Any:
    assert mem.constant.evaluate
    cells = mem.constant.evaluate(values=data, type=_array_of(type)).block.cells
    cells.flags.writeable = False
    return cells.reshape(type.shape)


def _array_of(buffer: Any) -> mem.PointerType:
    return mem.PointerType(buffer.element, (math.prod(buffer.shape),))


@axiom("buffer.free", effects=Effect.ALLOCATE | Effect.WRITE)
def free(buffer: Type, **decisions: Any) -> None:
    """Release what `alloc` gave."""
    require_shaped(buffer, BufferType)


@free.semantics
def _(buffer: Any) -> tuple[()]:
    buffer.reshape(-1).view("u1")[:] = 0xFF  # spoils any later use
    return ()


@axiom("buffer.view", semantics=lambda buffer, *extents, type: buffer.reshape(extents))
def view(buffer: Type, *extents: Type, type: Type) -> Type:
    """The same memory under other extents, which must have the same product."""
    element = require_coordinates(require_shaped(type, BufferType), extents)
    require(require_shaped(buffer, BufferType).element is element, "the element types differ")
    return type


EXTENTS.implement(alloc)(lambda op: op.operands)
EXTENTS.implement(view)(lambda op: op.operands[1:])
VERIFIES.implement(alloc, view)(verify_extents)


@view.normalizer
def drop_view_of_same_extents(op: Op) -> Replacement:
    buffer, *extents = op.operands
    return buffer if buffer.type is op.result.type and extents_of(buffer) == extents else None


def memory_of(buffer: Value) -> Value:
    """The buffer behind any views."""
    while op := buffer.made_by(view):
        buffer = op.operands[0]
    return buffer


@axiom("buffer.read", effects=Effect.READ, semantics=lambda buffer, *at: buffer[inside(buffer, at)])
def read(buffer: Type, *coordinates: Type, **decisions: Any) -> Any:
    """One element."""
    return require_coordinates(require_shaped(buffer, BufferType), coordinates)


@axiom("buffer.write", effects=Effect.WRITE)
def write(buffer: Type, value: Type, *coordinates: Type, **decisions: Any) -> None:
    """Replace one element."""
    element = require_coordinates(require_shaped(buffer, BufferType), coordinates)
    require(value is element, f"{buffer} cannot hold {value}")


@write.semantics
def _(buffer: Any, value: Any, *at: int) -> tuple[()]:
    buffer[inside(buffer, at)] = value
    return ()


@axiom("buffer.copy", effects=Effect.READ | Effect.WRITE)
def copy(target: Type, source: Type, **decisions: Any) -> None:
    """Copy every element to another buffer of the same extents."""
    require(require_shaped(target, BufferType) is source, "the buffers must have the same type")


@copy.semantics
def _(target: Any, source: Any) -> tuple[()]:
    target[...] = source.reshape(target.shape)
    return ()


def _require_span(buffer: Type, value: Type, indices: Sequence[Type]) -> Type:
    element = require_shaped(buffer, BufferType).element
    is_vector = isinstance(value, VectorType) and value.element is element
    require(value is element or is_vector, f"{buffer} does not hold {value}")
    require(1 <= len(indices) <= 1 + is_vector, "it takes a position, and for a vector a count")
    require_indices(*indices)
    return value


@axiom("buffer.load", effects=Effect.READ)
def load(buffer: Type, *position_and_count: Type, type: Type) -> Type:
    """`mem.load` at a position in row-major order."""
    return _require_span(buffer, type, position_and_count)


@load.semantics
def _(buffer: Any, position: int, *count: int, type: Type) -> Any:
    assert mem.load.evaluate
    return mem.load.evaluate(Pointer(Block(buffer.reshape(-1)), position), *count, type=type)


@axiom("buffer.store", effects=Effect.WRITE)
def store(buffer: Type, value: Type, *position_and_count: Type) -> None:
    """`mem.store` at a position in row-major order."""
    _require_span(buffer, value, position_and_count)


@store.semantics
def _(buffer: Any, value: Any, position: int, *count: int) -> Any:
    assert mem.store.evaluate
    return mem.store.evaluate(Pointer(Block(buffer.reshape(-1)), position), value, *count)


@axiom("buffer.map")
def map_(*extents: Type, regions: Sequence[Region], **decisions: Any) -> None:
    """A kernel: run the region at each point of a grid, in any order.

    No point may write an element that another reads or writes. The attributes are decisions, which
    say how to run it and never change what it does.
    """
    require_indices(*extents)
    require_region(regions, extents, ())


@map_.semantics
def _(*extents: int, regions: Sequence[Runnable]) -> tuple[()]:
    for point in grid(extents):
        regions[0](*point)
    return ()


BOUNDS.implement(map_)(lambda op, value: coordinate_bounds(op.operands, value))
map_.normalizer(lambda op: () if any(n.constant == 0 for n in op.operands) else None)


def allocate(element: Type, extents: Sequence[Index]) -> Value:
    return alloc(*map(index, extents), type=BufferType(element, shape_of(extents)))


def for_each(extents: Sequence[Index], body: Callable[..., Yields], **decisions: Any) -> None:
    """Build a `map`: `body(*coordinates)` reads and writes."""
    map_.emit(*map(index, extents), regions=[Body([INDEX] * len(extents), body)], **decisions)


def duplicate(buffer: Value) -> Value:
    """A new buffer with the same elements."""
    fresh = alloc(*extents_of(buffer), type=buffer.type)
    copy.emit(fresh, buffer)
    return fresh


def coordinates(given: Index | Sequence[Index]) -> list[Value]:
    """What stands between the brackets of `x[...]`, as indices."""
    return [index(at) for at in (given if isinstance(given, Sequence) else [given])]


BufferType.operators.update(
    getitem=lambda buffer, at: read(buffer, *coordinates(at)),
    setitem=lambda buffer, at, value: write.emit(buffer, value, *coordinates(at)),
)
