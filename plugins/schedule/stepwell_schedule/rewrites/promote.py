"""Keep an element that every trip of a loop comes back to in a value that the loop carries."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Effect, Function, Op, Value
from stepwell.structure import boolean, branch, is_control
from stepwell_affine.axioms import INDEX
from stepwell_affine.loops import for_
from stepwell_affine.ranges import form
from stepwell_buffer.axioms import alloc, dim, map_, memory_of, read, write
from stepwell_mem.carrying import Carrier
from stepwell_schedule.accesses import Access, Place
from stepwell_schedule.kernel import Kernel, has_trips, is_leaf
from stepwell_schedule.rewrites.sparing import SparingRewriter
from stepwell_schedule.rewrites.trips import is_transparent, lent_memory

type Key = tuple[Place, bool]
"""The element at a place, or with True, whether it has been written."""

_MOST_PLACES = 16


class Promoter(Carrier[Key], SparingRewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(())
        self.lent = lent_memory(function)

    def is_untouched(self, op: Op) -> bool:
        has_loops = any(for_ in region.axioms for region in op.regions)
        return not has_loops and super().is_untouched(op)

    def visit(self, op: Op) -> None:
        if op.axiom in (read, write) and self.current and self._is_held(Access.of(op)):
            place = Access.of(op).place()
            if op.axiom is read:
                self.bind(op.results, [self.current[place, False]])
                return
            self.current[place, False] = self[op.operands[1]]
            if (place, True) in self.current:
                self.current[place, True] = boolean(True)
        elif op.axiom is for_ and (chosen := self._choose(op)):
            self._promote(op, chosen)
        elif self.current and is_control(op):
            self._carry(op)
        else:
            super().visit(op)

    def _is_held(self, access: Access) -> bool:
        return (access.place(), False) in self.current

    def _carry(self, op: Op) -> None:
        written = {Access.of(each).place() for each in op.walk() if each.axiom is write}
        self.carry(op, [key for key in self.current if key[0] in written])

    def _choose(self, op: Op) -> list[Access]:
        """One access to each place that can be held."""
        (region,) = op.regions
        if write not in region.axioms or map_ in region.axioms or not is_leaf(op):
            return []
        loop = Kernel(op)
        if op.operands[0].type is not INDEX or not is_transparent(loop):
            return []
        may_fail, chosen = bool(op.effects & Effect.FAIL), {}
        for access in loop.accesses:
            if not (
                access.writes and loop.is_outer(access.buffer, *access.coordinates)
            ) or self._is_held(access):
                continue
            is_sure = access.is_in_bounds or (access.op in region.ops and not may_fail)
            is_hidden = not (may_fail and memory_of(access.buffer) in self.lent)
            others = (other for other in loop.accesses if other.buffer is access.buffer)
            if is_sure and is_hidden and all(map(access.is_same_or_apart, others)):
                chosen[access.place()] = access
        return list(chosen.values())[:_MOST_PLACES]

    def _promote(self, op: Op, chosen: Sequence[Access]) -> None:
        """A place that trips may leave alone is written back only if they have not."""
        always = _always_written(op)
        outer, (start, stop, *initial) = dict(self.current), self.all(op.operands)

        def run() -> list[Value]:
            for access in chosen:
                place = access.place()
                self.current[place, False] = read(*self.all([access.buffer, *access.coordinates]))
                if place not in always:
                    self.current[place, True] = boolean(False)
            with self.afresh():
                self._carry(op)
            for access in chosen:
                self._write_back(access)
            return [*self.all(op.results), *self.current.values()]

        # If no point has trips, an element of a temporary can as well be read and put back.
        bounds = {atom for bound in op.operands[:2] for atom in form(bound).atoms}
        is_common = all(atom.op is None or atom.made_by(dim) for atom in bounds)
        is_harmless = is_common and all(a.is_in_bounds and a.buffer.made_by(alloc) for a in chosen)
        results = branch(
            (start < stop) | boolean(is_harmless), run, lambda: [*initial, *outer.values()]
        )
        self.bind(op.results, results[: len(initial)])
        self.current = dict(zip(outer, results[len(initial) :], strict=True))

    def _write_back(self, access: Access) -> None:
        (buffer, *at), place = self.all([access.buffer, *access.coordinates]), access.place()
        value = self.current.pop((place, False))
        is_written = self.current.pop((place, True), boolean(True))
        branch(is_written, lambda: write.emit(buffer, value, *at))


def _always_written(loop: Op) -> set[Place]:
    ops = loop.regions[0].ops
    own = {Access.of(op).place() for op in ops if op.axiom is write}
    return own.union(*(_always_written(op) for op in ops if has_trips(op)))
