"""How scalars get from the device to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Op, Rewriter, Type, Value
from stepwell_affine.axioms import INDEX, from_int, to_int
from stepwell_arith.types import I64
from stepwell_buffer.axioms import BufferType, alloc, for_each
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import position, strided
from stepwell_gpu import axioms as gpu
from stepwell_gpu.grids import on_device


def downloaded(source: Value, **attrs: Any) -> Value:
    copy = alloc(*extents_of(source), type=BufferType(source.type.element, source.type.shape))
    gpu.buf_copy_to_host.emit(copy, source, **attrs)
    return copy


def element_from_device(source: Value, *at: Value) -> Value:
    return downloaded(strided(source, position(source, at), (), ()))[()]


def in_one_point(op: Op) -> Sequence[Value]:
    """Run an op as a kernel with no axes. Its results of each type come back in one copy."""
    groups: dict[Type, list[Value]] = {}
    for result in op.results:
        groups.setdefault(I64 if result.type is INDEX else result.type, []).append(result)
    cells = [on_device(type, [len(group)]) for type, group in groups.items()]

    def body() -> None:
        new = Rewriter()
        new.visit(op)
        for cell, group in zip(cells, groups.values(), strict=True):
            for at, result in enumerate(group):
                cell[at] = to_int(new[result]) if result.type is INDEX else new[result]

    for_each([], body)
    found = {
        result: from_int(cell[at]) if result.type is INDEX else cell[at]
        for cell, group in zip(map(downloaded, cells), groups.values(), strict=True)
        for at, result in enumerate(group)
    }
    return [found[result] for result in op.results]
