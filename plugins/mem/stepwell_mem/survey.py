"""Find the slots whose every use is a known access to a known element."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from stepwell import Function, Op, Region, Value
from stepwell.structure import is_control
from stepwell_mem.slots import MAKES_SLOTS, USES_POINTER, Address, Hint, Load, Store, Use
from stepwell_mem.tokens import has_tokens


class Cell(NamedTuple):
    slot: Value
    offset: int


class Survey:
    """One pass over a function, for slots with a number of elements in `sizes`.

    `slots` holds those that are used and that no use refuses, with the offsets that are accessed.
    `inside` holds, for an op with regions, the slots used there and whether it stores to them.
    """

    def __init__(self, function: Function, sizes: range) -> None:
        self.sizes = sizes
        self.slots: dict[Value, set[int]] = {}
        self.uses: dict[Op, tuple[Use, Cell]] = {}
        self.inside: dict[Op, dict[Value, bool]] = {}
        self._makers = {axiom for axiom in function.body.axioms if axiom in MAKES_SLOTS}
        self._cells: dict[Value, Cell] = {}
        self._refused: set[Value] = set()
        if self._makers and not has_tokens(function):
            self._region(function.body, {})
        for slot in self._refused:
            self.slots.pop(slot, None)

    def use_by(self, op: Op) -> tuple[Use, Cell] | None:
        """What the op does to one of `slots`."""
        found = self.uses.get(op)
        return found if found and found[1].slot in self.slots else None

    def reaches_into(self, op: Op) -> bool:
        """Whether the op's regions use one of `slots`."""
        return op in self.inside and not self.slots.keys().isdisjoint(self.inside[op])

    def _region(self, region: Region, used: dict[Value, bool]) -> None:
        pointers = self._cells.keys()
        for op in region.ops:
            if op.regions:
                self._nest(op, used)
            elif not pointers.isdisjoint(op.operands):
                self._use(op, used)
            if makes := MAKES_SLOTS.get(op.axiom):
                for slot in makes(op):
                    if math.prod(slot.type.shape) in self.sizes:
                        self._cells[slot] = Cell(slot, 0)
        self._refuse(region.yields)

    def _nest(self, op: Op, used: dict[Value, bool]) -> None:
        # Nothing says when, how often or on which thread other ops run their regions.
        self._refuse(op.operands if is_control(op) else op.uses)
        inner = self.inside[op] = {}
        for region in op.regions:
            captures_slot = not self._cells.keys().isdisjoint(region.captures)
            if captures_slot or not self._makers.isdisjoint(region.axioms):
                self._region(region, inner)
        for slot, stores in inner.items():
            used[slot] = stores or used.get(slot, False)

    def _use(self, op: Op, used: dict[Value, bool]) -> None:
        ask = USES_POINTER.get(op.axiom)
        use = ask(op) if ask else None
        if use is None or use.pointer not in self._cells:
            self._refuse(op.operands)
            return
        self._refuse(value for value in op.operands if value is not use.pointer)
        slot, start = self._cells[use.pointer]
        cell = Cell(slot, start + use.offset)
        if not (0 <= cell.offset < math.prod(slot.type.shape) and _keeps_type(op, use, slot)):
            self._refused.add(slot)
            return
        self.uses[op] = use, cell
        used[slot] = isinstance(use, Store) or used.get(slot, False)
        accessed = self.slots.setdefault(slot, set())
        if isinstance(use, Address):
            self._cells[op.result] = cell
        elif not isinstance(use, Hint):
            accessed.add(cell.offset)

    def _refuse(self, values: Iterable[Value]) -> None:
        self._refused.update(self._cells[value].slot for value in values if value in self._cells)


def _keeps_type(op: Op, use: Use, slot: Value) -> bool:
    element = slot.type.element
    if isinstance(use, Load):
        return op.result.type is element
    if isinstance(use, Store):
        return use.value.type is element
    return isinstance(use, Hint) or op.result.type.element is element
