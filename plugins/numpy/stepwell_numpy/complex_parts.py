"""`z.real` and `z.imag` of a complex array: copies, except that `z.real[key] = v` reaches `z`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from stepwell import Value
from stepwell_arith.axioms import complex_
from stepwell_arith.complexes import parts
from stepwell_numpy import indexing, memory
from stepwell_numpy.values import Array


def _copied(whole: Array, number: int) -> Array:
    read, order = memory.reader(whole), memory.memory_order([whole])
    return memory.create(whole.extents, lambda at: parts(read(at))[number], order)


def part_of(whole: Array, number: int) -> Array:
    part = replace(memory.linked(_copied(whole, number), whole), writeable=whole.writeable)
    part.base.part_of = part, whole, number
    return part


def set_item(array: Array, key: Any, value: Any) -> None:
    """`indexing.set_item`, which goes to the complex array if this is one of its parts."""
    part, whole, number = array.base.part_of or (None, array, 0)
    if part is not array or not array.writeable:
        indexing.set_item(array, key, value)
        return
    target = indexing.window(whole, key)
    changed = _copied(target, number)
    is_element = not isinstance(indexing.get_item(whole, key), Array)
    indexing.set_item(changed, () if is_element else ..., value)
    old, new = memory.reader(target), memory.reader(changed)

    def element(at: memory.Point) -> Value:
        x, y = parts(old(at))
        return complex_(x, new(at)) if number else complex_(new(at), y)

    memory.store(target, element)
