"""Compute elements where they are read, when that saves more than it repeats."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stepwell import (
    Context,
    Function,
    Module,
    Op,
    Phase,
    Region,
    Replacement,
    Rewriter,
    Value,
    active,
    rule,
)
from stepwell.report import source_of
from stepwell.structure import if_
from stepwell_affine.axioms import INDEX, floordiv, from_int, rem
from stepwell_affine.forms import Form
from stepwell_affine.loops import reduce, reduce_extents
from stepwell_affine.ranges import BOUNDS, form
from stepwell_arith.axioms import LANEWISE
from stepwell_arith.types import size_of
from stepwell_buffer.kernels import dependences, is_long
from stepwell_tensor.arrange import arrange
from stepwell_tensor.axioms import dim, generate, get, is_tensor, update
from stepwell_tensor.hoist import hoist
from stepwell_tensor.prune import prune
from stepwell_tensor.reading import KERNELS, tensors_consumed, tensors_used
from stepwell_tensor.siblings import merge_siblings

_DEEPEST = 40  # producers inside one another; `schedule.share` joins the kernels of a longer chain
_GUESSED_EXTENT = 1000
_CACHED_BYTES = 4 << 20
_UNCACHED = 6


class _Site(NamedTuple):
    """One read of a tensor, as it will be once its own readers are inlined."""

    root: int
    """The position of the kernel that it ends up in."""
    coordinates: tuple[Form, ...]
    varies: tuple[frozenset[Value], ...]
    """For each coordinate, the loops that it depends on."""
    loops: frozenset[Value]
    is_lookup: bool
    depth: int
    arms: tuple[Region, ...] = ()
    """The branches that it is in. Equal reads in different ones are computed separately."""

    @property
    def repeats(self) -> bool:
        """Whether an element may be read again and again."""
        return self.is_lookup or not self.loops <= frozenset().union(*self.varies)

    @property
    def divides(self) -> bool:
        atoms = (atom for at in self.coordinates for atom in at.atoms)
        return any(atom.made_by(floordiv) or atom.made_by(rem) for atom in atoms)

    def overlaps(self, extents: Sequence[Value]) -> bool:
        """Whether it slides or tiles over a tensor, and so reads each element several times."""
        if not self.divides and all(len(loops) < 2 for loops in self.varies):
            return False
        size = math.prod(_magnitude(form(extent)) for extent in extents)
        return math.prod(map(_trips, self.loops)) > 2 * size


def _magnitude(number: Form) -> int:
    sizes = (abs(c) * _GUESSED_EXTENT ** len(atoms) for atoms, c in number.terms.items())
    return int(max(sizes, default=0))


def _trips(coordinate: Value) -> int:
    known = BOUNDS.get(coordinate.op.axiom) if coordinate.op else None
    upper = known(coordinate.op, coordinate).upper if known and coordinate.op else ()
    return _magnitude(Form.of(upper[0]) + 1) if upper else _GUESSED_EXTENT


class _Planner:
    """Chooses the producers of one region to inline, from the last to the first."""

    def __init__(self, region: Region, inlined: set[Value], spare_cost: int) -> None:
        self.ops, self.inlined, self.spare_cost = region.ops, inlined, spare_cost
        self.sites: dict[Value, dict[object, _Site]] = defaultdict(dict)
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
                self._record(op, _Site(at, (), (), frozenset(), False, 0))
            else:
                self.pinned |= tensors_used(op)
                for region in op.regions:
                    self.reasons |= _Planner(region, self.inlined, self.spare_cost).plan()
        return self.reasons

    def _chain_costs(self) -> dict[Value, float]:
        """The cost of each producer's element, with the producers that only it reads."""
        readers = Counter(tensor for op in self.ops for tensor in tensors_used(op))
        costs: dict[Value, float] = {}
        for op in self.ops:
            if op.axiom is generate:
                private = (t for t in tensors_used(op) if readers[t] == 1 and t in costs)
                inherited = sum(max(costs[tensor] - 1, 0) for tensor in private)
                costs[op.result] = _cost(op.regions[0]) + inherited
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

    def _is_epilogue(self, op: Op, site: _Site) -> bool:
        """Whether the reader has the same grid, which keeps the reduction free to be tiled."""
        root = self.ops[site.root]
        if root.axiom not in (generate, update) or site.root in self.reducing:
            return False
        params, extents = root.regions[0].params, root.operands[root.axiom is update :]
        is_same = site.coordinates == tuple(map(form, params)) and extents == op.operands
        return is_same and site.loops == frozenset(params)

    def _record(self, op: Op, site: _Site) -> None:
        """Note each read in an op that is evaluated at the site."""
        if op.axiom is not reduce and _reduces(op):
            self.reducing.add(site.root)
        params = op.regions[0].params if site.depth else ()
        reads = _Reads(self.sites, site, dependences(op), params)
        reads.visit([op], site.loops, site.arms, bool(site.depth))
        self.pinned |= reads.used_whole


class _Reads:
    def __init__(
        self,
        sites: dict[Value, dict[object, _Site]],
        outer: _Site,
        depends: Mapping[Value, frozenset[Value]],
        params: Sequence[Value],
    ) -> None:
        self.sites, self.outer, self.depends = sites, outer, depends
        self.forms = dict(zip(params, outer.coordinates, strict=True))
        self.varies = dict(zip(params, outer.varies, strict=True))
        self.used_whole: set[Value] = set()

    def visit(
        self,
        ops: Sequence[Op],
        loops: frozenset[Value],
        arms: tuple[Region, ...],
        is_inlined: bool = False,
    ) -> None:
        for op in ops:
            if op.axiom is get:
                self.record(op, loops, arms)
            elif op.axiom is not dim:
                self.used_whole.update(filter(is_tensor, op.operands))
            for region in op.regions:
                own = () if is_inlined else (p for p in region.params if p.type is INDEX)
                self.visit(
                    region.ops, loops.union(own), (*arms, region) if op.axiom is if_ else arms
                )
                self.used_whole.update(filter(is_tensor, region.yields))

    def record(self, op: Op, loops: frozenset[Value], arms: tuple[Region, ...]) -> None:
        tensor, *indices = op.operands
        atoms = {atom for at in indices for atom in form(at).atoms if self.depends.get(atom)}
        computed = [atom for atom in atoms if not atom.is_param]
        coordinates = tuple(form(at).substitute(self.forms) for at in indices)
        varies = tuple(
            frozenset().union(*(self.varies.get(p, {p}) for p in self.depends.get(at, ())))
            for at in indices
        )
        is_lookup = self.outer.is_lookup or self._is_looked_up(computed)
        site = _Site(
            self.outer.root, coordinates, varies, loops, is_lookup, self.outer.depth + 1, arms
        )
        # Atoms that the op computes hide the site's coordinates, which then count separately.
        key = (site.root, coordinates, loops, arms, self.outer.coordinates if computed else ())
        known = self.sites[tensor].setdefault(key, site)
        if known.depth < site.depth:
            self.sites[tensor][key] = site

    def _is_looked_up(self, indices: Sequence[Value]) -> bool:
        """Whether any of these comes from data that varies inside the kernel."""
        pending, seen = list(indices), set(indices)
        while pending:
            at = pending.pop()
            if at.made_by(from_int):
                return True
            inputs = at.op.operands if at.op and not at.is_param else ()
            fresh = {value for value in inputs if self.depends.get(value)} - seen
            seen |= fresh
            pending += fresh
        return False


def _cost_of_storing(tensor: Value) -> int:
    """How many times as much it costs as it would if the tensor stayed in a core's own cache."""
    if None in tensor.type.shape:
        return _UNCACHED // 2
    size = math.prod(tensor.type.shape) * size_of(tensor.type.element)
    return _UNCACHED if size > _CACHED_BYTES else 1


def _reduces(op: Op) -> bool:
    return any(inner.axiom is reduce and is_long(inner) for inner in op.walk())


def _cost(region: Region) -> float:
    total = 0.0
    for op in region.ops:
        if op.axiom is reduce:
            trips = math.prod(extent.constant or _GUESSED_EXTENT for extent in reduce_extents(op))
            total += trips * _cost(op.regions[0])
        elif op.axiom is if_:
            total += 1 + sum(map(_cost, op.regions))
        elif op.regions:
            total += _GUESSED_EXTENT
        elif op.axiom.name in ("affine.floordiv", "affine.rem"):
            total += 4
        elif not op.results or op.result.type is not INDEX:
            total += LANEWISE.get(op.axiom, 1)
    return total


class _Inliner(Rewriter):
    def __init__(self, context: Context, inlined: set[Value]) -> None:
        super().__init__([*context.rules, inline_producer, take_extent_from_producer])
        self.inlined = inlined

    def visit(self, op: Op) -> None:
        if op.axiom is generate and op.result in self.inlined and tensors_used(op):
            return  # nothing reads it any more
        super().visit(op)


@rule(get)
def inline_producer(new: _Inliner, op: Op) -> Replacement:
    tensor, at = op.operands[0], new.all(op.operands[1:])
    if tensor not in new.inlined:
        return None

    def element() -> Sequence[Value]:
        assert tensor.op
        with new.afresh():
            return new.inline(tensor.op.regions[0], *at)

    return active().remember((tensor, at), element)


@rule(dim)
def take_extent_from_producer(new: _Inliner, op: Op) -> Replacement:
    producer = op.operands[0].made_by(generate)
    return new.all([producer.operands[op.attrs["axis"]]]) if producer else None


def _run(function: Function, context: Context) -> Function:
    function = merge_siblings(arrange(hoist(prune(function))))
    inlined: set[Value] = set()
    _Planner(function.body, inlined, context.options["spare-cost"]).plan()
    if inlined or context.rules:
        function = _Inliner(context, inlined).function(function)
    return merge_siblings(function)


def describe_unfused(module: Module) -> Iterator[str]:
    for function in module.functions:
        for op, reason in _Planner(function.body, set(), 0).plan().items():
            if reason:
                yield f"{source_of([op])}not inlined where it is read, as {reason}"


FUSE = Phase(
    "tensor.fuse",
    "Inline producers into their readers, and merge reductions that read the same data.",
    _run,
    before=["tensor.lower_to_mem"],
    looks_at=["tensor"],
    options={"spare-cost": 8},
)
