"""Run some groups of a launch together, one op at a time for all their threads.

A mask says which threads a branch or a loop has left running. That is one order of many that a
device may take, but races are found by what orders two accesses, not by which came first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from stepwell import Axiom, Function, Op, Region, Type, Value
from stepwell.structure import call, check, if_, loop
from stepwell_arith.types import dtype_of, is_complex, lanes_of, part_of, size_of
from stepwell_gpu import threads
from stepwell_gpu.axioms import SHARED, WARP
from stepwell_gpu.sim.memory import Array, Block, KernelFault, Pointer, Races, Visitors
from stepwell_gpu.sim.values import COMPUTED, COPIED, Doubtful, chosen, doubt_of, evaluator, plain
from stepwell_mem import axioms as mem

_UPDATES: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_PARTNERS: dict[str, Any] = {
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
    "index": lambda lane, index: index + 0 * lane,
}
_VERBS = {"read": "reads", "write": "writes", "update": "atomically updates"}
_ZERO = np.zeros(1, np.int64)


class Code:
    """The functions of a module, and what has been prepared for their ops."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = {function.name: function for function in functions}
        self.used = {v for f in functions for op in f.body.walk() for v in op.operands}
        self.used |= {
            v for f in functions for op in f.body.walk() for r in op.regions for v in r.yields
        }
        self.evaluator = functools.cache(evaluator)


def _cell_type(type: Type) -> tuple[np.dtype[Any], int | None]:
    """The dtype of the cells that an access touches, and their number if it has lanes."""
    return dtype_of(part_of(type)), 2 if is_complex(type) else lanes_of(type)


def _size(element: Type) -> int:
    return size_of(element) * (lanes_of(element) or 1)


class Groups:
    """`races` has an entry for each block that the launch may write."""

    def __init__(
        self, code: Code, numbers: range, items: int, races: dict[Block, dict[int, Races]]
    ) -> None:
        self.code, self.items, self.races = code, items, dict(races)
        self.threads = np.arange(numbers.start * items, numbers.stop * items)
        self.epochs = np.zeros(len(self.threads), np.int64)
        self.alive = self.active = np.ones(len(self.threads), bool)
        self.values: dict[Value, Any] = {}

    def run(self, region: Region, args: Sequence[Any] = ()) -> list[Any]:
        values = self.values
        values.update(zip(region.params, args, strict=True))
        for op in region.ops:
            operands = [values[operand] for operand in op.operands]
            if step := _STEPS.get(op.axiom):
                values.update(zip(op.results, step(self, op, *operands), strict=True))
            else:
                values[op.result] = self.code.evaluator(op)(*operands)
        return [values[value] for value in region.yields]

    def _fail(self, op: Op, thread: Any, cause: str) -> NoReturn:
        raise KernelFault(f"{self._name(thread)} {cause}", op.location)

    def _name(self, thread: Any) -> str:
        return "thread {1} of group {0}".format(*divmod(int(thread), self.items))

    def _require(self, op: Op, holds: Array, cause: str) -> None:
        """Of every running thread, in all lanes."""
        broken = self.active & ~(holds.all(axis=0) if holds.ndim > 1 else holds)
        if broken.any():
            self._fail(op, self.threads[broken.argmax()], cause)

    def _certain(self, op: Op, value: Any, use: str) -> Any:
        if type(value) is Doubtful:
            self._require(op, value.doubt == 0, f"{use} a value from uninitialized memory")
        return plain(value)

    def _masked(self, mask: Array, region: Region, args: Sequence[Any] = ()) -> list[Any]:
        outer, alive, self.active = self.active, self.alive, mask
        results = self.run(region, args)
        self.active = outer if alive is self.alive else outer & self.alive
        return results

    def branch(self, op: Op, condition: Any) -> Sequence[Any]:
        holds = self._certain(op, condition, "branches on")
        masks = self.active & holds, self.active & ~holds
        if not (masks[0].any() and masks[1].any()):
            return self.run(op.regions[int(masks[1].any())])
        sides = map(self._masked, masks, op.regions)
        return [chosen(holds, *pair) for pair in zip(*sides, strict=True)]

    def repeat(self, op: Op, *initial: Any) -> Sequence[Any]:
        carried, running, is_whole = list(initial), self.active, True
        while running.any():
            again, *following = self._masked(running, op.regions[0], carried)
            pairs = zip(following, carried, strict=True)
            carried = following if is_whole else [chosen(running, *pair) for pair in pairs]
            if type(again) is Doubtful:
                self._certain(op, Doubtful(again.value, again.doubt * running), "loops on")
            running = running & plain(again) & self.alive
            is_whole = is_whole and np.array_equal(running, self.active)
        return carried

    def invoke(self, op: Op, *args: Any) -> Sequence[Any]:
        return self.run(self.code.functions[op.attrs["callee"]].body, args)

    def stop_unless(self, op: Op, holds: Any) -> Sequence[Any]:
        self.alive = self.alive & (self._certain(op, holds, "checks") | ~self.active)
        self.active = self.active & self.alive
        return ()

    def number(self, op: Op) -> Sequence[Any]:
        group, item = np.divmod(self.threads, self.items)
        return [group if op.axiom is threads.group else item]

    def _require_together(self, op: Op, size: int, cause: str) -> None:
        is_absent = (self.alive & ~self.active).reshape(-1, size).any(axis=1)
        self._require(op, np.repeat(~is_absent, size), cause)

    def barrier(self, op: Op) -> Sequence[Any]:
        self._require_together(op, self.items, "waits at a barrier that others do not reach")
        self.epochs = self.epochs + self.active
        return ()

    def shuffle(self, op: Op, value: Any, distance: Any) -> Sequence[Any]:
        self._require_together(op, WARP, "shuffles while others of its warp do not")
        lane = self.threads % WARP
        partner = _PARTNERS[op.attrs["mode"]](
            lane, self._certain(op, distance, "shuffles by") % WARP
        )
        source = np.arange(len(lane)) + np.where(
            (partner >= 0) & (partner < WARP), partner - lane, 0
        )
        found = np.broadcast_to(plain(value), lane.shape)[source]
        doubt = np.maximum(np.broadcast_to(doubt_of(value), lane.shape), ~self.alive)[source]
        return [Doubtful(found, doubt) if doubt.any() else found]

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


_STEPS: dict[Axiom, Callable[..., Sequence[Any]]] = {
    if_: Groups.branch,
    loop: Groups.repeat,
    call: Groups.invoke,
    check: Groups.stop_unless,
    threads.group: Groups.number,
    threads.item: Groups.number,
    threads.barrier: Groups.barrier,
    threads.shuffle: Groups.shuffle,
    threads.shared: Groups.allocate,
    threads.atomic: Groups.atomic,
    mem.slot: Groups.allocate,
    mem.constant: Groups.constant,
    mem.lea: Groups.lea,
    mem.parts: lambda groups, op, pointer: [pointer],
    mem.load: Groups.load,
    mem.store: Groups.store,
}
