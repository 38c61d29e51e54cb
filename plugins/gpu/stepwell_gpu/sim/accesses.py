"""The memory ops of simulated threads, each checked before it happens."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell import Op, Type
from stepwell_arith.types import dtype_of, is_complex, lanes_of, part_of, size_of
from stepwell_gpu import threads
from stepwell_gpu.axioms import SHARED
from stepwell_gpu.sim.lockstep import Code, Lockstep
from stepwell_gpu.sim.memory import Array, Block, Pointer, Races, Visitors
from stepwell_gpu.sim.values import COMPUTED, COPIED, Doubtful, plain
from stepwell_mem import axioms as mem

_UPDATES: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_VERBS = {"read": "reads", "write": "writes", "update": "atomically updates"}
_ZERO = np.zeros(1, np.int64)


def _cell_type(type: Type) -> tuple[np.dtype[Any], int | None]:
    """The dtype of the cells that an access touches, and their number if it has lanes."""
    return dtype_of(part_of(type)), 2 if is_complex(type) else lanes_of(type)


def _size(element: Type) -> int:
    return size_of(element) * (lanes_of(element) or 1)


class Groups(Lockstep):
    """`races` has an entry for each block that the launch may write."""

    def __init__(
        self, code: Code, numbers: range, items: int, races: dict[Block, dict[int, Races]]
    ) -> None:
        super().__init__(code, numbers, items)
        self.races = dict(races)

    def allocate(self, op: Op) -> Sequence[Any]:
        """Each group has its own part of a shared block, and each thread of a local one."""
        type = op.result.type
        size = math.prod(type.shape) * _size(type.element)
        pitch, sharers = -(-size // 16) * 16, self.items if type.space == SHARED else 1
        owners = np.arange(len(self.threads)) // sharers
        block = Block(pitch * (len(owners) // sharers), type.space)
        if type.space == SHARED:
            self.races[block] = {}
        return [Pointer(block, _ZERO, size, owners * pitch)]

    def constant(self, op: Op) -> Sequence[Any]:
        data = np.array(op.attrs["values"], dtype_of(op.result.type.element)).tobytes()
        return [Pointer(Block(len(data), "constant", data), _ZERO, len(data))]

    def lea(self, op: Op, pointer: Pointer, *indices: Any) -> Sequence[Any]:
        type, offset = op.operands[0].type, _ZERO
        for extent, index in zip(type.shape or (0,), indices, strict=True):
            offset = offset * extent + self._certain(op, index, "makes an address of")
        return [pointer._replace(offset=pointer.offset + offset * _size(type.element))]

    def _cells(self, op: Op, kind: str, pointer: Pointer, type: Type) -> Array:
        """The cells that the running threads access, once that is known to be allowed."""
        (dtype, lanes), block, offset = _cell_type(type), pointer.block, pointer.offset
        size, verb = dtype.itemsize, _VERBS[kind]
        is_inside = (offset >= 0) & (offset <= pointer.size - size * (lanes or 1))
        where = f"{pointer.size} bytes of {block.space} memory"
        self._require(op, is_inside, f"{verb} out of bounds, in a block of {where}")
        self._require(op, offset % threads.alignment_of(type) == 0, f"{verb} a misaligned {type}")
        cells = self._of_running(offset if pointer.base is None else offset + pointer.base) // size
        cells = cells + np.arange(lanes)[:, None] if lanes else cells
        if (races := self.races.get(block)) is not None and cells.size:
            numbers, epochs = (
                np.tile(x[self.active], lanes or 1) for x in (self.threads, self.epochs)
            )
            if size not in races:
                races[size] = Races(len(block.data) // size)
            if race := races[size].note(kind, cells.ravel(), Visitors(numbers, epochs, self.items)):
                at, rival, theirs = race
                cause = f"{verb} {block.space} memory that {self._name(rival)} {_VERBS[theirs]}"
                self._fail(op, numbers[at], f"races: it {cause}, with no barrier between them")
        return cells

    def _of_running(self, value: Array) -> Array:
        whole = np.broadcast_to(value, (*value.shape[:-1], len(self.active)))
        return whole if self.active.all() else whole[..., self.active]

    def _for_all(self, of_running: Array) -> Array:
        if of_running.shape[-1] == len(self.active):
            return of_running
        whole = np.zeros((*of_running.shape[:-1], len(self.active)), of_running.dtype)
        whole[..., self.active] = of_running
        return whole

    def load(self, op: Op, pointer: Pointer) -> Sequence[Any]:
        cells, block = self._cells(op, "read", pointer, op.result.type), pointer.block
        dtype, _ = _cell_type(op.result.type)
        value = self._for_all(block.data.view(dtype)[cells])
        if (known := block.are_known(cells, dtype.itemsize)).all():
            return [value]
        doubt = self._for_all(~known * np.int8(COPIED))
        if block.space == SHARED:
            self._require(op, doubt == 0, "reads uninitialized shared memory")
        return [Doubtful(value, doubt)]

    def store(self, op: Op, pointer: Pointer, value: Any) -> Sequence[Any]:
        cells, block = self._cells(op, "write", pointer, op.operands[1].type), pointer.block
        known: Any = True
        if type(value) is Doubtful:
            self._require(
                op, value.doubt < COMPUTED, "stores a value computed from uninitialized memory"
            )
            known = self._of_running(value.doubt) == 0
        stored = self._of_running(plain(value))
        block.data.view(stored.dtype)[cells] = stored
        block.set_known(cells, stored.itemsize, known)
        return ()

    def atomic(self, op: Op, pointer: Pointer, value: Any) -> Sequence[Any]:
        cells, block = self._cells(op, "update", pointer, op.result.type), pointer.block
        terms = self._of_running(self._certain(op, value, "atomically applies"))
        data, update = block.data.view(terms.dtype), _UPDATES.get(op.attrs["operation"])
        if update:
            is_unknown = self._for_all(~block.are_known(cells, terms.itemsize))
            self._require(op, ~is_unknown, "atomically updates uninitialized memory")
        block.set_known(cells, terms.itemsize, True)
        found = np.empty_like(terms)
        if op.result in self.code.used:
            for at, (cell, term) in enumerate(zip(cells, terms, strict=True)):
                found[at], data[cell] = data[cell], update(data[cell], term) if update else term
        elif update:
            update.at(data, cells, terms)
        else:
            data[cells] = terms
        return [self._for_all(found)]


Groups.steps = Lockstep.steps | {
    threads.shared: Groups.allocate,
    threads.atomic: Groups.atomic,
    mem.slot: Groups.allocate,
    mem.constant: Groups.constant,
    mem.lea: Groups.lea,
    mem.parts: lambda groups, op, pointer: [pointer],
    mem.load: Groups.load,
    mem.store: Groups.store,
}
