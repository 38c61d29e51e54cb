"""Turn each buffer into a pointer to its memory, followed by its run-time extents.

A strided buffer adds its run-time strides, then the offset of its first element.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import (
    Context,
    Function,
    Op,
    Phase,
    Region,
    Replacement,
    Rewriter,
    Shape,
    Type,
    Value,
    rule,
)
from stepwell.ir import without_tokens
from stepwell.structure import call, check
from stepwell_affine.algebra import product
from stepwell_affine.axioms import INDEX, from_int, index, to_int, within
from stepwell_affine.loops import for_range
from stepwell_affine.ranges import GREATEST, MAX_EXTENT, at_most
from stepwell_arith.axioms import overflows
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, flat_array, is_buffer
from stepwell_buffer.callbacks import callback, ports_of
from stepwell_buffer.literals import LITERALS, expand_literals
from stepwell_buffer.strides import dense_strides, position
from stepwell_mem import axioms as mem
from stepwell_mem import callbacks as mem_callbacks
from stepwell_mem import lanes


class ToPointers(Rewriter):
    """Other plugins' rules for this phase take old buffers apart with `pointer`, `element`,
    `extents` and `strides`, and give a dense buffer as `with_extents` does."""

    only_renames = True

    def convert(self, type: Type) -> Sequence[Type]:
        if not isinstance(type, BufferType):
            return (type,)
        layout = type.shape if type.is_dense else (*type.shape, *type.strides, None)
        return (type.pointer, *[INDEX] * layout.count(None))

    def is_untouched(self, op: Op) -> bool:
        calls = [region for region in op.regions if call in region.axioms]
        return super().is_untouched(op) and not any(map(_holds_buffers, calls))

    def memory(self, old: Value) -> Value:
        """The start of the allocation."""
        return self.all([old])[0]

    def offset(self, old: Value) -> Value:
        return index(0) if old.type.is_dense else self.all([old])[-1]

    def pointer(self, old: Value, position: Value | None = None) -> Value:
        """The address of the buffer's first element, or of one at a position from there."""
        if not old.type.is_dense:
            position = self.offset(old) + (0 if position is None else position)
        return self.memory(old) if position is None else mem.lea(self.memory(old), to_int(position))

    def extents(self, old: Value) -> list[Value]:
        return _completed(old.type.shape, self.all([old])[1:])

    def strides(self, old: Value) -> list[Value]:
        if old.type.is_dense:
            return dense_strides(self.extents(old))
        return _completed(old.type.strides, self.all([old])[1 + old.type.shape.count(None) :])

    def element(self, old: Value, coordinates: Sequence[Value]) -> Value:
        """The address of the element at these new coordinates."""
        return self.pointer(old, position(old, coordinates, self.extents, self.strides))


def _completed(constants: Shape, others: Sequence[Value]) -> list[Value]:
    unknown = iter(others)
    return [next(unknown) if n is None else index(n) for n in constants]


def _unknown(constants: Shape, values: Sequence[Value]) -> list[Value]:
    return [value for value, n in zip(values, constants, strict=True) if n is None]


def with_extents(pointer: Value, type: BufferType, extents: Sequence[Value]) -> list[Value]:
    """What stands for a dense buffer."""
    return [pointer, *_unknown(type.shape, extents)]


@rule(buffer.alloc)
def lower_alloc(new: ToPointers, op: Op) -> Replacement:
    type, extents = op.result.type, new.all(op.operands)
    if op.attrs.get("stack"):
        return mem.lea(mem.slot(type=flat_array(type)), to_int(index(0)))
    if not at_most(product(op.operands), GREATEST):
        _check_size(extents)
    return with_extents(
        mem.alloc(to_int(index(product(extents))), type=type.pointer), type, extents
    )


def _check_size(extents: Sequence[Value]) -> None:
    count = to_int(extents[0])
    for extent in map(to_int, extents[1:]):
        fits = ~overflows(count, extent, operation="mul")
        check.emit(fits, error="MemoryError", message="the array is too large")
        count *= extent


@rule(buffer.constant, buffer.absent)
def lower_constant(new: ToPointers, op: Op) -> Replacement:
    type = op.result.type
    pointer = mem.constant(values=op.attrs.get("data", ()), type=type.pointer)
    return with_extents(pointer, type, [index(0)] * len(type.shape))


@rule(buffer.free)
def lower_free(new: ToPointers, op: Op) -> Replacement:
    return mem.free.emit(new.memory(op.operands[0]))


@rule(buffer.shares_memory)
def lower_shares_memory(new: ToPointers, op: Op) -> Replacement:
    return mem.same(*map(new.memory, op.operands))


@rule(buffer.view)
def lower_view(new: ToPointers, op: Op) -> Replacement:
    source, type, layout = op.operands[0], op.result.type, new.all(op.operands[1:])
    rank = len(type.shape)
    memory, offset = new.memory(source), new.offset(source)
    if type.element is not source.type.element:
        memory, offset = mem.parts(memory), offset * 2
    parts = with_extents(memory, type, layout[len(layout) - rank :])
    if type.is_dense:
        return parts
    return [*parts, *_unknown(type.strides, layout[1 : 1 + rank]), offset + layout[0]]


@rule(buffer.dim)
def lower_dim(new: ToPointers, op: Op) -> Replacement:
    return new.extents(op.operands[0])[int(op.attrs["axis"])]


@rule(buffer.stride)
def lower_stride(new: ToPointers, op: Op) -> Replacement:
    return new.strides(op.operands[0])[int(op.attrs["axis"])]


@rule(buffer.read)
def lower_read(new: ToPointers, op: Op) -> Replacement:
    return mem.load(new.element(op.operands[0], new.all(op.operands[1:])), type=op.result.type)


@rule(buffer.write)
def lower_write(new: ToPointers, op: Op) -> Replacement:
    value, *at = new.all(op.operands[1:])
    return mem.store.emit(new.element(op.operands[0], at), value)


@rule(buffer.load)
def lower_load(new: ToPointers, op: Op) -> Replacement:
    position, *count = new.all(op.operands[1:])
    return mem.load(new.pointer(op.operands[0], position), *map(to_int, count), **op.attrs)


@rule(buffer.store)
def lower_store(new: ToPointers, op: Op) -> Replacement:
    value, position, *count = new.all(op.operands[1:])
    return mem.store.emit(new.pointer(op.operands[0], position), value, *map(to_int, count))


@rule(buffer.load_lanes, buffer.store_lanes)
def lower_lanes(new: ToPointers, op: Op) -> Replacement:
    position, *rest = new.all(op.operands[1:])
    counterpart = lanes.load_lanes if op.results else lanes.store_lanes
    return counterpart.emit(new.pointer(op.operands[0], position), *rest, **op.attrs)


@rule(buffer.copy)
def lower_copy(new: ToPointers, op: Op) -> Replacement:
    """A memcpy of the last axes that are dense in both buffers, in loops over the others."""
    extents = new.extents(op.operands[0])
    dense = dense_strides(extents)
    strides = [new.strides(side) for side in op.operands if not side.type.is_dense]
    scattered = [axis for each in strides for axis, n in enumerate(each) if n is not dense[axis]]
    depth = max(scattered, default=-1) + 1

    def nest(*at: Value) -> None:
        if len(at) < depth:
            for_range(0, extents[len(at)], lambda i: nest(*at, i))
            return
        first = [*at, *[index(0)] * (len(extents) - depth)]
        target, source = (new.element(side, first) for side in op.operands)
        if depth == len(extents):
            mem.store.emit(target, mem.load(source, type=source.type.element))
        else:
            mem.memcpy.emit(target, source, to_int(index(product(extents[depth:]))))

    nest()
    return ()


@rule(callback)
def lower_callback(new: ToPointers, op: Op) -> Replacement:
    takes, gives = (tuple(map(tuple, ports)) for ports in ports_of(op))
    args = [to_int(arg) if arg.type is INDEX else arg for arg in new.all(op.operands)]
    name = op.attrs["callback"]
    found = mem_callbacks.callback.emit(*args, callback=name, takes=takes, gives=gives)
    return [
        within(from_int(value), index(0), index(MAX_EXTENT)) if type is INDEX else value
        for value, type in zip(found, new.converted(op.results), strict=True)
    ]


def _holds_buffers(region: Region) -> bool:
    results = (result for op in region.walk() for result in op.results)
    return any(map(is_buffer, region.params)) or any(map(is_buffer, results))


def _run(function: Function, context: Context) -> Function:
    has_rules = any(not function.body.axioms.isdisjoint(each.axioms) for each in context.rules)
    if not (has_rules or _holds_buffers(function.body)):
        return function
    function = expand_literals(function)
    boundary = {"takes": function.body.params, "gives": function.body.yields}
    recorded: dict[str, Any] = {}
    for name, values in boundary.items():
        found = [value.type.port for value in without_tokens(values)]
        if any(map(is_buffer, values)) and None not in found:
            recorded[name] = tuple(map(tuple, found))
    return ToPointers(context.rules).function(function, **recorded)


RULES = [
    lower_alloc,
    lower_constant,
    lower_free,
    lower_view,
    lower_shares_memory,
    lower_dim,
    lower_stride,
    lower_read,
    lower_write,
    lower_load,
    lower_store,
    lower_lanes,
    lower_copy,
    lower_callback,
]
LOWER_PTR = Phase(
    "buffer.lower_ptr",
    "Turn buffers into pointers.",
    _run,
    RULES,
    after=["buffer.free"],
    removes=[axiom.name for each in (*RULES, *LITERALS) for axiom in each.axioms],
    always=True,
)
