"""Decide which ops run on the device, and which buffers live there.

Branches, and loops that hold kernels, run on the host and are looked into. Every other op runs
whole on one side. A buffer lives on the device if a kernel uses any buffer of its family, and an op
on the host then works on a copy. Where a copy would not do, the family and its kernels stay.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from stepwell import Effect, Function, Op, Region, Value
from stepwell.callbacks import CALLS_PYTHON
from stepwell.graphs import reachable
from stepwell.structure import CARRIES, check, if_, is_control
from stepwell_affine.loops import for_, reduce
from stepwell_arith.axioms import LANEWISE
from stepwell_arith.types import lanes_of
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import is_buffer, map_, memory_of
from stepwell_buffer.families import Families, allocates
from stepwell_buffer.kernels import dependences
from stepwell_buffer.liveness import handovers
from stepwell_gpu import grids
from stepwell_gpu.axioms import MOST_PARAMETERS
from stepwell_gpu.idioms import as_kernels
from stepwell_gpu.nests import points_of
from stepwell_schedule.kernel import loops_of

NAMING = (buffer.dim, buffer.stride, buffer.view)
_ELEMENTS = (buffer.read, buffer.write)
_DEVICE_EFFECTS = (*_ELEMENTS, buffer.copy, check)
_KNOWN = ("const", "arith", "affine", "buffer")
_SHORTEST_WORTH_A_LAUNCH = 1 << 14
_MOST_SERIAL_TRIPS = 256


def roots(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(memory_of(value) for value in values if is_buffer(value)))


def is_plain_alloc(op: Op) -> bool:
    return op.axiom is buffer.alloc and op.attrs.keys() == {"type"}


def _obstacle(op: Op) -> Op | None:
    """The first op in this one that no kernel can hold."""
    passed = (value for value in op.uses if value.constant is None)
    # A buffer brings its extents, and half is left for what patterns compute on the host.
    if sum(1 + len(getattr(v.type, "shape", ())) for v in passed) > MOST_PARAMETERS // 2:
        return op
    for each in op.walk():
        if each.regions:
            fits = is_control(each) or each.axiom in (map_, reduce)
        else:
            is_known = each.axiom.name.partition(".")[0] in _KNOWN or each.axiom in LANEWISE
            fits = each.axiom in _DEVICE_EFFECTS or (is_known and not each.effects)
        makes_buffers = any(map(is_buffer, each.results)) and each.axiom is not buffer.view
        is_for_cpu = each.decisions and not str(each.attrs.get("expansion")).startswith("gpu.")
        has_vectors = any(lanes_of(result.type) for result in each.results)
        if not fits or makes_buffers or is_for_cpu or has_vectors:
            return each
    return None


def written_in(op: Op) -> list[Value]:
    """The buffers that the op or one inside it may write, under the names that it uses."""
    names: list[Value] = []
    for each in op.walk():
        if each.axiom in (buffer.write, buffer.store, buffer.copy):
            names += each.operands[:1]
        elif each.effects & Effect.WRITE and not each.regions and each.axiom not in CALLS_PYTHON:
            names += each.operands
    return roots(names)


def is_array_work(op: Op) -> bool:
    if op.axiom is reduce:
        return grids.steps_of(op) > 1
    return op.axiom is buffer.copy or (op.axiom is map_ and bool(op.operands))


def _is_brief(op: Op) -> bool:
    loops = [each for each in op.walk() if each.axiom in CARRIES]
    counted = all(each.axiom is for_ for each in loops)
    steps = math.prod(grids.steps_of(each) for each in op.walk() if each.axiom is reduce)
    grid = points_of(each for each in op.walk() if each.axiom in (for_, map_))
    return counted and grid * steps <= _MOST_SERIAL_TRIPS


def _covers_little(op: Op) -> bool:
    """Whether a loop has fewer levels than an array of it has axes, as when it walks an edge.

    One thread of the device is slow, but then not as slow as copying the array each time.
    """

    def depth(outer: Op) -> int:
        inner = (depth(each) for region in outer.regions for each in region.ops if each.regions)
        return (len(loops_of(outer)) or outer.axiom in CARRIES) + max(inner, default=0)

    return any(depth(op) < len(memory.type.shape) for memory in roots(op.uses))


class Placement:
    """`opened` are the ops that are looked into, `on_device` and `on_host` those that run whole."""

    def __init__(self, function: Function) -> None:
        self.function, self.families = function, Families(function)
        self.sources: dict[Value, set[Value]] = defaultdict(set)
        for op in function.body.walk():
            for source, result in handovers(op):
                self.sources[result].update(roots([source]))
        self.opened: set[Op] = set()
        self.kernels: list[Op] = []
        self.serial: dict[Op, bool] = {}
        """For each other op that uses buffers, whether a loop is around it."""
        self._survey(function.body, in_loop=False)
        everything = [*self.kernels, *self.serial]
        self.written = {memory for op in everything for memory in self.written_by(op)}
        used = roots(value for op in everything for value in op.uses)
        self.pinned = {self.families[memory] for memory in used if not memory.type.is_dense}
        while self._settle():
            pass

    def written_by(self, op: Op) -> set[Value]:
        """Every name of the memory that the op may write, back to where that was made."""
        return reachable(written_in(op), self.sources)

    def writes_arguments(self, op: Op) -> bool:
        return not self.written_by(op).isdisjoint(self.function.body.params)

    def lives_on_device(self, value: Value) -> bool:
        return is_buffer(value) and self.families[value] in self.resident

    def is_idiom(self, op: Op) -> bool:
        if op.axiom is not for_ or not self.function.attrs.get("distinct") or _obstacle(op):
            return False
        return as_kernels(op, may_fail=not self.writes_arguments(op)) is not None

    def _survey(self, region: Region, in_loop: bool) -> None:
        for op in region.ops:
            if op.axiom in NAMING or op.axiom is buffer.constant or is_plain_alloc(op):
                continue
            if (is_array_work(op) and not _obstacle(op)) or self.is_idiom(op):
                self.kernels.append(op)
            elif op.axiom is if_ or (op.axiom in CARRIES and self._repays(op, in_loop)):
                self.opened.add(op)
                for inner in op.regions:
                    self._survey(inner, in_loop or op.axiom is not if_)
            elif roots([*op.uses, *op.results]):
                self.serial[op] = in_loop

    def _repays(self, loop: Op, in_loop: bool) -> bool:
        """Whether a loop's kernels gain more than its single elements would cost to fetch."""
        pending, kernels, has_elements = list(loop.regions[0].ops), [], False
        while pending:
            op = pending.pop()
            if is_array_work(op) or self.is_idiom(op):
                kernels.append(op)
            else:
                has_elements |= op.axiom in _ELEMENTS
                pending += [inner for region in op.regions for inner in region.ops]
        if in_loop or not has_elements:
            return bool(kernels)
        varying = dependences(loop)
        return any(self._is_large(kernel, varying.keys()) for kernel in kernels)

    def _is_large(self, kernel: Op, varying: Iterable[Value]) -> bool:
        if kernel.axiom not in (map_, reduce):
            return True
        extents = [n for op in kernel.walk() for n in loops_of(op).values()]
        is_long = extents[0] not in varying and grids.guess(extents[0]) >= _SHORTEST_WORTH_A_LAUNCH
        return is_long or len(extents) > 1

    def _families_of(self, op: Op) -> set[Value]:
        return {self.families[memory] for memory in roots(op.uses)}

    def _settle(self) -> bool:
        """Place everything, given the families that must stay. Says whether more of them must."""
        self.on_device = {
            op for op in self.kernels if self._families_of(op).isdisjoint(self.pinned)
        }
        self.resident = {family for op in self.on_device for family in self._families_of(op)}
        movable = [
            op
            for op, in_loop in self.serial.items()
            if op.axiom is not buffer.read and not _obstacle(op)
            if _is_brief(op) or (in_loop and _covers_little(op))
        ]
        while drawn := [op for op in movable if op not in self.on_device and self._is_drawn(op)]:
            self.on_device.update(drawn)
            self.resident.update(*map(self._families_of, drawn))
        self.on_host = [op for op in (*self.kernels, *self.serial) if op not in self.on_device]
        pinned = {family for op in self.on_host for family in self._pins(op)}
        is_more = not pinned <= self.pinned
        self.pinned |= pinned
        return is_more

    def _is_drawn(self, op: Op) -> bool:
        families = self._families_of(op)
        return families.isdisjoint(self.pinned) and not families.isdisjoint(self.resident)

    def _pins(self, op: Op) -> set[Value]:
        """The families for which an op on the host could not work on copies."""
        used = roots(op.uses)
        if op.axiom in (buffer.free, buffer.shares_memory, buffer.alloc):
            return {self.families[memory] for memory in (*used, *roots(op.results))}
        pins = [] if allocates(op) else roots(op.results)
        if op.effects & Effect.FAIL:  # the caller must see what it wrote before it failed
            pins += self.written_by(op).intersection(self.function.body.params)
        if not self.function.attrs.get("distinct") and written_in(op):
            families = [self.families[memory] for memory in used]
            pins += [family for family in families if families.count(family) > 1]
        return {self.families[memory] for memory in pins}

    def reason(self, op: Op) -> str:
        """Why an op stays on the host."""
        if op in self.kernels:
            return "a kernel whose arrays other code on the host holds on to"
        if (obstacle := _obstacle(op)) and obstacle.axiom in CALLS_PYTHON:
            return f"a call to {obstacle.attrs['callback'].partition('#')[0]}"
        if obstacle is op and op.axiom in (map_, reduce) and not op.decisions:
            return "a kernel with too many inputs"
        if op.axiom in CARRIES:
            return "a loop that works on a few elements at a time, in order"
        return f"code with {obstacle.axiom.name}" if obstacle else "single elements"
