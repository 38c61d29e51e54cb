"""Give one name to run-time extents that are equal by a guard, or in a loop that swaps buffers.

    check dim(b) == dim(a); b[i, j]  =>  check dim(b) == dim(a); view(b, dim(a))[i, j]

Buffers of one shape then have the same strides, so their loops join and share their addresses, and
a coordinate that is in range for one is in range for all.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Function, Op, Region, Replacement, Rewriter, Value, active, rule
from stepwell.convention import MISFIT
from stepwell.structure import CARRIES, check
from stepwell_affine.axioms import compare
from stepwell_buffer.axioms import dim, is_buffer, read, view, write
from stepwell_buffer.shaped import extents_of


def _is_open(value: Value) -> bool:
    return is_buffer(value) and value.type.is_dense and None in value.type.shape


def _guarded(op: Op) -> tuple[Value, Value, Value] | None:
    """The parameter, its extent and the other index, if the op is a guard that they are equal."""
    is_guard = op.axiom is check and op.attrs["error"] == MISFIT
    test = op.operands[0].made_by(compare) if is_guard else None
    asked = test.operands[0].made_by(dim) if test and test.attrs["predicate"] == "eq" else None
    if not (test and asked and asked.operands[0].op is None and _is_open(asked.operands[0])):
        return None
    return asked.operands[0], asked.result, test.operands[1]


def _swapped(op: Op) -> dict[Value, tuple[Value, Value]]:
    """For each buffer that a loop takes from its other parameters: the first one, and the next."""
    if op.axiom not in CARRIES:
        return {}
    (region,) = op.regions
    carried = zip(op.results, *map(reversed, (region.params, op.operands, region.yields)))  # noqa: B905
    return {
        param: (first, following)
        for _, param, first, following in carried
        if _is_open(param) and following in region.params
    }


class _Equater(Rewriter):
    """`extents` has the better ones for some old buffers, and `views` what to access them by."""

    def __init__(self, guards: dict[Op, tuple[Value, Value, Value]]) -> None:
        super().__init__([access_through_view])
        self.guards = guards
        self.extents: dict[Value, Sequence[Value]] = {}
        self.views: dict[Value, Value] = {}

    def visit(self, op: Op) -> None:
        self._follow(_swapped(op))
        super().visit(op)
        if op is next(reversed(self.guards), None):
            equal = {self[extent]: self[other] for _, extent, other in self.guards.values()}
            for buffer, extent, other in self.guards.values():
                self.values[extent] = self[other]
                self.extents[buffer] = [equal.get(n, n) for n in extents_of(buffer)]
                self._view(buffer)

    def _follow(self, swapped: dict[Value, tuple[Value, Value]]) -> None:
        """A parameter keeps its first extents if all that take its place began with the same."""
        known = {
            param: self.extents.get(first) or extents_of(self[first])
            for param, (first, _) in swapped.items()
        }
        while lost := [param for param in known if known.get(swapped[param][1]) != known[param]]:
            del known[lost[0]]
        self.extents |= known

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        self.bind(region.params, args)
        for param in region.params:
            if param in self.extents:
                self._view(param)
        return super().inline(region, *args)

    def _view(self, buffer: Value) -> None:
        self.views[buffer] = view(self[buffer], *self.extents[buffer], type=buffer.type)


@rule(read, write, dim)
def access_through_view(new: _Equater, op: Op) -> Replacement:
    if (seen := new.views.get(op.operands[0])) is None:
        return None
    return active().emit(op.axiom, (seen, *new.all(op.operands[1:])), op.attrs)


def equate_extents(function: Function) -> Function:
    guards = {op: found for op in function.body.ops if (found := _guarded(op))}
    has_equals = guards or (
        dim in function.body.axioms and any(map(_swapped, function.body.walk()))
    )
    return _Equater(guards).function(function) if has_equals else function
