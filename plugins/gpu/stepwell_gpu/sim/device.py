"""The simulated device. It does each piece of work at once, whatever the stream."""

from __future__ import annotations

import bisect
import ctypes
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stepwell import Function, Module, Value
from stepwell_arith.types import dtype_of
from stepwell_gpu import threads
from stepwell_gpu.axioms import GLOBAL
from stepwell_gpu.device import host_bytes
from stepwell_gpu.outline import base_of
from stepwell_gpu.sim.accesses import Groups
from stepwell_gpu.sim.lockstep import Code
from stepwell_gpu.sim.memory import Block, KernelFault, Pointer, Races
from stepwell_mem import axioms as mem

_FIRST_ADDRESS = 1 << 60  # no process has such an address, so the host cannot follow one by mistake
_THREADS_AT_ONCE = 1 << 15


class _Kernel:
    def __init__(self, code: Code, function: Function) -> None:
        self.code, self.function = code, function
        writes = (op for op in function.body.walk() if op.axiom in (mem.store, threads.atomic))
        bases = {base_of(op.operands[0]) for op in writes if op.operands[0].type.space == GLOBAL}
        params = {*function.body.params}
        self.written = bases if bases <= params else params

    def require_distinct(self, args: Sequence[Any]) -> None:
        """LLVM takes this promise on trust, so breaking it would show only on hardware."""
        params = zip(self.function.body.params, args, strict=True)
        places = {p: (arg.block, int(arg.offset[0])) for p, arg in params if type(arg) is Pointer}
        counts = Counter(places.values())
        if self.function.attrs.get("distinct") and any(
            counts[places[p]] > 1 for p in self.written & places.keys()
        ):
            raise KernelFault(
                f"{self.function.name} writes memory that it also has by another name"
            )


class SimulatedDevice:
    """A `Device`. `blocks` is the memory in use, by address."""

    ordinal, stream, launcher = 0, 1 << 8, 0

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self._starts: list[int] = []
        self._next_address, self._streams = _FIRST_ADDRESS, itertools.count(self.stream + 1)
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def allocate(self, size: int, stream: int) -> int:
        address, block = self._next_address, Block(size, GLOBAL)
        self._next_address += (size // 256 + 2) * 256
        self.blocks[address] = block
        self._starts.append(address)
        return address

    def free(self, address: int, stream: int) -> None:
        if self.blocks.pop(address, None) is None:
            raise KernelFault("memory is freed that is not allocated")
        self._starts.remove(address)

    def _find(self, address: int, size: int = 0) -> tuple[Block, int]:
        """The block that has these bytes, and their offset in it."""
        at = bisect.bisect_right(self._starts, address)
        start = self._starts[at - 1] if at else None
        if start is None or address - start + size > self.blocks[start].size:
            raise KernelFault(f"{size} bytes at {address:#x} are not in allocated device memory")
        return self.blocks[start], address - start

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        block, offset = self._find(target, size)
        block.write(offset, host_bytes(source, size))

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        block, offset = self._find(source, size)
        host_bytes(target, size)[:] = block.read(offset, size)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        (to, at), (of, start) = self._find(target, size), self._find(source, size)
        to.write(at, of.data[start : start + size], of.known[start : start + size])

    def create_stream(self) -> int:
        return next(self._streams)

    def destroy_stream(self, stream: int) -> None:
        """A stream holds nothing."""

    def synchronize(self, stream: int | None) -> None:
        """No work is ever left."""

    def load(self, code: Module, names: list[str]) -> list[_Kernel]:
        prepared = Code(code.functions)
        return [_Kernel(prepared, prepared.functions[name]) for name in names]

    def _argument(self, param: Value, place: int) -> Any:
        if not isinstance(param.type, mem.PointerType):
            dtype = dtype_of(param.type)
            return host_bytes(place, dtype.itemsize).view(dtype).copy()
        block, offset = self._find(ctypes.c_uint64.from_address(place).value)
        return Pointer(block, np.array([offset]), block.size)

    def launch(self, kernel: _Kernel, groups: int, items: int, table: int, stream: int) -> None:
        body = kernel.function.body
        places = (ctypes.c_uint64 * len(body.params)).from_address(table)
        args = list(map(self._argument, body.params, places))
        written = (
            arg for param, arg in zip(body.params, args, strict=True) if param in kernel.written
        )
        races: dict[Block, dict[int, Races]] = {a.block: {} for a in written if type(a) is Pointer}
        kernel.require_distinct(args)
        with np.errstate(all="ignore"):
            for numbers in self.batches(groups, items):
                Groups(kernel.code, numbers, items, races).run(body, args)

    def batches(self, groups: int, items: int) -> Iterable[range]:
        """The groups that run together, in turn."""
        size = _THREADS_AT_ONCE // items
        return (range(first, min(first + size, groups)) for first in range(0, groups, size))


@functools.cache
def simulated_device() -> SimulatedDevice:
    return SimulatedDevice()
