"""Choose the producers to inline: those for which that saves more than it repeats."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict

from stepwell import BOOL, Op, Region, Value
from stepwell.structure import if_
from stepwell_affine.axioms import INDEX, compare, floordiv, rem
from stepwell_affine.loops import reduce, reduce_extents
from stepwell_affine.ranges import form
from stepwell_arith.axioms import LANEWISE, and_, cast
from stepwell_arith.types import size_of
from stepwell_buffer.kernels import dependences, is_long
from stepwell_tensor.axioms import generate, get, update
from stepwell_tensor.reading import KERNELS, tensors_consumed, tensors_used
from stepwell_tensor.sites import GUESSED_EXTENT, Reads, Site

_DEEPEST = 40  # producers inside one another; `schedule.share` joins the kernels of a longer chain
_CACHED_BYTES = 4 << 20
_UNCACHED = 6
_LONG_ROW = 128


class Planner:
    """Chooses the producers of one region to inline, from the last to the first."""

    def __init__(self, region: Region, inlined: set[Value], spare_cost: int) -> None:
        self.ops, self.inlined, self.spare_cost = region.ops, inlined, spare_cost
        self.sites: dict[Value, dict[object, Site]] = defaultdict(dict)
        self.pinned = set(region.yields)
        self.consumers: dict[Value, list[int]] = defaultdict(list)
        self.reducing: set[int] = set()
        self.reasons: dict[Op, str] = {}
        for at, op in enumerate(self.ops):
            for tensor in tensors_consumed(op):
                self.consumers[tensor].append(at)
        self.costs = self._chain_costs()

    def plan(self) -> dict[Op, str]:
        """Fills `inlined`, and gives the reason for each other producer."""
        for at in reversed(range(len(self.ops))):
            op = self.ops[at]
            if op.axiom is generate and (reason := self._why_kept(at, op)) is not None:
                self.reasons[op] = reason
            elif op.axiom is generate:
                self.inlined.add(op.result)
                for site in self.sites[op.result].values():
                    self._record(op, site)
            if op.axiom is generate and op.result in self.inlined:
                continue
            if op.axiom in KERNELS or op.axiom is get:
                self._record(op, Site(at, (), (), frozenset(), False, 0))
            else:
                self.pinned |= tensors_used(op)
                for region in op.regions:
                    self.reasons |= Planner(region, self.inlined, self.spare_cost).plan()
        return self.reasons

    def _chain_costs(self) -> dict[Value, float]:
        """The cost of each producer's element, with the producers that only it reads."""
        readers = Counter(tensor for op in self.ops for tensor in tensors_used(op))
        costs: dict[Value, float] = {}
        for op in self.ops:
            if op.axiom is generate:
                private = (t for t in tensors_used(op) if readers[t] == 1 and t in costs)
                inherited = sum(max(costs[tensor] - 1, 0) for tensor in private)
                row = op.operands[-1].constant if op.operands else 1
                costs[op.result] = _cost(op.regions[0], (row or _LONG_ROW) >= _LONG_ROW) + inherited
        return costs

    def _why_kept(self, at: int, op: Op) -> str | None:
        """Why a producer is not inlined, or None if it is. An empty reason is not worth telling."""
        reads, sites = tensors_used(op), list(self.sites[op.result].values())
        if len(op.results) > 1:
            return ""
        if not reads and self.costs[op.result] <= 2:
            return None  # wherever it is read, even if it must exist too
        if op.result in self.pinned or not sites:
            return "it is returned, written to, or used by a loop or a call" if sites else ""
        if max(site.depth + len(site.arms) for site in sites) >= _DEEPEST:
            return "the chain of operations is too long"
        last = max(site.root for site in sites)
        for writes in (self.consumers[tensor] for tensor in reads):
            if bisect.bisect_right(writes, at) < bisect.bisect_left(writes, last):
                return "what it reads is overwritten before it is used"
        if _reduces(op):
            is_epilogue = len(sites) == 1 and self._is_epilogue(op, sites[0])
            return None if is_epilogue else "its reduction would be repeated, or could not be tiled"
        if any(site.repeats or site.overlaps(op.operands) for site in sites):
            # Reshaped and read from memory, a copy is dense; inlined, each read would divide.
            divides = any(site.repeats and site.divides for site in sites)
            is_copy = _cost(op.regions[0]) <= 1 and not divides
            return None if is_copy else "each element is read many times"
        extra = self.costs[op.result] - 1  # reading a stored element costs something too
        is_cheap = extra * (len(sites) - 1) <= self.spare_cost * _cost_of_storing(op.result)
        return None if is_cheap else f"it would be computed {len(sites)} times"

    def _is_epilogue(self, op: Op, site: Site) -> bool:
        """Whether the reader has the same grid, which keeps the reduction free to be tiled."""
        root = self.ops[site.root]
        if root.axiom not in (generate, update) or site.root in self.reducing:
            return False
        params, extents = root.regions[0].params, root.operands[root.axiom is update :]
        is_same = site.coordinates == tuple(map(form, params)) and extents == op.operands
        return is_same and site.loops == frozenset(params)

    def _record(self, op: Op, site: Site) -> None:
        """Note each read in an op that is evaluated at the site."""
        if op.axiom is not reduce and _reduces(op):
            self.reducing.add(site.root)
        params = op.regions[0].params if site.depth else ()
        reads = Reads(self.sites, site, dependences(op), params)
        reads.visit([op], site.loops, site.arms, bool(site.depth))
        self.pinned |= reads.used_whole


def _cost_of_storing(tensor: Value) -> int:
    """How many times as much it costs as it would if the tensor stayed in a core's own cache."""
    if None in tensor.type.shape:
        return _UNCACHED // 2
    size = math.prod(tensor.type.shape) * size_of(tensor.type.element)
    return _UNCACHED if size > _CACHED_BYTES else 1


def _reduces(op: Op) -> bool:
    return any(inner.axiom is reduce and is_long(inner) for inner in op.walk())


def _cost(region: Region, has_long_rows: bool = False) -> float:
    total, on_coordinates = 0.0, set[Value]()
    for op in region.ops:
        is_test = op.axiom is compare or (op.axiom is and_ and on_coordinates >= {*op.operands})
        if is_test and has_long_rows:
            on_coordinates.add(op.result)  # free, as the schedule cuts off the borders
        elif op.axiom is cast and op.operands[0].type is BOOL and op.result.type.bits == 8:
            continue
        elif op.axiom is reduce:
            trips = math.prod(extent.constant or GUESSED_EXTENT for extent in reduce_extents(op))
            total += trips * _cost(op.regions[0])
        elif op.axiom is if_:
            total += 1 + sum(map(_cost, op.regions))
        elif op.regions:
            total += GUESSED_EXTENT
        elif op.axiom in (floordiv, rem):
            total += 4
        elif not op.results or op.result.type is not INDEX:
            total += LANEWISE.get(op.axiom, 1)
    return total
