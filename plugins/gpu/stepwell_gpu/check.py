"""Reject what a device cannot do, before any of it is emitted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepwell import Context, Function, IRError, Op, Region, Value
from stepwell.errors import raise_all
from stepwell.structure import CALLS, CARRIES, extern, if_
from stepwell_affine.loops import parallel
from stepwell_buffer.liveness import carried
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.axioms import CONSTANT, GLOBAL, LOCAL, MOST_SHARED_BYTES, SHARED
from stepwell_mem import axioms as mem
from stepwell_mem.axioms import HOST
from stepwell_mem.callbacks import callback

_ACCESSES = {mem.load: 1, mem.store: 1, mem.memcpy: 2, threads.atomic: 1}
"""How many of their first operands these follow."""
_TOGETHER = (threads.barrier, threads.shuffle)
_ONLY_IN_KERNELS = (*_TOGETHER, threads.shared, threads.atomic, threads.group, threads.item)
_DEVICE_CALLS = (
    *(gpu.alloc, gpu.free, gpu.alloc_copy, gpu.mirror, gpu.copy_to_device, gpu.copy_to_host),
    *(gpu.stream, gpu.synchronize, gpu.launch, gpu.start),
)
_ONLY_ON_HOST = (*_DEVICE_CALLS, mem.alloc, mem.free, mem.memcpy, callback, extern, parallel)


def _spaces(op: Op) -> list[str]:
    return [pointer.type.space for pointer in op.operands[: _ACCESSES.get(op.axiom, 0)]]


def _fault(op: Op, cause: str, hint: str = "") -> IRError:
    return IRError(f"{op.axiom.name}: {cause}", op.location, hint)


def _host_faults(region: Region) -> Iterator[IRError]:
    for op in region.ops:
        away = [space for space in _spaces(op) if space in (GLOBAL, SHARED, CONSTANT, LOCAL)]
        if op.axiom is parallel and not op.regions[0].axioms.isdisjoint(_DEVICE_CALLS):
            yield _fault(op, "only the calling thread can use the device", "use affine.for")
        if op.axiom is gpu.launch:
            yield from _kernel_faults(op)
            continue
        if op.axiom in _ONLY_IN_KERNELS:
            yield _fault(op, "it works only inside gpu.launch")
        elif away and not (op.axiom is mem.memcpy and away[0] == GLOBAL):
            yield _fault(op, f"the host cannot access {away[0]} memory", "use gpu.copy_to_host")
        for inner in op.regions:
            yield from _host_faults(inner)


def _kernel_faults(launch: Op) -> Iterator[IRError]:
    (body,), size = launch.regions, 0
    for op in body.walk():
        if op.axiom in _ONLY_ON_HOST or op.axiom in CALLS:
            yield _fault(op, "a kernel cannot do this")
        elif HOST in _spaces(op):
            yield _fault(op, "a kernel cannot access host memory", "use gpu.alloc_copy")
        elif op.axiom is mem.store and CONSTANT in _spaces(op):
            yield _fault(op, "constant memory cannot be written")
        elif op.axiom is mem.slot and op.result.type.space != LOCAL:
            yield _fault(op, "a kernel's slots are in local memory")
        elif op.axiom is threads.shared:
            size += threads.bytes_of(op.result.type)
    if size > MOST_SHARED_BYTES:
        yield _fault(launch, f"it shares {size} bytes, and a group has {MOST_SHARED_BYTES}")
    for value in body.captures:
        is_pointer = isinstance(value.type, mem.PointerType)
        if is_pointer and value.type.space in (SHARED, LOCAL):
            yield _fault(launch, f"{value.type.space} memory must be made inside it")
    divergent: dict[Op, None] = {}
    _Divergence({body.params[1]}, divergent).region(body, is_divergent=False)
    for op in divergent:
        yield _fault(op, "whether a thread reaches it depends on the thread", "move it outwards")


class _Divergence:
    """Finds the values that may differ among a group's threads, and barriers that they steer."""

    def __init__(self, varying: set[Value], barriers: dict[Op, None]) -> None:
        self.varying, self.barriers = varying, barriers

    def _varies(self, values: Sequence[Value]) -> bool:
        return not self.varying.isdisjoint(values)

    def _pass_on(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        self.varying.update(t for s, t in zip(sources, targets, strict=True) if s in self.varying)

    def region(self, region: Region, is_divergent: bool) -> None:
        for op in region.ops:
            if op.axiom is threads.barrier and is_divergent:
                self.barriers[op] = None
            elif op.axiom is if_:
                self._branch(op, is_divergent)
            elif op.axiom in CARRIES:
                self._loop(op, is_divergent)
            elif self._varies(op.uses) or op.axiom in (threads.atomic, threads.item, mem.slot):
                self.varying.update(op.results)

    def _branch(self, op: Op, is_divergent: bool) -> None:
        splits = self._varies(op.operands)
        for region in op.regions:
            self.region(region, is_divergent or splits)
            self._pass_on(region.yields, op.results)
        self.varying.update(op.results if splits else ())

    def _loop(self, op: Op, is_divergent: bool) -> None:
        (region,), count = op.regions, len(op.results)
        steering = [
            *op.operands[: len(op.operands) - count],
            *region.yields[: len(region.yields) - count],
        ]
        slots, known = carried(op, region.params), -1
        self._pass_on(carried(op, op.operands), slots)
        while known != (known := len(self.varying)):
            splits = self._varies(steering)
            self.varying.update(region.params if splits else ())
            self.region(region, is_divergent or splits)
            self._pass_on(carried(op, region.yields), slots)
        self._pass_on(slots, op.results)


def run(function: Function, context: Context) -> Function:
    raise_all(list(_host_faults(function.body)))
    return function
