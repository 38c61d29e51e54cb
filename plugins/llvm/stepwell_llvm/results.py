"""Read what a compiled function has given, for an entry point to hand over."""

from __future__ import annotations

import itertools

from stepwell import Function, Value
from stepwell.convention import ArrayResult, ports, spread
from stepwell_llvm import axioms as machine
from stepwell_llvm.emitter import real, record_offsets
from stepwell_llvm.record import WORD
from stepwell_llvm.words import read, word


class Results:
    """`row` is room on the stack, for the function to fill."""

    def __init__(self, function: Function) -> None:
        values, self.ports = real(function.body.yields), ports(function)[1]
        offsets = record_offsets(values)
        self.row = machine.scratch(words=offsets[-1])
        self._slots: list[Value] = [
            self.row + offsets[at.start] * WORD for at in spread(self.ports, values)
        ]

    def slot(self, index: int) -> Value:
        return self._slots[index]

    def array(self, result: ArrayResult) -> tuple[Value, list[Value]]:
        """Its address, and its extents in the order in which the axes lie."""
        slot, shape = self.slot(result.index), self.ports[result.index].shape or ()
        if result.extents is not None:
            return read(slot), [read(self.slot(index)) for index in result.extents]
        unknown = (read(slot + position * WORD) for position in itertools.count(1))
        return read(slot), [next(unknown) if n is None else word(n) for n in shape]
