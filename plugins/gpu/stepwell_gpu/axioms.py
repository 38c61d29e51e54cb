"""What the host does with a device: allocate its memory, copy to and from it, and launch kernels.

An op that is given no stream takes its turn on the call's own, and a copy then blocks the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Effect, Op, Region, Type, Value, axiom, require
from stepwell.ir import types_of, without_tokens
from stepwell.structure import CALLS, require_region
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import coordinate_bounds
from stepwell_affine.ranges import BOUNDS, Bounds
from stepwell_arith.types import I64, from_dtype
from stepwell_buffer import axioms as buffer
from stepwell_buffer.arrays import usable
from stepwell_buffer.axioms import ALLOCATES, BufferType, require_buffer
from stepwell_buffer.shaped import EXTENTS
from stepwell_mem import axioms as mem
from stepwell_mem.axioms import HOST, PointerType, require_pointer
from stepwell_mem.memory import Block, Pointer

GLOBAL, SHARED, CONSTANT, LOCAL = "global", "shared", "constant", "local"
WARP = 32
MOST_ITEMS = 1024
MOST_SHARED_BYTES = 48 << 10
MOST_PARAMETERS = 512  # of 8 bytes each

_COPIES = Effect.READ | Effect.WRITE
_UPLOADS = Effect.READ | Effect.ALLOCATE


class StreamType(Type):
    """A queue of work for the device."""

    keyword = "stream"


STREAM = StreamType()


def in_space(type: Any, space: str) -> Any:
    """The same type of buffer or pointer in another address space."""
    return type.__class__(*type.parameters[:-1], space)


def require_space(type: Any, space: str) -> Any:
    require(type.space == space, f"{type} must be in {space} memory")
    return type


def _require_stream(stream: Sequence[Type]) -> None:
    require(tuple(stream) in ((), (STREAM,)), "only a stream may follow its operands")


def _require_range(pointer: Type, space: str, count: Type, stream: Sequence[Type] = ()) -> Any:
    require(count is I64, "the count must be an i64")
    _require_stream(stream)
    return require_space(require_pointer(pointer), space)


@axiom("gpu.stream", effects=Effect.ALLOCATE, semantics=lambda: None)
def stream() -> Type:
    """A new stream, which starts after all earlier work and lasts to the end of the call."""
    return STREAM


@axiom("gpu.synchronize", effects=_COPIES, semantics=lambda *stream: ())
def synchronize(*stream: Type) -> None:
    """Wait until a stream has done its work."""
    _require_stream(stream)


@axiom("gpu.in_order", effects=Effect.ANY, semantics=lambda: ())
def in_order() -> None:
    """Nothing. As an effect that no phase understands, it keeps a loop on the calling thread."""


@axiom("gpu.alloc", effects=Effect.ALLOCATE)
def alloc(count: Type, *stream: Type, type: Type) -> Any:
    """Global memory for `count` elements, uninitialized. Failure is a MemoryError."""
    return _require_range(type, GLOBAL, count, stream)


@alloc.semantics
def _(count: int, *stream: None, type: PointerType) -> Any:
    assert mem.alloc.evaluate
    return mem.alloc.evaluate(count, type=type)


@axiom("gpu.free", effects=Effect.ALLOCATE | Effect.WRITE)
def free(pointer: Type, *stream: Type) -> None:
    """Release what `gpu.alloc` or `gpu.alloc_copy` gave."""
    _require_range(pointer, GLOBAL, I64, stream)


free.semantics(lambda pointer, *stream: pointer.free())


@axiom("gpu.copy_to_device", effects=_COPIES)
def copy_to_device(target: Type, source: Type, count: Type, *stream: Type) -> None:
    """Copy `count` elements from the host, or from elsewhere on the device, to global memory."""
    _require_range(target, GLOBAL, count, stream)
    require(source in (target, in_space(target, HOST)), f"it cannot copy from {source}")


@axiom("gpu.copy_to_host", effects=_COPIES)
def copy_to_host(
    target: Type, source: Type, count: Type, *stream: Type, result: bool = False
) -> None:
    """Copy `count` elements from global memory to the host.

    `result` promises that the target is only returned and the source only freed, so that a caller
    who wants a device array can have the source instead.
    """
    _require_range(target, HOST, count, stream)
    require(source is in_space(target, GLOBAL), f"it cannot copy from {source}")


@copy_to_device.semantics
@copy_to_host.semantics
def _(target: Pointer, source: Pointer, count: int, *stream: None, result: bool = False) -> Any:
    assert mem.memcpy.evaluate
    return mem.memcpy.evaluate(target, source, count)


@axiom("gpu.alloc_copy", effects=_UPLOADS)
def alloc_copy(source: Type, count: Type, *stream: Type) -> Any:
    """New global memory with `count` elements from the host."""
    return in_space(_require_range(source, HOST, count, stream), GLOBAL)


@alloc_copy.semantics
def _(source: Pointer, count: int, *stream: None) -> Pointer:
    return Pointer(Block(source.window(count).copy(), on_heap=True))


@axiom("gpu.mirror", effects=_UPLOADS, semantics=lambda source, count, written=False: source)
def mirror(source: Type, count: Type, *, written: bool = False) -> Any:
    """An argument's `count` elements in global memory, which is borrowed to the end of the call.

    If they are `written`, the argument gets them back when the call ends, however it ends, and the
    host may not use it meanwhile. An argument that is already on the device is not copied.
    """
    return in_space(_require_range(source, HOST, count), GLOBAL)


def _require_dense(type: Type, space: str, stream: Sequence[Type] = ()) -> Any:
    given = require_buffer(type)
    require(given.is_dense or not given.shape, f"{given} is not dense")
    _require_stream(stream)
    return require_space(given, space)


@axiom("gpu.buf_alloc_copy", effects=_UPLOADS)
def buf_alloc_copy(source: Type, *stream: Type) -> Any:
    """`gpu.alloc_copy` of a dense buffer."""
    given = _require_dense(source, HOST, stream)
    return BufferType(given.element, given.shape, buffer.DENSE, GLOBAL)


@buf_alloc_copy.semantics
def _(source: Any, *stream: None) -> Any:
    assert buffer.lit.evaluate
    type = BufferType(from_dtype(source.dtype), source.shape)
    return buffer.lit.evaluate(usable(source), *source.shape, type=type)


@axiom("gpu.buf_mirror", effects=_UPLOADS, semantics=lambda source, written=False: source)
def buf_mirror(source: Type, *, written: bool = False) -> Any:
    """`gpu.mirror` of a dense buffer."""
    return buf_alloc_copy.type_rule(source)


def _require_copy(host: Type, device: Type, stream: Sequence[Type]) -> None:
    ours, theirs = _require_dense(host, HOST, stream), _require_dense(device, GLOBAL)
    is_alike = (ours.element, ours.shape) == (theirs.element, theirs.shape)
    require(is_alike, "the elements or the extents differ")


@axiom("gpu.buf_copy_to_device", effects=_COPIES)
def buf_copy_to_device(target: Type, source: Type, *stream: Type) -> None:
    """`gpu.copy_to_device` from a dense buffer of the host, or from a view of one element."""
    _require_copy(source, target, stream)


@axiom("gpu.buf_copy_to_host", effects=_COPIES)
def buf_copy_to_host(target: Type, source: Type, *stream: Type, result: bool = False) -> None:
    """`gpu.copy_to_host` from a dense buffer, or from a view of one element."""
    _require_copy(target, source, stream)


@buf_copy_to_device.semantics
@buf_copy_to_host.semantics
def _(target: Any, source: Any, *stream: None, result: bool = False) -> Any:
    assert buffer.copy.evaluate
    return buffer.copy.evaluate(target, source)


ALLOCATES.implement(buf_alloc_copy)(lambda op: True)
EXTENTS.implement(buf_alloc_copy, buf_mirror)(lambda op: op.operands[0])


@axiom("gpu.address", total=True)
def address(memory: Type) -> Type:
    """The address of a pointer, or of a buffer's first element, as a number."""
    require(isinstance(memory, PointerType | BufferType), "it takes a pointer or a buffer")
    return I64


@axiom("gpu.pointer", total=True)
def pointer(address: Type, *, type: Type) -> Type:
    """The pointer that has this address."""
    require(address is I64, "the address must be an i64")
    return require_pointer(type)


def _require_grid(groups: Type, items: int) -> None:
    require(groups in (INDEX, I64), "the number of groups must be an index or an i64")
    fits = type(items) is int and 0 < items <= MOST_ITEMS and items % WARP == 0
    require(fits, f"`items` must be a multiple of {WARP}, up to {MOST_ITEMS}")


@axiom("gpu.launch", effects=_COPIES)
def launch(groups: Type, *stream: Type, regions: Sequence[Region], items: int) -> None:
    """Run the region on the device, in this many groups of `items` threads.

    The region takes the number of the group, and that of the thread in it. A thread whose check
    fails stops, and the launch then fails as the lowest such thread did.
    """
    _require_grid(groups, items)
    _require_stream(stream)
    require_region(regions, (groups, groups), ())


@BOUNDS.implement(launch)
def _(op: Op, value: Value) -> Bounds:
    if value.index:
        return Bounds([0], [op.attrs["items"] - 1])
    return coordinate_bounds(op.operands, value)


@axiom("gpu.start", effects=Effect.ANY)
def start(groups: Type, *args: Type, callee: str, items: int) -> None:
    """`gpu.launch` with its region outlined. The callee takes the operands, but for a last stream.

    A failed check only stops its thread.
    """
    _require_grid(groups, items)
    require(isinstance(callee, str), "`callee` must be a string")


@CALLS.implement(start)
def _(op: Op) -> tuple[Sequence[Type], Sequence[Type]]:
    passed = types_of(without_tokens(op.operands[1:]))
    return [type for type in passed if type is not STREAM], ()
