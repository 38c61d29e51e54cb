"""Loads and stores of chosen lanes, and the phase that takes them apart for other backends."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import (
    BOOL,
    Effect,
    Op,
    Phase,
    Replacement,
    Rewriter,
    Type,
    Value,
    axiom,
    require,
    rule,
)
from stepwell.structure import branch
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64, VectorType, dtype_of, with_element
from stepwell_arith.vectors import extract, pack
from stepwell_mem.axioms import lea, load, require_pointer, store
from stepwell_mem.memory import Pointer, uninitialized


def _require_lanes(pointer: Type, vector: Type, mask: Type, offsets: Sequence[Type]) -> Type:
    holds = arith.require_vector(vector).element is require_pointer(pointer).element
    require(holds, f"{pointer} does not point to the elements of {vector}")
    require(mask is with_element(vector, BOOL), "the mask must be a bool for each lane")
    require(offsets in ((), (with_element(vector, I64),)), "the offsets must be an i64 a lane")
    return vector


def _places(pointer: Pointer, mask: Any, offsets: Sequence[Any]) -> list[tuple[int, Pointer]]:
    steps = offsets[0] if offsets else range(len(mask))
    lanes = np.flatnonzero(mask).tolist()
    return [(lane, Pointer(pointer.block, pointer.offset + int(steps[lane]))) for lane in lanes]


@axiom("mem.load_lanes", effects=Effect.READ)
def load_lanes(pointer: Type, mask: Type, *offsets: Type, type: Type) -> Type:
    """Read the lanes where the mask holds: at these offsets, or else from consecutive elements.

    The other lanes touch no memory, and hold any value.
    """
    return _require_lanes(pointer, type, mask, offsets)


@load_lanes.semantics
def _(pointer: Pointer, mask: Any, *offsets: Any, type: VectorType) -> Any:
    lanes = uninitialized(type.lanes, dtype_of(type))
    for lane, place in _places(pointer, mask, offsets):
        lanes[lane] = place.window(1)[0]
    return lanes


@axiom("mem.store_lanes", effects=Effect.WRITE)
def store_lanes(pointer: Type, value: Type, mask: Type, *offsets: Type) -> None:
    """Write the lanes where the mask holds, first to last, where `load_lanes` would read them."""
    _require_lanes(pointer, value, mask, offsets)


@store_lanes.semantics
def _(pointer: Pointer, value: Any, mask: Any, *offsets: Any) -> tuple[()]:
    for lane, place in _places(pointer, mask, offsets):
        place.writable(1)[0] = value[lane]
    return ()


def _address(pointer: Value, offsets: Sequence[Value], lane: int) -> Value:
    return lea(pointer, extract(*offsets, lane=lane) if offsets else arith.constant(lane, I64))


@rule(load_lanes)
def load_each_lane(new: Rewriter, op: Op) -> Replacement:
    (pointer, mask, *offsets), element = new.all(op.operands), op.result.type.element

    def one(lane: int) -> Value:
        read = partial(load, _address(pointer, offsets, lane), type=element)
        return branch(extract(mask, lane=lane), read, partial(arith.constant, 0, element))[0]

    return pack(*map(one, range(mask.type.lanes)))


@rule(store_lanes)
def store_each_lane(new: Rewriter, op: Op) -> Replacement:
    pointer, value, mask, *offsets = new.all(op.operands)
    for lane in range(mask.type.lanes):
        write = partial(store.emit, _address(pointer, offsets, lane), extract(value, lane=lane))
        branch(extract(mask, lane=lane), write)
    return ()


LOWER_LANES = Phase(
    "mem.lower_lanes",
    "Read and write chosen lanes one at a time, for a backend that has no masks.",
    rules=[load_each_lane, store_each_lane],
    after=["buffer.lower_ptr"],
    before=["mem.sroa", "mem.add_mem"],
    removes=[load_lanes.name, store_lanes.name],
)
