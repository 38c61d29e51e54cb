"""What the threads of a kernel can do together.

One thread alone cannot say what these ops mean, so `interp` does not run them: `cuda-sim` does.
"""

from __future__ import annotations

import math
from typing import Any

from stepwell import Effect, Type, axiom, require
from stepwell_arith.types import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    is_complex,
    is_scalar,
    lanes_of,
    part_of,
    size_of,
)
from stepwell_buffer.axioms import BufferType, require_buffer
from stepwell_buffer.shaped import require_coordinates
from stepwell_gpu.axioms import GLOBAL, SHARED, require_space
from stepwell_mem.axioms import PointerType, require_pointer

_ORDERED = Effect.READ | Effect.WRITE
_INTEGERS = (I32, U32, I64, U64)

WIDEST_ACCESS = 16
SHUFFLES = ("xor", "up", "down", "index")
ATOMICS: dict[str, tuple[Type, ...]] = {
    "add": (*_INTEGERS, F32, F64),
    **dict.fromkeys(["min", "max", "and", "or", "xor", "exchange"], _INTEGERS),
}
"""The types that each operation takes."""


@axiom("gpu.group", floats=True)
def group() -> Type:
    """In an outlined kernel, the number of this thread's group."""
    return I64


@axiom("gpu.item", floats=True)
def item() -> Type:
    """In an outlined kernel, the number of this thread in its group."""
    return I64


@axiom("gpu.shared", effects=Effect.ALLOCATE)
def shared(*, type: Type) -> Any:
    """Uninitialized memory that a group shares: a dense buffer, or a pointer to an array."""
    is_buffer = isinstance(type, BufferType) and type.is_dense and None not in type.shape
    is_array = isinstance(type, PointerType) and is_scalar(type.element)
    require(is_buffer or is_array, "it needs constant extents, and scalars as elements")
    return require_space(type, SHARED)


@axiom("gpu.barrier", effects=_ORDERED)
def barrier() -> None:
    """Wait for all threads of the group, whose earlier accesses then come before any later ones."""


@axiom("gpu.shuffle", effects=_ORDERED)
def shuffle(value: Type, distance: Type, *, mode: str) -> Type:
    """The value of another thread of this warp of 32, all of which must take part.

    Its lane is this one's "xor" the distance, that far "up" (below) or "down" (above), or that
    "index". The distance counts modulo 32, and a thread that finds no such lane keeps its own.
    """
    require(mode in SHUFFLES, f"`mode` must be one of {', '.join(SHUFFLES)}")
    require(is_scalar(value) and not is_complex(value), "it moves real numbers and bools")
    require(distance is I64, "the distance must be an i64")
    return value


@axiom("gpu.atomic", effects=_ORDERED)
def atomic(pointer: Type, value: Type, *, operation: str) -> Type:
    """Apply "add", "min", "max", "and", "or", "xor" or "exchange" to an element in one step.

    It gives what the element held, and takes integers of 32 or 64 bits. "add" also takes floats.
    """
    target = require_pointer(pointer)
    require(target.space in (GLOBAL, SHARED), "it works on global and shared memory")
    require(target.element is value, f"{pointer} does not point to {value}")
    require(value in ATOMICS.get(operation, ()), f"there is no atomic {operation!r} of {value}")
    return value


@axiom("gpu.buf_atomic", effects=_ORDERED)
def buf_atomic(buffer: Type, value: Type, *coordinates: Type, operation: str) -> Any:
    """`gpu.atomic` on an element of a buffer."""
    require_coordinates(given := require_buffer(buffer), coordinates)
    return atomic.type_rule(given.pointer, value, operation=operation)


def bytes_of(array: PointerType) -> int:
    return math.prod(array.shape) * size_of(array.element)


def alignment_of(access: Type) -> int:
    """What the address of a load or a store in a kernel must be a multiple of."""
    size = size_of(part_of(access)) * (lanes_of(access) or 1)
    return min(size & -size, WIDEST_ACCESS)
