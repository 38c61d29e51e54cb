"""Merge reductions that read the same tensor over the same grid, so that it is read once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell import Function, Op, Region, Value
from stepwell.rewrite import GroupRewriter
from stepwell_affine.loops import reduce, reduce_extents, reduce_over
from stepwell_tensor import builders
from stepwell_tensor.axioms import generate
from stepwell_tensor.reading import tensors_consumed, tensors_used

_FARTHEST = 64  # ops between siblings; keeps the search linear
_MOST_TRIES = 4
_MOST_RESULTS = 8


def _grid(op: Op) -> object:
    """What siblings have in common, or None if the op can have none."""
    if op.axiom is reduce and len(op.attrs) == 1 and not op.effects:
        return reduce, reduce_extents(op)
    if op.axiom is generate and reduce in op.regions[0].axioms:
        inner = [reduce_extents(each) for each in op.regions[0].ops if each.axiom is reduce]
        return generate, op.operands, op.result.type.shape, inner[:1]
    return None


def _grouped(ops: Sequence[Op]) -> list[list[Op]]:
    """The ops in an order that has siblings side by side, in one list."""
    groups: list[list[Op]] = []
    for op in ops:
        grid = _grid(op)
        nearby = reversed(range(max(len(groups) - _FARTHEST, 0), len(groups)) if grid else ())
        siblings = (at for at in nearby if _are_siblings(groups[at], op, grid))
        if not any(_sink(groups, at, op) for at in itertools.islice(siblings, _MOST_TRIES)):
            groups.append([op])
    return groups


def _are_siblings(group: list[Op], op: Op, grid: object) -> bool:
    return (
        _grid(group[0]) == grid
        and sum(len(each.results) for each in (*group, op)) <= _MOST_RESULTS
        and any(_share_reads(each, op) for each in group)
    )


def _share_reads(first: Op, second: Op) -> bool:
    """Products that have only one factor in common do better with a register tile each."""
    ours, theirs = tensors_used(first), tensors_used(second)
    may_be_products = first.axiom is generate and len(first.operands) > 1
    return bool(ours & theirs) and (not may_be_products or ours <= theirs or theirs <= ours)


def _sink(groups: list[list[Op]], at: int, sibling: Op) -> bool:
    """Move a group down to its sibling, and what depends on it below that, if that is safe."""
    made = {result for op in groups[at] for result in op.results}
    reads = {tensor for op in groups[at] for tensor in tensors_used(op)}
    staying, following = [], []
    for group in groups[at + 1 :]:
        if any(not made.isdisjoint(op.uses) for op in group):
            if any(op.effects or tensors_consumed(op) for op in group):
                return False
            made.update(*(op.results for op in group))
            reads.update(*map(tensors_used, group))
            following.append(group)
        elif any(reads & tensors_consumed(op) for op in group):
            return False
        else:
            staying.append(group)
    if not made.isdisjoint(sibling.uses):
        return False
    groups[at:] = [*staying, [*groups[at], sibling], *following]
    return True


class _Merger(GroupRewriter):
    def find_groups(self, region: Region) -> Sequence[Sequence[Op]]:
        return _grouped(region.ops)

    def replace(self, group: Sequence[Op], region: Region) -> None:
        merge = self._generates if group[0].axiom is generate else self._reductions
        self.bind([result for op in group for result in op.results], merge(group))

    def _generates(self, group: Sequence[Op]) -> Sequence[Value]:
        extents, shape = self.all(group[0].operands), group[0].result.type.shape

        def side_by_side(*point: Value) -> list[Value]:
            return [value for op in group for value in self.inline(op.regions[0], *point)]

        # The first kernel brings the reductions into one region, and the second merges them.
        rough = builders.generate(extents, side_by_side, shape)[0].op
        assert rough
        return builders.generate(
            extents, lambda *at: _Merger().inline(rough.regions[0], *at), shape
        )

    def _reductions(self, group: Sequence[Op]) -> Sequence[Value]:
        rank = group[0].attrs["rank"]
        ends = list(itertools.accumulate((len(op.results) for op in group), initial=0))
        spans = [(op, slice(*ends[i : i + 2])) for i, op in enumerate(group)]

        def step(*args: Value) -> list[Value]:
            point, carried = args[:rank], args[rank:]
            return [v for op, at in spans for v in self.inline(op.regions[0], *point, *carried[at])]

        def merge(*both: Value) -> list[Value]:
            a, b = both[: ends[-1]], both[ends[-1] :]
            return [v for op, at in spans for v in self.inline(op.regions[1], *a[at], *b[at])]

        initial = [value for op in group for value in self.all(op.operands[rank:])]
        return reduce_over(self.all(reduce_extents(group[0])), initial, step, merge)


def merge_siblings(function: Function) -> Function:
    return _Merger().apply(function) if reduce in function.body.axioms else function
