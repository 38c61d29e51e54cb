"""Pointers, and the ops that allocate, address, read and write memory."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from stepwell import BOOL, Effect, Op, Port, Replacement, Type, axiom, require
from stepwell.ir import without_tokens
from stepwell.structure import CheckFailed
from stepwell_arith.types import I64, VectorType, dtype_of, is_complex, is_scalar, kind_of, part_of
from stepwell_mem.memory import Block, Pointer, uninitialized
from stepwell_mem.slots import MAKES_SLOTS, USES_POINTER, Address, Load, Store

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
    def to_element(self) -> PointerType:
        return PointerType(self.element, (), self.space)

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


MAKES_SLOTS.implement(slot)(lambda op: [op.result])


_LITERAL_CLASSES = {"b": bool, "i": int, "u": int, "f": float}


@axiom("mem.constant", floats=True)
def constant(*, values: tuple[Any, ...], type: Type) -> Type:
    """Read-only memory that holds these scalars, in row-major order. It is never freed."""
    pointer = require_pointer(type, to_array=True)
    element = pointer.element
    require(is_scalar(element), "the elements must be scalars")
    require(isinstance(values, tuple), "`values` must be a list")
    fills = not pointer.shape or len(values) == math.prod(pointer.shape)
    require(fills, "it needs one value for each element")
    classes = set(map(builtins.type, values))
    require(classes <= {_LITERAL_CLASSES.get(kind_of(element))}, f"the values must be {element}")
    for extreme in (min(values), max(values)) if values else ():
        element.literal(extreme)
    return pointer


@constant.semantics
def _(*, values: tuple[Any, ...], type: PointerType) -> Pointer:
    with np.errstate(over="ignore"):
        cells = np.array(values, type.cell_dtype)
    return Pointer(Block(cells, is_constant=True), 0, type.shape)


@axiom("mem.free", effects=Effect.ALLOCATE | Effect.WRITE)
def free(pointer: Type) -> None:
    """Release what `alloc` gave."""
    require_pointer(pointer)


@free.semantics
def _(pointer: Pointer) -> tuple[()]:
    pointer.free()
    return ()


@axiom("mem.same", total=True, semantics=lambda a, b: np.bool_(a[:2] == b[:2]))
def same(first: Type, second: Type) -> Type:
    """Whether two pointers hold the same address."""
    require(require_pointer(first) is second, "the pointers must have the same type")
    return BOOL


@axiom("mem.lea", total=True)
def lea(pointer: Type, *indices: Type) -> Type:
    """The address of an element: one index per axis of an array, or else one offset."""
    base = require_pointer(pointer, to_array=True)
    require(indices == (I64,) * max(len(base.shape), 1), "it needs one i64 for each axis")
    return base.to_element


@lea.semantics
def _(pointer: Pointer, *indices: int) -> Pointer:
    offset = 0
    for extent, i in zip(pointer.shape or (0,), indices, strict=True):
        offset = offset * extent + int(i)
    return Pointer(pointer.block, pointer.offset + offset)


@lea.normalizer
def drop_zero_offset(op: Op) -> Replacement:
    pointer, offset, *_ = op.operands
    is_same = offset.constant == 0 and not pointer.type.shape
    return (pointer, *op.operands[2:]) if is_same else None


def constant_offset(op: Op) -> int | None:
    """How many elements a `lea` skips, if its indices are constants and within their axes."""
    pointer, *indices = op.operands
    if not pointer.type.shape:
        step: int | None = indices[0].constant
        return step
    offset = 0
    for extent, index in zip(pointer.type.shape, indices, strict=False):
        if index.constant is None or not 0 <= index.constant < extent:
            return None
        offset = offset * extent + index.constant
    return offset


@USES_POINTER.implement(lea)
def _(op: Op) -> Address | None:
    offset = constant_offset(op)
    return None if offset is None else Address(op.operands[0], offset)


@axiom("mem.parts", total=True, semantics=Pointer.to_parts)
def parts(pointer: Type) -> Type:
    """The address of a complex element's real part, which the imaginary part follows."""
    whole = require_pointer(pointer)
    require(is_complex(whole.element), f"{whole.element} is not complex")
    return PointerType(part_of(whole.element), (), whole.space)


def _require_access(pointer: Type, value: Type, count: tuple[Type, ...]) -> Type:
    element = require_pointer(pointer).element
    spans = isinstance(value, VectorType) and value.element is element
    require(value is element or spans, f"{pointer} does not point to {value}")
    require(count in ((), (I64,) * spans), "only a vector of elements takes a count, an i64")
    return value


def require_distance(ahead: int) -> None:
    require(type(ahead) is int and 0 <= ahead < 1 << 31, "`ahead` must be a count of bytes")


@axiom("mem.load", effects=Effect.READ)
def load(pointer: Type, *count: Type, type: Type, ahead: int = 0) -> Type:
    """Read an element, or a vector of consecutive ones.

    With a count, only that many lanes are read and the rest hold any value. `ahead` is a hint:
    what lies that many bytes further on, if anything does, will soon be read too.
    """
    require_distance(ahead)
    return _require_access(pointer, type, count)


@load.semantics
def _(pointer: Pointer, *count: int, type: Type, ahead: int = 0) -> Any:
    if not isinstance(type, VectorType):
        return pointer.window(1)[0]
    lanes = uninitialized(type.lanes, dtype_of(type))
    if pointer.block.cells.dtype == object:
        stored = pointer.window(1)[0]
        return lanes if stored is None else stored
    taken = pointer.window(count[0] if count else type.lanes)
    lanes[: len(taken)] = taken
    return lanes


@USES_POINTER.implement(load)
def _(op: Op) -> Load | None:
    pointer, *count = without_tokens(op.operands)
    return None if count else Load(pointer)


@axiom("mem.store", effects=Effect.WRITE)
def store(pointer: Type, value: Type, *count: Type) -> None:
    """Write an element, or a vector of consecutive ones. With a count, only that many lanes."""
    _require_access(pointer, value, count)


@store.semantics
def _(pointer: Pointer, value: Any, *count: int) -> tuple[()]:
    if pointer.block.cells.dtype == object or not np.ndim(value):
        pointer.writable(1)[0] = value
    else:
        written = count[0] if count else len(value)
        pointer.writable(written)[:] = value[:written]
    return ()


@USES_POINTER.implement(store)
def _(op: Op) -> Store | None:
    pointer, value, *count = without_tokens(op.operands)
    return None if count else Store(pointer, value)


@axiom("mem.memcpy", effects=Effect.READ | Effect.WRITE)
def memcpy(target: Type, source: Type, count: Type) -> None:
    """Copy `count` elements between ranges that do not overlap."""
    require(require_pointer(target) is source, "the pointers must have the same type")
    require(count is I64, "the count must be an i64")


@memcpy.semantics
def _(target: Pointer, source: Pointer, count: int) -> tuple[()]:
    target.writable(count)[:] = source.window(count)
    return ()
