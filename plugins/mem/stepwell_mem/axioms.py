"""Pointers, and the ops that allocate, address, read and write memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stepwell import Effect, Op, Port, Replacement, Type, axiom, require
from stepwell.structure import CheckFailed
from stepwell_arith.types import I64, VectorType, dtype_of, is_scalar
from stepwell_mem.memory import Block, Pointer, uninitialized

HOST = "host"
MAX_SLOT_ELEMENTS = 1 << 16


class PointerType(Type):
    """The address of an element, or with a `shape`, of a row-major array of them."""

    keyword = "ptr"
    element: Any
    shape: tuple[int, ...] = ()
    space: str = HOST

    def __post_init__(self) -> None:
        storable = is_scalar(self.element) or isinstance(self.element, VectorType | PointerType)
        require(storable, "the element must be a scalar, a vector or a pointer")
        require(all(type(n) is int and n >= 0 for n in self.shape), "extents must be constants")
        require(isinstance(self.space, str), "the address space must be a string")

    @property
    def cell_dtype(self) -> np.dtype[Any]:
        return dtype_of(self.element) if is_scalar(self.element) else np.dtype(object)

    def literal(self, value: Any) -> Pointer:
        require(isinstance(value, np.ndarray), "pointers have no constants")
        return Pointer(Block(value.reshape(-1)))

    def export(self, values: tuple[Any, ...], port: Port) -> Any:
        pointer, *extents = values
        shape = [extents.pop(0) if n is None else n for n in port.shape or ()]
        return pointer.window(math.prod(shape)).reshape(shape)


def require_pointer(type: Type, to_array: bool = False) -> PointerType:
    require(isinstance(type, PointerType), f"{type} is not a pointer")
    assert isinstance(type, PointerType)
    require(to_array or not type.shape, f"{type} points to an array: take an element with mem.lea")
    return type


@axiom("mem.alloc", effects=Effect.ALLOCATE)
def alloc(count: Type, *, type: Type) -> Type:
    """Heap memory for `count` elements, uninitialized. Failure is a MemoryError."""
    require(count is I64, "the count must be an i64")
    return require_pointer(type)


@alloc.semantics
def _(count: int, *, type: PointerType) -> Pointer:
    try:
        return Pointer(Block(uninitialized(count, type.cell_dtype), on_heap=True))
    except (MemoryError, ValueError):
        raise CheckFailed("MemoryError", "out of memory") from None


@axiom("mem.slot", effects=Effect.ALLOCATE)
def slot(*, type: Type) -> Type:
    """Uninitialized stack memory for what `type` points to. It lasts to the end of its region."""
    pointer = require_pointer(type, to_array=True)
    require(math.prod(pointer.shape) <= MAX_SLOT_ELEMENTS, "it is too large for the stack")
    return pointer


@slot.semantics
def _(*, type: PointerType) -> Pointer:
    return Pointer(Block(uninitialized(math.prod(type.shape), type.cell_dtype)), 0, type.shape)


@axiom("mem.free", effects=Effect.ALLOCATE | Effect.WRITE)
def free(pointer: Type) -> None:
    """Release what `alloc` gave."""
    require_pointer(pointer)


@free.semantics
def _(pointer: Pointer) -> tuple[()]:
    pointer.free()
    return ()


@axiom("mem.lea", total=True)
def lea(pointer: Type, *indices: Type) -> Type:
    """The address of an element: one index per axis of an array, or else one offset."""
    base = require_pointer(pointer, to_array=True)
    require(indices == (I64,) * max(len(base.shape), 1), "it needs one i64 for each axis")
    return PointerType(base.element, (), base.space)


@lea.semantics
def _(pointer: Pointer, *indices: int) -> Pointer:
    offset = 0
    for extent, i in zip(pointer.shape or (0,), indices, strict=True):
        offset = offset * extent + int(i)
    return Pointer(pointer.block, pointer.offset + offset)


@lea.normalizer
def drop_zero_offset(op: Op) -> Replacement:
    pointer, offset, *_ = op.operands
    return pointer if offset.constant == 0 and not pointer.type.shape else None


def _require_access(pointer: Type, value: Type, count: tuple[Type, ...]) -> Type:
    element = require_pointer(pointer).element
    spans = isinstance(value, VectorType) and value.element is element
    require(value is element or spans, f"{pointer} does not point to {value}")
    require(count in ((), (I64,) * spans), "only a vector of elements takes a count, an i64")
    return value


@axiom("mem.load", effects=Effect.READ)
def load(pointer: Type, *count: Type, type: Type) -> Type:
    """Read an element, or a vector of consecutive ones.

    With a count, only that many lanes are read and the rest hold any value.
    """
    return _require_access(pointer, type, count)


@load.semantics
def _(pointer: Pointer, *count: int, type: Type) -> Any:
    if not isinstance(type, VectorType) or pointer.block.cells.dtype == object:
        return pointer.window(1)[0]
    lanes = uninitialized(type.lanes, dtype_of(type))
    taken = pointer.window(count[0] if count else type.lanes)
    lanes[: len(taken)] = taken
    return lanes


@axiom("mem.store", effects=Effect.WRITE)
def store(pointer: Type, value: Type, *count: Type) -> None:
    """Write an element, or a vector of consecutive ones. With a count, only that many lanes."""
    _require_access(pointer, value, count)


@store.semantics
def _(pointer: Pointer, value: Any, *count: int) -> tuple[()]:
    if pointer.block.cells.dtype == object or not np.ndim(value):
        pointer.window(1)[0] = value
    else:
        written = count[0] if count else len(value)
        pointer.window(written)[:] = value[:written]
    return ()


@axiom("mem.memcpy", effects=Effect.READ | Effect.WRITE)
def memcpy(target: Type, source: Type, count: Type) -> None:
    """Copy `count` elements between ranges that do not overlap."""
    require(require_pointer(target) is source, "the pointers must have the same type")
    require(count is I64, "the count must be an i64")


@memcpy.semantics
def _(target: Pointer, source: Pointer, count: int) -> tuple[()]:
    target.window(count)[:] = source.window(count)
    return ()
