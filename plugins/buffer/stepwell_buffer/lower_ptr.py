"""Turn each buffer into a pointer, followed by its run-time extents."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from stepwell import Context, Function, Op, Phase, Replacement, Rewriter, Type, Value, rule
from stepwell.ir import without_tokens
from stepwell.structure import check
from stepwell_affine.algebra import linearize, product
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_affine.ranges import GREATEST, at_most
from stepwell_arith.axioms import overflows
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType
from stepwell_mem import axioms as mem


class ToPointers(Rewriter):
    """Other plugins' rules for this phase get their operands from `pointer` and `extents`."""

    def convert(self, type: Type) -> Sequence[Type]:
        if not isinstance(type, BufferType):
            return (type,)
        return (mem.PointerType(type.element), *[INDEX] * type.shape.count(None))

    def pointer(self, old: Value, position: Value | None = None) -> Value:
        start = self.all([old])[0]
        return start if position is None else mem.lea(start, to_int(position))

    def extents(self, old: Value) -> list[Value]:
        unknown = iter(self.all([old])[1:])
        return [next(unknown) if n is None else index(n) for n in old.type.shape]

    def element(self, old: Value, coordinates: Sequence[Value]) -> Value:
        return self.pointer(old, linearize(self.all(coordinates), self.extents(old)))


def _with_extents(pointer: Value, type: BufferType, extents: Sequence[Value]) -> list[Value]:
    return [pointer, *(e for e, n in zip(extents, type.shape, strict=True) if n is None)]


@rule(buffer.alloc)
def lower_alloc(new: ToPointers, op: Op) -> Replacement:
    type, extents = op.result.type, new.all(op.operands)
    if op.attrs.get("stack"):
        slot = mem.slot(type=mem.PointerType(type.element, (math.prod(type.shape),)))
        return mem.lea(slot, to_int(index(0)))
    if not at_most(product(op.operands), GREATEST):
        _check_size(extents)
    pointer = mem.alloc(to_int(index(product(extents))), type=mem.PointerType(type.element))
    return _with_extents(pointer, type, extents)


def _check_size(extents: Sequence[Value]) -> None:
    count = to_int(extents[0])
    for extent in map(to_int, extents[1:]):
        fits = ~overflows(count, extent, operation="mul")
        check.emit(fits, error="MemoryError", message="the array is too large")
        count *= extent


@rule(buffer.constant)
def lower_constant(new: ToPointers, op: Op) -> Replacement:
    return mem.constant(values=op.attrs["data"], type=mem.PointerType(op.result.type.element))


@rule(buffer.free)
def lower_free(new: ToPointers, op: Op) -> Replacement:
    return mem.free.emit(new.pointer(op.operands[0]))


@rule(buffer.view)
def lower_view(new: ToPointers, op: Op) -> Replacement:
    return _with_extents(new.pointer(op.operands[0]), op.result.type, new.all(op.operands[1:]))


@rule(buffer.dim)
def lower_dim(new: ToPointers, op: Op) -> Replacement:
    return new.extents(op.operands[0])[int(op.attrs["axis"])]


@rule(buffer.read)
def lower_read(new: ToPointers, op: Op) -> Replacement:
    return mem.load(new.element(op.operands[0], op.operands[1:]), type=op.result.type)


@rule(buffer.write)
def lower_write(new: ToPointers, op: Op) -> Replacement:
    return mem.store.emit(new.element(op.operands[0], op.operands[2:]), new[op.operands[1]])


@rule(buffer.load)
def lower_load(new: ToPointers, op: Op) -> Replacement:
    position, *count = new.all(op.operands[1:])
    return mem.load(new.pointer(op.operands[0], position), *map(to_int, count), **op.attrs)


@rule(buffer.store)
def lower_store(new: ToPointers, op: Op) -> Replacement:
    value, position, *count = new.all(op.operands[1:])
    return mem.store.emit(new.pointer(op.operands[0], position), value, *map(to_int, count))


@rule(buffer.copy)
def lower_copy(new: ToPointers, op: Op) -> Replacement:
    count = to_int(index(product(new.extents(op.operands[0]))))
    return mem.memcpy.emit(*map(new.pointer, op.operands), count)


def _run(function: Function, context: Context) -> Function:
    boundary = {"takes": function.body.params, "gives": function.body.yields}
    recorded: dict[str, Any] = {}
    for name, values in boundary.items():
        found = [value.type.port for value in without_tokens(values)]
        if any(isinstance(value.type, BufferType) for value in values) and None not in found:
            recorded[name] = tuple(map(tuple, found))
    return ToPointers(context.rules).function(function, **recorded)


RULES = [
    lower_alloc,
    lower_constant,
    lower_free,
    lower_view,
    lower_dim,
    lower_read,
    lower_write,
    lower_load,
    lower_store,
    lower_copy,
]
LOWER_PTR = Phase(
    "buffer.lower_ptr",
    "Turn buffers into pointers.",
    _run,
    RULES,
    after=["buffer.free"],
    removes=[axiom.name for each in RULES for axiom in each.axioms],
    always=True,
)
