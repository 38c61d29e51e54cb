"""Read what a compiled function has given, for an entry point to hand over."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell import Function, Port, Value
from stepwell.convention import ArrayResult, ports, spread
from stepwell_llvm import axioms as machine
from stepwell_llvm.emitter import real, record_offsets
from stepwell_llvm.record import WORD
from stepwell_llvm.words import read, word


class Row:
    """Words that hold these values, which carry the `ports`."""

    def __init__(self, row: Value, values: Sequence[Value], ports: Sequence[Port]) -> None:
        self.row, self.ports, offsets = row, ports, record_offsets(values)
        self._slots: list[Value] = [row + offsets[at.start] * WORD for at in spread(ports, values)]

    def slot(self, index: int) -> Value:
        return self._slots[index]

    def array(self, result: ArrayResult) -> tuple[Value, list[Value]]:
        """Its address, and its extents in the order in which the axes lie."""
        slot, shape = self.slot(result.index), self.ports[result.index].shape or ()
        if result.extents is not None:
            return read(slot), [read(self.slot(index)) for index in result.extents]
        unknown = (read(slot + position * WORD) for position in itertools.count(1))
        return read(slot), [next(unknown) if n is None else word(n) for n in shape]


class Results(Row):
    """`row` is room on the stack, for the function to fill."""

    def __init__(self, function: Function) -> None:
        values = real(function.body.yields)
        row = machine.scratch(words=record_offsets(values)[-1])
        super().__init__(row, values, ports(function)[1])
