"""Buffers, and the ops that make, read and write them. Nothing here checks bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from stepwell import (
    BOOL,
    Body,
    Effect,
    Function,
    Interface,
    Op,
    Region,
    Replacement,
    Shape,
    Type,
    Value,
    axiom,
    require,
)
from stepwell.builder import Yields
from stepwell.structure import Runnable, call, require_region
from stepwell.verify import VERIFIES
from stepwell_affine.axioms import INDEX, Index, index, require_indices
from stepwell_affine.loops import coordinate_bounds, grid
from stepwell_affine.ranges import BOUNDS
from stepwell_arith.types import VectorType, part_of, size_of
from stepwell_buffer.arrays import address_of, array_at, usable
from stepwell_buffer.shaped import (
    EXTENTS,
    ShapedType,
    define_dim,
    extents_of,
    inside,
    require_coordinates,
    require_shaped,
    shape_of,
    trailing_extents,
    verify_extents,
)
from stepwell_mem import axioms as mem
from stepwell_mem import lanes
from stepwell_mem.memory import Block, MemoryFault, Pointer, uninitialized

DENSE = "dense"


class BufferType(ShapedType):
    """Mutable elements in an address space.

    A dense buffer fills its memory in row-major order. One with `strides` starts anywhere in its
    memory, and its neighbours along each axis lie that many elements apart.
    """

    keyword = "buffer"
    operators: ClassVar[dict[str, Any]] = {}
    strides: Shape | str = DENSE
    space: str = mem.HOST

    def __post_init__(self) -> None:
        super().__post_init__()
        fits = self.is_dense or (
            isinstance(self.strides, tuple)
            and len(self.strides) == len(self.shape)
            and all(n is None or (type(n) is int and abs(n) < 2**63) for n in self.strides)
        )
        require(fits, f'the strides must be "{DENSE}", or list an integer or ? for each axis')
        require(isinstance(self.space, str), "the address space must be a string")

    @property
    def is_dense(self) -> bool:
        return self.strides == DENSE

    @property
    def pointer(self) -> mem.PointerType:
        return mem.PointerType(self.element, (), self.space)

    @property
    def port(self) -> Any:
        return super().port if self.is_dense and self.space == mem.HOST else None


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BufferType)


def require_buffer(type: Type) -> BufferType:
    require_shaped(type, BufferType)
    assert isinstance(type, BufferType)
    return type


def _require_dense(type: Type) -> BufferType:
    buffer = require_buffer(type)
    require(buffer.is_dense, f"{buffer} is not dense")
    return buffer


ALLOCATES: Interface[Callable[[Op], bool]] = Interface(
    "Whether the buffers that this op gives are new heap memory, which must be freed."
)

dim = define_dim("buffer.dim", BufferType)


@axiom("buffer.stride", floats=True)
def stride(buffer: Type, *, axis: int) -> Type:
    """How many elements lie between neighbours along one axis of a strided buffer."""
    require(not require_buffer(buffer).is_dense, "the strides of a dense buffer are implied")
    dim.type_rule(buffer, axis=axis)
    return INDEX


stride.semantics(lambda buffer, axis: buffer.strides[axis] // buffer.itemsize)


@stride.normalizer
def take_known_stride(op: Op) -> Replacement:
    (buffer,), axis = op.operands, int(op.attrs["axis"])
    if (known := buffer.type.strides[axis]) is not None:
        return index(known)
    made = buffer.made_by(view)
    return made.operands[2 + axis] if made else None


@axiom("buffer.alloc", effects=Effect.ALLOCATE)
def alloc(*extents: Type, type: Type, stack: bool = False, **decisions: Any) -> Type:
    """An uninitialized buffer. One on the stack lasts to the end of its region and is not freed."""
    buffer = _require_dense(type)
    require_coordinates(buffer, extents)
    require(not (stack and None in buffer.shape), "a buffer on the stack needs constant extents")
    return buffer


@alloc.semantics
def _(*extents: int, type: BufferType, stack: bool = False) -> Any:
    assert mem.alloc.evaluate and mem.slot.evaluate
    if stack:
        return array_at(mem.slot.evaluate(type=flat_array(type)), extents)
    return array_at(mem.alloc.evaluate(math.prod(extents), type=type.pointer), extents)


def flat_array(buffer: Any) -> mem.PointerType:
    """The address of all the elements of a dense buffer type with constant extents."""
    return mem.PointerType(buffer.element, (math.prod(buffer.shape),), buffer.space)


def _require_literal(data: tuple[Any, ...], type: Type) -> Type:
    require(None not in _require_dense(type).shape, "a literal needs constant extents")
    mem.constant.type_rule(values=data, type=flat_array(type))
    return type


@axiom("buffer.constant", floats=True)
def constant(*, data: tuple[Any, ...], type: Type) -> Type:
    """A read-only buffer of these scalars, in row-major order. Nobody owns or frees it."""
    return _require_literal(data, type)


@constant.semantics
def _(*, data: tuple[Any, ...], type: Any) -> Any:
    assert mem.constant.evaluate
    return array_at(mem.constant.evaluate(values=data, type=flat_array(type)), type.shape)


@axiom("buffer.init", effects=Effect.ALLOCATE)
def init(*, data: tuple[Any, ...], type: Type) -> Type:
    """A new buffer that holds these scalars, in row-major order."""
    return _require_literal(data, type)


@init.semantics
def _(*, data: tuple[Any, ...], type: BufferType) -> Any:
    assert constant.evaluate
    return _filled(constant.evaluate(data=data, type=type), *type.shape, type=type)


@axiom("buffer.lit", effects=Effect.ALLOCATE)
def lit(value: Type, *extents: Type, type: Type) -> Type:
    """A new buffer with this value in every element."""
    element = require_coordinates(_require_dense(type), extents)
    require(value is element, f"{type} cannot hold {value}")
    return type


@lit.semantics
def _filled(value: Any, *extents: Any, type: BufferType) -> Any:
    assert alloc.evaluate
    array = alloc.evaluate(*extents, type=type)
    array[...] = value
    return array


@axiom("buffer.absent", floats=True)
def absent(*, type: Type) -> Type:
    """What a loop carries until it has a buffer. It has no memory, and run-time extents of 0."""
    return _require_dense(type)


@absent.semantics
def _(*, type: BufferType) -> Any:
    nowhere = Block(uninitialized(1, type.pointer.cell_dtype))
    nowhere.freed = True
    return array_at(Pointer(nowhere), [n or 0 for n in type.shape], [0] * len(type.shape))


@axiom("buffer.free", effects=Effect.ALLOCATE | Effect.WRITE)
def free(buffer: Type, **decisions: Any) -> None:
    """Release the heap memory that the buffer, or the view, lies in."""
    require_buffer(buffer)


@free.semantics
def _(buffer: Any) -> tuple[()]:
    block = address_of(buffer).block
    Pointer(block).free()
    block.cells.view("u1")[:] = 0xFF  # for a caller that is handed the buffer all the same
    return ()


@axiom("buffer.view")
def view(buffer: Type, *layout: Type, type: Type) -> Type:
    """The same memory in another arrangement, which must stay inside it.

    A dense view of a dense buffer takes extents with the same product. A strided view takes an
    offset from the buffer's first element, the strides, and the extents. A view may have the parts
    of complex numbers as its elements, and all of these then count parts.
    """
    source, result = require_buffer(buffer), require_buffer(type)
    fits = result.element in (source.element, part_of(source.element))
    require(fits and source.space == result.space, "the element types or the address spaces differ")
    if result.is_dense:
        _require_dense(source)
        require_coordinates(result, layout)
    else:
        is_whole = len(layout) == 1 + 2 * len(result.shape)
        require(is_whole, "it needs an offset, a stride for each axis and an extent for each axis")
        require_indices(*layout)
    return type


@view.semantics
def _(buffer: Any, *layout: int, type: BufferType) -> Any:
    first, rank = address_of(buffer), len(type.shape)
    first = first if buffer.dtype == type.pointer.cell_dtype else first.to_parts()
    if type.is_dense:
        return array_at(first, layout)
    first = Pointer(first.block, first.offset + layout[0])
    return array_at(first, layout[1 + rank :], layout[1 : 1 + rank])


@VERIFIES.implement(view)
def _(op: Op, function: Function) -> None:
    verify_extents(op, function)
    source, result = op.operands[0].type, op.result.type
    if not result.is_dense:
        for axis, (declared, given) in enumerate(
            zip(result.strides, op.operands[2:], strict=False)
        ):
            require(declared in (None, given.constant), f"axis {axis} needs the stride {declared}")
    elif None not in (*source.shape, *result.shape):
        sizes = {math.prod(side.shape) * size_of(side.element) for side in (source, result)}
        require(len(sizes) == 1, "the sizes differ")


EXTENTS.implement(alloc, lit, view)(trailing_extents)
VERIFIES.implement(alloc, lit)(verify_extents)
ALLOCATES.implement(alloc, init, lit, call)(lambda op: not op.attrs.get("stack"))


@view.normalizer
def drop_view_of_same_extents(op: Op) -> Replacement:
    buffer, *layout = op.operands
    return buffer if buffer.type is op.result.type and extents_of(buffer) == layout else None


def memory_of(buffer: Value) -> Value:
    """The buffer behind any views."""
    while op := buffer.made_by(view):
        buffer = op.operands[0]
    return buffer


@axiom("buffer.shares_memory", total=True)
def shares_memory(first: Type, second: Type) -> Type:
    """Whether two buffers lie in the same allocation."""
    is_alike = require_buffer(first).pointer is require_buffer(second).pointer
    require(is_alike, "the element types or the address spaces differ")
    return BOOL


@shares_memory.semantics
def _(*buffers: Any) -> Any:
    first, second = (address_of(buffer).block.cells.ctypes.data for buffer in buffers)
    return BOOL.literal(first == second)


@axiom("buffer.read", effects=Effect.READ)
def read(buffer: Type, *coordinates: Type, **decisions: Any) -> Any:
    """One element."""
    return require_coordinates(require_buffer(buffer), coordinates)


read.semantics(lambda buffer, *at: usable(buffer)[inside(buffer, at)])


@axiom("buffer.write", effects=Effect.WRITE)
def write(buffer: Type, value: Type, *coordinates: Type, **decisions: Any) -> None:
    """Replace one element."""
    element = require_coordinates(require_buffer(buffer), coordinates)
    require(value is element, f"{buffer} cannot hold {value}")


@write.semantics
def _(buffer: Any, value: Any, *at: int) -> tuple[()]:
    usable(buffer, writes=True)[inside(buffer, at)] = value
    return ()


@axiom("buffer.copy", effects=Effect.READ | Effect.WRITE)
def copy(target: Type, source: Type, **decisions: Any) -> None:
    """Copy every element to a buffer of the same extents, which shares no element with it."""
    to, of = require_buffer(target), require_buffer(source)
    is_alike = to.pointer is of.pointer and to.shape == of.shape
    require(is_alike, "the buffers may differ only in their strides")


@copy.semantics
def _(target: Any, source: Any) -> tuple[()]:
    if target.shape != source.shape:
        raise MemoryFault(f"a copy from the extents {list(source.shape)} to {list(target.shape)}")
    usable(target, writes=True)[...] = usable(source)
    return ()


def _require_span(buffer: Type, value: Type, indices: Sequence[Type]) -> Type:
    element = require_buffer(buffer).element
    is_vector = isinstance(value, VectorType) and value.element is element
    require(value is element or is_vector, f"{buffer} does not hold {value}")
    require(1 <= len(indices) <= 1 + is_vector, "it takes a position, and for a vector a count")
    require_indices(*indices)
    return value


@axiom("buffer.load", effects=Effect.READ)
def load(buffer: Type, *position_and_count: Type, type: Type, ahead: int = 0) -> Type:
    """`mem.load` at a position, which counts elements in memory from the buffer's first."""
    mem.require_distance(ahead)
    return _require_span(buffer, type, position_and_count)


@load.semantics
def _(buffer: Any, position: int, *count: int, type: Type, ahead: int = 0) -> Any:
    assert mem.load.evaluate
    return mem.load.evaluate(address_of(buffer, position), *count, type=type)


@axiom("buffer.store", effects=Effect.WRITE)
def store(buffer: Type, value: Type, *position_and_count: Type) -> None:
    """`mem.store` at a position, which counts elements in memory from the buffer's first."""
    _require_span(buffer, value, position_and_count)


@store.semantics
def _(buffer: Any, value: Any, position: int, *count: int) -> Any:
    assert mem.store.evaluate
    return mem.store.evaluate(address_of(buffer, position), value, *count)


@axiom("buffer.load_lanes", effects=Effect.READ)
def load_lanes(buffer: Type, position: Type, *mask_and_offsets: Type, type: Type) -> Any:
    """`mem.load_lanes` at a position."""
    require_indices(position)
    return lanes.load_lanes.type_rule(require_buffer(buffer).pointer, *mask_and_offsets, type=type)


@load_lanes.semantics
def _(buffer: Any, position: int, *rest: Any, type: Type) -> Any:
    assert lanes.load_lanes.evaluate
    return lanes.load_lanes.evaluate(address_of(buffer, position), *rest, type=type)


@axiom("buffer.store_lanes", effects=Effect.WRITE)
def store_lanes(buffer: Type, position: Type, value: Type, *mask_and_offsets: Type) -> None:
    """`mem.store_lanes` at a position."""
    require_indices(position)
    lanes.store_lanes.type_rule(require_buffer(buffer).pointer, value, *mask_and_offsets)


@store_lanes.semantics
def _(buffer: Any, position: int, *rest: Any) -> Any:
    assert lanes.store_lanes.evaluate
    return lanes.store_lanes.evaluate(address_of(buffer, position), *rest)


@axiom("buffer.map")
def map_(*extents: Type, regions: Sequence[Region], **decisions: Any) -> None:
    """A kernel: run the region at each point of a grid, in any order.

    No point may write an element that another reads or writes. If checks fail, any one of them
    counts, and other points may or may not have run. The attributes are decisions, which say how
    to run it and never change what it does.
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


def coordinates(given: Index | Sequence[Index]) -> list[Value]:
    """What stands between the brackets of `x[...]`, as indices."""
    return [index(at) for at in (given if isinstance(given, Sequence) else [given])]


BufferType.operators.update(
    getitem=lambda buffer, at: read(buffer, *coordinates(at)),
    setitem=lambda buffer, at, value: write.emit(buffer, value, *coordinates(at)),
)
