"""Make a real list of a growing one, once the call has returned its columns and pools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import Value
from stepwell_affine.axioms import index
from stepwell_numpy import memory
from stepwell_numpy.objects import rebuilt_object
from stepwell_numpy.runs import PackedArray, PackedContainer, PackedNumbers
from stepwell_numpy.templates import Fixed, Items, ScalarSlot, Template, Union
from stepwell_numpy.texts import Text
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Compound,
    Instance,
    Run,
    Scalar,
    is_constant,
    parts_of,
)

type Get = Callable[[Sequence[Any], int], Any]
"""Makes the item at a position, from the real values of what is exported."""


def unpacker(run: Run) -> tuple[tuple[Any, ...], int, Callable[[Sequence[Any]], list[Any]]]:
    """What to export, how many of the first of those are read, and what makes the list of them."""
    memory.require_fresh(run.token)
    columns = [_part(column, run.start, run.length) for column in run.columns]
    maker = _Maker([*columns, Scalar(int, run.length)], run)
    get, count = maker.getter(run.item), len(columns)
    if isinstance(run.item, ScalarSlot):
        kind = run.item.kind
        return (columns[0],), 1, lambda given: _numbers(given[0], kind)
    read = len(maker.exported) if maker.reads_arrays else count
    return tuple(maker.exported), read, lambda given: [get(given, at) for at in range(given[count])]


def _part(tensor: Value, start: Value, count: Value) -> Array:
    return memory.create([count], lambda at: tensor[start + at[0]])


def _numbers(array: Any, kind: type) -> list[Any]:
    found: list[Any] = array.tolist() if kind in PYTHON_NUMBERS else list(array.view(kind))
    return found


class _Maker:
    def __init__(self, exported: list[Any], run: Run) -> None:
        self.exported, self.columns = exported, itertools.count()
        self.reads_arrays = False
        self.pools = {
            dtype: self._export(_part(pool, index(0), used))
            for dtype, (pool, used) in run.pools.items()
        }

    def _export(self, value: Any) -> int:
        self.exported.append(value)
        return len(self.exported) - 1

    def getter(self, template: Template) -> Get:
        if isinstance(template, Fixed):
            return self._fixed(template.value)
        if isinstance(template, Items):
            return self._built(template.kind, [self.getter(each) for each in template.items])
        column = next(self.columns)
        if isinstance(template, ScalarSlot):
            kind = template.kind
            return lambda given, at: kind(given[column][at])
        assert isinstance(template, Union)
        options = [self.getter(each) for each in template.options]
        return lambda given, at: options[given[column][at]](given, at)

    def _fixed(self, value: Any) -> Get:
        if isinstance(value, Compound):
            return self._built((type(value), value.label), [*map(self._fixed, value.parts)])
        if isinstance(value, tuple) and not is_constant(value):
            return self._built((type(value), None), [*map(self._fixed, parts_of(value))])
        position = self._export(value)
        return lambda given, at: given[position]

    def _built(self, kind: Sequence[Any], parts: Sequence[Get]) -> Get:
        container, label, *_ = kind
        if container is PackedArray:
            pool = self.pools.get(label)

            def array(given: Sequence[Any], at: int) -> Any:
                start, *shape = (get(given, at) for get in parts)
                return given[pool or 0][start : start + math.prod(shape)].reshape(shape)

            return array
        makers: dict[type, Callable[[list[Any]], Any]] = {
            PackedNumbers: lambda made: _numbers(made[0], label),
            PackedContainer: lambda x: x if label is list else dict(zip(label, x, strict=True)),
            Instance: lambda made: rebuilt_object(label, *made),
            Text: lambda made: label(*made),
        }
        if container not in makers and not issubclass(container, tuple):
            refuse("returning a list of these items is not supported")
        self.reads_arrays |= container in (PackedNumbers, Text)
        make = makers.get(container) or getattr(container, "_make", tuple)
        return lambda given, at: make([get(given, at) for get in parts])
