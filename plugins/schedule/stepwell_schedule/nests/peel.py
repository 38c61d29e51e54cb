"""Cut the borders off a kernel whose innermost loop clamps, wraps or branches on its coordinate.

Padding, rolling and joining read that way. Between the borders every such choice goes one way, so
the accesses there are dense and the loop goes in lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from stepwell import Op, Replacement, Rewriter, Rule, Value
from stepwell.builder import Yields
from stepwell.structure import boolean, branch
from stepwell_affine.algebra import ceildiv, choose, maximum, minimum
from stepwell_affine.axioms import compare, index, max_, min_, select, within
from stepwell_affine.forms import Form
from stepwell_affine.ranges import MAX_EXTENT, at_most, form, interval, less
from stepwell_arith.axioms import PREDICATES
from stepwell_buffer.axioms import for_each
from stepwell_schedule import costs
from stepwell_schedule.expansion import Site
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.nests.decide_map import (
    ROWS_OF_A_STENCIL,
    goes_in_groups,
    natural_order,
    rows_overlap,
)

_CHOICES = (compare, min_, max_)
_LONGEST_UNROLLED = 8
_NARROW_BORDERS = 32
_LONG_ROW = 128
_FARTHEST_BORDER = 16 * MAX_EXTENT


class _Interior:
    """The run of a loop, around its middle, over which each comparison with it has one outcome.

    `signs` holds the sign there of each choosing op's first operand minus its second, and
    `known` what its result then is.
    """

    def __init__(self, kernel: Kernel, loop: Value) -> None:
        self.signs: dict[Op, int] = {}
        self.limits: list[tuple[int, Form]] = []
        middle = costs.typical(form(kernel.extents[loop])) // 2
        known = self.known = dict[Value, Form]()
        for op in kernel.op.regions[0].walk():
            if op.axiom is select and (test := op.operands[0].op) and test in self.signs:
                side = op.operands[1 if self.outcome(test).constant else 2]
                known[op.result] = form(side).substitute(known)
            if op.axiom not in _CHOICES:
                continue
            a, b = (form(operand).substitute(known) for operand in op.operands)
            slope, rest = (a - b).split(loop)
            if slope.constant and kernel.is_outer(*rest.atoms):
                self._choose(
                    op, slope.constant, rest, slope.constant * middle + costs.typical(rest)
                )
                if op.axiom is not compare:
                    known[op.result] = a if self.outcome(op) is op.operands[0] else b

    def _choose(self, op: Op, slope: int, rest: Form, at_middle: int) -> None:
        """Each limit says that `slope * coordinate + rest` is not negative."""
        holds = PREDICATES[op.attrs["predicate"]] if op.axiom is compare else None
        sign = 1 if at_middle >= 0 else -1
        allows_ties = holds is None or holds(0, 0) == holds(sign, 0)
        self.signs[op] = sign
        self.limits.append((slope * sign, rest * sign - (not allows_ties)))

    def outcome(self, op: Op) -> Value:
        if op.axiom is compare:
            return boolean(PREDICATES[op.attrs["predicate"]](self.signs[op], 0))
        return op.operands[(self.signs[op] > 0) == (op.axiom is min_)]

    def bounds(self, extent: Value) -> tuple[Value, Value]:
        start, stop = index(0), extent
        for slope, rest in self.limits:
            if slope > 0:
                start = maximum(start, ceildiv(-rest, slope))
            else:
                stop = minimum(stop, index(rest) // -slope + 1)
        start = minimum(start, extent)
        return start, maximum(stop, start)

    def is_computable(self) -> Value:
        """Whether `bounds` did not wrap, as it may if a coordinate is compared with any integer."""
        holds = boolean(True)
        atoms = {atom for _, rest in self.limits for atom in rest.atoms}
        for atom in sorted(atoms, key=lambda atom: atom.serial):
            if max(map(abs, interval(atom))) > _FARTHEST_BORDER:
                holds &= (atom >= -_FARTHEST_BORDER) & (atom <= _FARTHEST_BORDER)
        return holds

    def settle(self, new: Rewriter, op: Op) -> Replacement:
        return new.all([self.outcome(op)]) if op in self.signs else None


class _Run(NamedTuple):
    """So many steps along an axis, each of which does some of the old ones."""

    steps: Value
    points: Callable[[Value], Iterable[Value]]


def _from(start: Value, count: Value) -> _Run:
    return _Run(count, lambda step: [start + step])


def _one_point(at: Sequence[Value]) -> dict[int, _Run]:
    return {axis: _from(coordinate, index(1)) for axis, coordinate in enumerate(at)}


def peeled(kernel: Kernel, site: Site) -> Callable[[], None] | None:
    """What builds the kernel in parts, if that lets its innermost loop go in lanes."""
    if not (kernel.axes and kernel.is_leaf) or kernel.op.regions[0].axioms.isdisjoint(_CHOICES):
        return None
    axis = natural_order(kernel)[-1]
    loop, extent = kernel.axes[axis], kernel.op.operands[axis]
    is_ragged = any(kernel.slope(kernel.address(a), loop) is None for a in kernel.accesses)
    if not (is_ragged or loop in kernel.rigid) or not (interior := _Interior(kernel, loop)).signs:
        return None
    if extent.constant is not None and extent.constant <= _LONGEST_UNROLLED:
        at_once = _Run(index(1), lambda _: map(index, range(extent.constant)))
        return partial(_part, kernel, {axis: at_once})
    return partial(_in_parts, kernel, site, axis, interior)


def _in_parts(kernel: Kernel, site: Site, axis: int, interior: _Interior) -> None:
    extent = kernel.op.operands[axis]
    start, stop = interior.bounds(extent)
    is_narrow = costs.typical(form(extent - (stop - start))) <= _NARROW_BORDERS
    start, stop = (choose(interior.is_computable(), end, 0) for end in (start, stop))
    borders, settle = extent - (stop - start), [Rule(_CHOICES, interior.settle)]

    def with_narrow_borders(rows: Mapping[int, _Run], **decisions: Any) -> None:
        beside = _Run(borders, lambda j: [choose(j < start, j, j + (stop - start))])
        _part(kernel, {**rows, axis: _from(start, stop - start)}, settle, **decisions)
        _part(kernel, {**rows, axis: beside}, expansion="map", vector=None)

    def in_a_group(*at: Value) -> None:
        first = minimum(at[-1] * ROWS_OF_A_STENCIL, outer[-1] - ROWS_OF_A_STENCIL)
        with_narrow_borders(
            {**_one_point(at), axis - 1: _from(first, index(ROWS_OF_A_STENCIL))},
            vector=axis,
            lanes=kernel.native_lanes(site.target),
            unroll=(*[1] * (axis - 1), ROWS_OF_A_STENCIL, 1),
        )

    # The ends of a long row are done while that row is in the cache of the core that has it.
    is_long = axis == len(kernel.axes) - 1 and costs.guess(extent) >= _LONG_ROW
    outer = kernel.op.operands[: axis * is_long]
    if is_narrow and outer and _has_groups(kernel, site, interior):
        for_each([*outer[:-1], ceildiv(outer[-1], ROWS_OF_A_STENCIL)], in_a_group)
    elif is_narrow:
        for_each(outer, lambda *at: with_narrow_borders(_one_point(at)))
    else:
        _part(kernel, {axis: _from(start, stop - start)}, settle)
        _part(kernel, {axis: _from(index(0), start)})
        _part(kernel, {axis: _from(stop, extent - stop)})


def by_height(kernel: Kernel) -> Callable[[], Yields] | None:
    """What builds a stencil in two versions, if its rows may be too few for one group."""
    if len(kernel.axes) < 2 or not kernel.is_leaf:
        return None
    *_, rows, columns = kernel.axes
    *outer, height, _ = kernel.op.operands
    is_known = at_most(ROWS_OF_A_STENCIL, height) or less(height, ROWS_OF_A_STENCIL)
    if is_known or not costs.is_unbounded(height):
        return None
    known = _Interior(kernel, rows).known | _Interior(kernel, columns).known
    if not rows_overlap(kernel, len(outer), len(outer) + 1, known):
        return None

    def version(least: int, most: int) -> None:
        extent = within(height, index(least), index(most))
        _part(kernel, {len(outer): _from(index(0), extent)})

    return lambda: branch(
        height >= ROWS_OF_A_STENCIL,
        lambda: version(ROWS_OF_A_STENCIL, MAX_EXTENT),
        lambda: version(-MAX_EXTENT, ROWS_OF_A_STENCIL - 1),
    )


def _has_groups(kernel: Kernel, site: Site, interior: _Interior) -> bool:
    *_, rows, columns = range(len(kernel.axes))
    known = _Interior(kernel, kernel.axes[rows]).known | interior.known
    is_free = kernel.may_repeat(site.is_distinct) and kernel.axes[columns] not in kernel.unmaskable
    return is_free and goes_in_groups(kernel, rows, columns, known)


def _part(
    kernel: Kernel, runs: Mapping[int, _Run], rules: Sequence[Rule] = (), **decisions: Any
) -> None:
    """The kernel with these runs in place of some of its axes."""
    whole = [runs.get(axis) or _from(index(0), n) for axis, n in enumerate(kernel.op.operands)]

    def body(*point: Value) -> None:
        for moved in itertools.product(
            *(run.points(i) for run, i in zip(whole, point, strict=True))
        ):
            Rewriter(rules).inline(kernel.op.regions[0], *moved)

    for_each([run.steps for run in whole], body, **decisions)
