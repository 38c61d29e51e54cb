"""This plugin's rules in `buffer.lower_ptr`: its ops on buffers become those on pointers."""

from __future__ import annotations

from stepwell import Op, Replacement, Value, rule
from stepwell_affine.algebra import product
from stepwell_affine.axioms import index, to_int
from stepwell_buffer.axioms import flat_array, is_buffer
from stepwell_buffer.lower_ptr import ToPointers, with_extents
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_mem import axioms as mem

_ON_POINTERS = {
    gpu.buf_alloc_copy: gpu.alloc_copy,
    gpu.buf_mirror: gpu.mirror,
    gpu.buf_copy_to_device: gpu.copy_to_device,
    gpu.buf_copy_to_host: gpu.copy_to_host,
}


def _count(new: ToPointers, old: Value) -> Value:
    return to_int(index(product(new.extents(old))))


@rule(gpu.buf_alloc_copy, gpu.buf_mirror)
def lower_upload(new: ToPointers, op: Op) -> Replacement:
    source, *stream = op.operands
    operands = new.pointer(source), _count(new, source), *new.all(stream)
    pointer = _ON_POINTERS[op.axiom](*operands, **op.attrs)
    return with_extents(pointer, op.result.type, new.extents(source))


@rule(gpu.buf_copy_to_device, gpu.buf_copy_to_host)
def lower_transfer(new: ToPointers, op: Op) -> Replacement:
    target, source, *stream = op.operands
    operands = new.pointer(target), new.pointer(source), _count(new, source), *new.all(stream)
    return _ON_POINTERS[op.axiom].emit(*operands, **op.attrs)


@rule(gpu.address)
def lower_address(new: ToPointers, op: Op) -> Replacement:
    return gpu.address(new.pointer(op.operands[0])) if is_buffer(op.operands[0]) else None


@rule(threads.shared)
def lower_shared(new: ToPointers, op: Op) -> Replacement:
    if not is_buffer(op.result):
        return None
    return mem.lea(threads.shared(type=flat_array(op.result.type)), to_int(index(0)))


@rule(threads.buf_atomic)
def lower_atomic(new: ToPointers, op: Op) -> Replacement:
    value, *at = new.all(op.operands[1:])
    return threads.atomic(new.element(op.operands[0], at), value, **op.attrs)


RULES = [lower_upload, lower_transfer, lower_address, lower_shared, lower_atomic]
