"""Run some groups of a launch together, one op at a time for all their threads.

A mask says which threads a branch or a loop has left running. That is one order of many that a
device may take, but races are found by what orders two accesses, not by which came first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from stepwell import Axiom, Function, Op, Region, Value
from stepwell.structure import call, check, if_, loop
from stepwell_gpu import threads
from stepwell_gpu.axioms import WARP
from stepwell_gpu.sim.memory import Array, KernelFault
from stepwell_gpu.sim.values import Doubtful, chosen, doubt_of, evaluator, plain

_PARTNERS: dict[str, Any] = {
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
    "index": lambda lane, index: index + 0 * lane,
}


class Code:
    """The functions of a module, and what has been prepared for their ops."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = {function.name: function for function in functions}
        self.used = {v for f in functions for op in f.body.walk() for v in op.operands}
        self.used |= {
            v for f in functions for op in f.body.walk() for r in op.regions for v in r.yields
        }
        self.evaluator = functools.cache(evaluator)


class Lockstep:
    """`steps` has the method for each op that does more than compute."""

    steps: ClassVar[dict[Axiom, Callable[..., Sequence[Any]]]]

    def __init__(self, code: Code, numbers: range, items: int) -> None:
        self.code, self.items = code, items
        self.threads = np.arange(numbers.start * items, numbers.stop * items)
        self.epochs = np.zeros(len(self.threads), np.int64)
        self.alive = self.active = np.ones(len(self.threads), bool)
        self.values: dict[Value, Any] = {}

    def run(self, region: Region, args: Sequence[Any] = ()) -> list[Any]:
        values = self.values
        values.update(zip(region.params, args, strict=True))
        for op in region.ops:
            operands = [values[operand] for operand in op.operands]
            if step := self.steps.get(op.axiom):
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


Lockstep.steps = {
    if_: Lockstep.branch,
    loop: Lockstep.repeat,
    call: Lockstep.invoke,
    check: Lockstep.stop_unless,
    threads.group: Lockstep.number,
    threads.item: Lockstep.number,
    threads.barrier: Lockstep.barrier,
    threads.shuffle: Lockstep.shuffle,
}
