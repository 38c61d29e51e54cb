"""Where the elements of each tensor would be read, once the readers chosen so far are inlined."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwell import Op, Region, Value
from stepwell.structure import if_
from stepwell_affine.axioms import INDEX, floordiv, from_int, rem
from stepwell_affine.forms import Form
from stepwell_affine.ranges import BOUNDS, form
from stepwell_tensor.axioms import dim, get, is_tensor

GUESSED_EXTENT = 1000


class Site(NamedTuple):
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
    sizes = (abs(c) * GUESSED_EXTENT ** len(atoms) for atoms, c in number.terms.items())
    return int(max(sizes, default=0))


def _trips(coordinate: Value) -> int:
    known = BOUNDS.get(coordinate.op.axiom) if coordinate.op else None
    upper = known(coordinate.op, coordinate).upper if known and coordinate.op else ()
    return _magnitude(Form.of(upper[0]) + 1) if upper else GUESSED_EXTENT


class Reads:
    def __init__(
        self,
        sites: dict[Value, dict[object, Site]],
        outer: Site,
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
        site = Site(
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
