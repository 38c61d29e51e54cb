"""Emitters for memory. A bool takes a byte there, as in NumPy."""

from typing import Any

from stepwell import Op, Type, Value, rule
from stepwell_arith.types import U8, VectorType, kind_of, lanes_of, part_of, size_of, with_element
from stepwell_llvm.emit_arith import counting, shuffled, splatted
from stepwell_llvm.emitter import Emitter, llvm_type, real, suffix
from stepwell_llvm.record import OUT_OF_MEMORY
from stepwell_llvm.words import CACHE_LINE
from stepwell_mem import axioms as mem
from stepwell_mem.lanes import load_lanes, store_lanes


def _stored(type: Type) -> Any:
    return with_element(type, U8) if kind_of(type) == "b" else type


def _pointee(pointer: Value) -> str:
    text = llvm_type(_stored(pointer.type.element))
    for extent in reversed(pointer.type.shape):
        text = f"[{extent} x {text}]"
    return text


def _size(pointer: Value) -> str:
    return f"ptrtoint (ptr getelementptr ({_pointee(pointer)}, ptr null, i64 1) to i64)"


def alignment(type: Type) -> int:
    return 8 if isinstance(type, mem.PointerType) else size_of(part_of(type))


@rule(mem.alloc)
def emit_alloc(out: Emitter, op: Op) -> Any:
    args = ("ptr %call", out.typed(op.operands[0]), f"i64 {_size(op.result)}")
    block = out.call("noalias align 64 ptr", "stepwell_allocate", *args)
    out.exit_unless(out.value(f"icmp ne ptr {block}, null"), str(OUT_OF_MEMORY))
    return block


@rule(mem.free)
def emit_free(out: Emitter, op: Op) -> Any:
    out.call("void", "stepwell_free", "ptr %call", out.typed(op.operands[0]))
    return ()


@rule(mem.slot)
def emit_slot(out: Emitter, op: Op) -> Any:
    return out.alloca(_pointee(op.result))


@rule(mem.constant)
def emit_constant_data(out: Emitter, op: Op) -> Any:
    assert op.axiom.evaluate
    return out.constant_bytes("@sw.data", op.axiom.evaluate(**op.attrs).block.cells.tobytes(), 64)


@rule(mem.same)
def emit_same(out: Emitter, op: Op) -> Any:
    return out.value(f"icmp eq {out.typed(op.operands[0])}, {out[op.operands[1]]}")


@rule(mem.lea)
def emit_lea(out: Emitter, op: Op) -> Any:
    pointer, *indices = real(op.operands)
    path = "i64 0, " * bool(pointer.type.shape) + out.typed(*indices)
    return out.value(f"getelementptr {_pointee(pointer)}, {out.typed(pointer)}, {path}")


@rule(mem.parts)
def emit_parts(out: Emitter, op: Op) -> Any:
    return out[op.operands[0]]


@rule(mem.memcpy)
def emit_memcpy(out: Emitter, op: Op) -> Any:
    target, source, count = real(op.operands)
    size = out.value(f"mul {out.typed(count)}, {_size(target)}")
    args = (out.typed(target), out.typed(source), f"i64 {size}", "i1 false")
    out.call("void", "llvm.memcpy.p0.p0.i64", *args)
    return ()


def _mask(out: Emitter, count: Value, type: VectorType) -> str:
    """The typed mask of the first `count` lanes, compared at about the width of the data."""
    element = f"i{max(8 * size_of(type), 16)}"
    narrow = out[count] if element == "i64" else out.value(f"trunc {out.typed(count)} to {element}")
    limit = splatted(out, narrow, element, type.lanes)
    mask = out.value(
        f"icmp slt <{type.lanes} x {element}> {counting(element, type.lanes)}, {limit}"
    )
    return f"<{type.lanes} x i1> {mask}"


def _loaded(out: Emitter, value: str, type: Type) -> str:
    stored = llvm_type(_stored(type))
    return (
        value if kind_of(type) != "b" else out.value(f"icmp ne {stored} {value}, zeroinitializer")
    )


def _to_store(out: Emitter, value: Value) -> str:
    if kind_of(value.type) != "b":
        return out.typed(value)
    stored = llvm_type(_stored(value.type))
    return f"{stored} {out.value(f'zext {out.typed(value)} to {stored}')}"


def _masked(
    out: Emitter, type: Any, pointer: Value, mask: str, *offsets: Value, data: str = ""
) -> str:
    """Load the lanes under a typed mask, or with typed `data`, store them."""
    name, align = llvm_type(type), f"align {alignment(type)}"
    verb, place = "store" if data else "load", f"ptr {align} {out[pointer]}"
    if offsets:
        each = out.value(f"getelementptr {_pointee(pointer)}, {out.typed(pointer, *offsets)}")
        verb, place = "scatter" if data else "gather", f"<{type.lanes} x ptr> {align} {each}"
    symbol = f"llvm.masked.{verb}.{suffix(type)}.{f'v{type.lanes}' * len(offsets)}p0"
    if data:
        return out.call("void", symbol, data, place, mask)
    return out.call(name, symbol, place, mask, f"{name} zeroinitializer")


def _known_lanes(count: Value, type: Type) -> int:
    """Zero unless it is a constant that the vector has room for."""
    return count.constant if 0 < (count.constant or 0) <= (lanes_of(type) or 0) else 0


def _prefetch(out: Emitter, pointer: Value, type: Type, ahead: int) -> None:
    for offset in range(0, size_of(type) * (lanes_of(type) or 1), CACHE_LINE):
        line = out.value(f"getelementptr i8, {out.typed(pointer)}, i64 {ahead + offset}")
        for_reading, into_every_cache, as_data = "i32 0", "i32 3", "i32 1"
        out.call("void", "llvm.prefetch.p0", f"ptr {line}", for_reading, into_every_cache, as_data)


@rule(mem.load)
def emit_load(out: Emitter, op: Op) -> Any:
    pointer, *count = real(op.operands)
    type = _stored(op.result.type)
    source = f"{out.typed(pointer)}, align {alignment(type)}"
    if ahead := op.attrs.get("ahead"):
        _prefetch(out, pointer, type, ahead)
    if not count:
        value = out.value(f"load {llvm_type(type)}, {source}")
    elif known := _known_lanes(count[0], type):
        part = llvm_type(VectorType(type.element, known))
        # The rest are zeros: LLVM 22 miscompiles a select of a vector that repeats its last lane.
        lanes = [min(lane, known) for lane in range(type.lanes)]
        value = shuffled(
            out, f"{part} {out.value(f'load {part}, {source}')}", lanes, "zeroinitializer"
        )
    else:
        value = _masked(out, type, pointer, _mask(out, count[0], type))
    return _loaded(out, value, op.result.type)


@rule(mem.store)
def emit_store(out: Emitter, op: Op) -> Any:
    pointer, value, *count = real(op.operands)
    type, data = _stored(value.type), _to_store(out, value)
    target = f"{out.typed(pointer)}, align {alignment(type)}"
    if count and (known := _known_lanes(count[0], type)):
        part = llvm_type(VectorType(type.element, known))
        out.do(f"store {part} {shuffled(out, data, range(known))}, {target}")
    elif count:
        _masked(out, type, pointer, _mask(out, count[0], type), data=data)
    else:
        out.do(f"store {data}, {target}")
    return ()


@rule(load_lanes)
def emit_load_lanes(out: Emitter, op: Op) -> Any:
    (pointer, mask, *offsets), type = real(op.operands), op.result.type
    return _loaded(out, _masked(out, _stored(type), pointer, out.typed(mask), *offsets), type)


@rule(store_lanes)
def emit_store_lanes(out: Emitter, op: Op) -> Any:
    pointer, value, mask, *offsets = real(op.operands)
    _masked(
        out, _stored(value.type), pointer, out.typed(mask), *offsets, data=_to_store(out, value)
    )
    return ()
