"""Which tensors may come to share memory, through updates, branches and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from stepwell import Function, Op, Value
from stepwell.graphs import reachable
from stepwell.structure import CARRIES, call
from stepwell_buffer.liveness import carried, handovers
from stepwell_tensor.axioms import dim, empty, generate, is_tensor, set_, update
from stepwell_tensor.overlap import are_small, clashing_reads

type Extent = Value | tuple[Value, int]
"""An index, or an axis of a tensor."""


class Storage:
    """`lent` holds the tensors that may be the caller's memory, and `callers` those that are.

    `private` holds the parameters and results of branches and loops that must not be lent, because
    they go on to be changed and never to be changed in place.

    `writes` gives the positions of the parameters that each callee may change in place.
    """

    def __init__(self, function: Function, writes: Mapping[str, Collection[int]]) -> None:
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        self.callers = set(filter(is_tensor, function.body.params))
        changed: dict[bool, list[Value]] = {True: [], False: []}
        handed, kept = [], []
        for op in function.body.walk():
            handed += [pair for pair in handovers(op) if is_tensor(pair[0])]
            if op.axiom in CARRIES:
                changed[False] += _replaced_point_by_point(op)
            elif op.axiom is call:
                changed[True] += [op.operands[at] for at in writes.get(op.attrs["callee"], ())]
            elif op.axiom in (set_, update):
                in_place = bool(op.attrs.get("in_place"))
                changed[in_place].append(op.operands[0])
                self.sources[op.result].append(op.operands[0])
                if in_place:
                    kept.append((op.operands[0], op.result))
                    if op.operands[0] in self.callers:
                        self.callers.add(op.result)
        for source, target in handed:
            self.sources[target].append(source)
        self.written_through = reachable(changed[True], self.sources)
        self.private = reachable(changed[False], self.sources) - self.written_through
        onward = defaultdict(list)
        # A loop's result is what it carries, with no chance of a copy between the two.
        kept += [(a, b) for a, b in handed if a.is_param and not b.is_param and a.op is b.op]
        for source, target in [*kept, *(pair for pair in handed if pair[1] not in self.private)]:
            onward[source].append(target)
        self.lent = reachable(self.callers, onward)

    def must_share(self, tensor: Value, slot: Value) -> bool:
        """Whether a tensor goes into a slot as it is, even if it is still in use."""
        return tensor in self.callers or (tensor in self.lent and slot in self.written_through)

    @cached_property
    def extents(self) -> dict[Value, tuple[Extent, ...] | None]:
        """For each tensor that is passed on: the run-time extents that all its origins agree on."""
        onward = defaultdict(list)
        for target, sources in self.sources.items():
            for source in sources:
                onward[source].append(target)
        pending = [value for value in onward if value not in self.sources]
        known: dict[Value, tuple[Extent, ...] | None] = {
            origin: tuple(_extent(origin, axis) for axis in _unknown_axes(origin))
            for origin in pending
        }
        while pending:
            source = pending.pop()
            for target in onward.get(source, ()):
                if target not in known or known[target] not in (None, known[source]):
                    known[target] = None if target in known else known[source]
                    pending.append(target)
        return known


def _replaced_point_by_point(loop: Op) -> list[Value]:
    """The tensors that each trip could overwrite with the next ones, which repays one copy."""
    (region,), found = loop.regions, []
    slots = zip(carried(loop, region.params), carried(loop, region.yields), strict=True)
    for old, new in slots:
        made = new.made_by(generate)
        if made and made in region.ops and old in made.uses and old not in region.yields:
            is_last = not any(old in op.uses for op in region.ops[region.ops.index(made) + 1 :])
            clashes = clashing_reads(made, old, made.regions[0].params)
            is_alike = old.type is new.type and len(made.results) == 1 and len(old.type.shape) > 1
            if is_last and (not clashes or (is_alike and are_small(made, clashes))):
                found.append(old)
    return found


def _unknown_axes(tensor: Value) -> list[int]:
    return [axis for axis, extent in enumerate(tensor.type.shape) if extent is None]


def _extent(origin: Value, axis: int) -> Extent:
    made = origin.made_by(generate) or origin.made_by(empty)
    if made is None:
        return origin, axis
    asked = made.operands[axis].made_by(dim)
    return (asked.operands[0], asked.attrs["axis"]) if asked else made.operands[axis]
