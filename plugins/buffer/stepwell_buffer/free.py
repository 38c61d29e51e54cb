"""Release each buffer after its last use, reuse those of loops, and put small ones on the stack.

A block has one owner, which frees it or hands it on. A buffer that a branch or a loop passes on may
be borrowed, so a bool travels beside it, and the names that might own it live as long as it does.
Functions borrow their parameters and return buffers that they own. When a check fails, the runtime
releases what the call still holds.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from stepwell import (
    Body,
    Context,
    Function,
    IRError,
    Op,
    Phase,
    Region,
    Rewriter,
    Value,
    active,
    types_of,
)
from stepwell.structure import boolean, branch, call, if_, is_control
from stepwell_buffer.axioms import (
    ALLOCATES,
    alloc,
    constant,
    free,
    is_buffer,
    memory_of,
    shares_memory,
)
from stepwell_buffer.families import Families, allocates
from stepwell_buffer.literals import expand_literals
from stepwell_buffer.liveness import carried, last_uses
from stepwell_buffer.spares import Spares, assign_sites
from stepwell_buffer.stack import stack_buffers
from stepwell_buffer.strides import duplicate

type Owned = dict[Value, Value]
"""The old buffers that a region must dispose of, each with whether it owns the memory."""

type Claims = frozenset[Value | int]
"""Who may own one of the buffers that are handed on together: an old buffer that stays behind, or
the one with this number among them."""


class _Handover(NamedTuple):
    """For each buffer that is handed on: whether it owns its memory, and who might."""

    flags: list[Value]
    claims: list[Claims]


def _joined(ours: Sequence[Claims], theirs: Sequence[Claims]) -> list[Claims]:
    return [a | b for a, b in zip(ours, theirs, strict=True)]


def _buffers(values: Iterable[Value]) -> list[Value]:
    return list(filter(is_buffer, values))


def _manages_memory(region: Region) -> bool:
    return free in region.axioms or any(axiom in ALLOCATES for axiom in region.axioms)


class _Freer(Rewriter):
    only_renames = True

    def __init__(self, function: Function, families: Families, context: Context) -> None:
        super().__init__(context.rules)
        self.top, self.families = function.body, families
        limits = context.options["max-stack-buffer"], context.options["max-stack"]
        self.on_stack = stack_buffers(function, families, *limits)
        made = [result for op in families.makers if allocates(op) for result in op.results]
        self.managed = {families[buffer] for buffer in _buffers(made)}
        self.owners: dict[Value, set[Value]] = {}
        self.reusable = {op for op in families.makers if op.axiom is alloc} - self.on_stack
        self.sites_in = functools.cache(self._assign_sites)
        self.site_of: dict[Value, Op] = {}
        self.spares = Spares()

    def is_untouched(self, op: Op) -> bool:
        return not any(map(_manages_memory, op.regions)) and super().is_untouched(op)

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        """Spares stay outside: the tasks of a parallel loop, for one, cannot share them."""
        if region is not self.top and not _manages_memory(region):
            return super().inline(region, *args)
        self.bind(region.params, args)
        handover = self._block(region, {}, Spares())
        if region is not self.top:
            return self.all(region.yields)
        owns = iter(handover.flags)
        return [self._own(v, next(owns)) if is_buffer(v) else v for v in self.all(region.yields)]

    def _own(self, buffer: Value, is_owned: Value) -> Value:
        return branch(is_owned, lambda: buffer, lambda: duplicate(buffer))[0]

    def _owners_of(self, *values: Value) -> set[Value]:
        """The old buffers that may own the memory of these values."""
        known = (self.owners.get(memory_of(value), ()) for value in _buffers(values))
        return {owner for owners in known for owner in owners}

    def _block(self, region: Region, owned: Owned, spares: Spares) -> _Handover:
        """Copy the region's ops, and dispose of all that it owns."""
        outer, self.spares = self.spares, spares
        used = last_uses(region, memory_of)
        needed: dict[Value, int] = {}

        def keep_owners_alive(names: Iterable[Value]) -> None:
            for name in names:
                for owner in self._owners_of(name):
                    needed[owner] = max(needed.get(owner, -1), used.get(memory_of(name), -1))

        def dead_after(at: int) -> list[Value]:
            return [buffer for buffer in owned if needed.get(buffer, -1) <= at]

        keep_owners_alive(_buffers((*region.params, *region.captures)))
        self._release(owned, dead_after(-1))
        for at, op in enumerate(region.ops):
            active().location = op.location
            self._op(op, owned, dead_after(at))
            keep_owners_alive(_buffers(op.results))
            self._release(owned, dead_after(at))
        handover = self._hand_on(region.yields, owned)
        self.spares = outer
        return handover

    def _op(self, op: Op, owned: Owned, dying: list[Value]) -> None:
        made = _buffers(op.results)
        if op.axiom is free and self._is_ours_to_free(op):
            return  # it still counts as a use, so the release comes right here if it was the last
        if op in self.on_stack:
            self.bind(op.results, self.clone(op, stack=True))
        elif is_control(op) and (made or self._carries_spares(op)):
            (self._branch if op.axiom is if_ else self._loop)(op, owned, dying)
        else:
            self._copy(op)
            for buffer in made:
                if allocates(op):
                    owned[buffer] = boolean(True)
                self.owners[buffer] = {buffer} if allocates(op) else self._owners_of(*op.uses)

    def _copy(self, op: Op) -> None:
        if op.axiom is alloc and (site := self.site_of.get(op.result)) and site in self.spares:
            self.bind(op.results, [self.spares.take(site, self.all(op.operands))])
        elif op.axiom is call and op.attrs.get("pure") and _buffers((*op.operands, *op.results)):
            self.bind(op.results, self.clone(op, pure=False))  # the callee may now make a copy
        else:
            self.visit(op)

    def _is_ours_to_free(self, op: Op) -> bool:
        memory = memory_of(op.operands[0])
        if memory.op is None or memory.made_by(constant):
            cause = "buffer.free: a parameter or a constant is borrowed, and cannot be freed"
            raise IRError(cause, op.location)
        return self.families[memory] in self.managed

    def _sites(self, op: Op) -> Iterator[Op]:
        """The sites that only branches and loops separate from this op."""
        for region in op.regions if is_control(op) else ():
            if alloc in region.axioms:
                yield from dict.fromkeys(self.sites_in(region).values())
                yield from (site for inner in region.ops for site in self._sites(inner))

    def _assign_sites(self, region: Region) -> dict[Op, Op]:
        sites = assign_sites(region, self.reusable, self.families)
        self.site_of |= {op.result: site for op, site in sites.items()}
        return sites

    def _carries_spares(self, op: Op) -> bool:
        return any(op.axiom is not if_ or site in self.spares for site in self._sites(op))

    def _sites_for(self, buffer: Value) -> list[Op]:
        """The allocations that could reuse this buffer: its own, or else those of its family."""
        if (own := self.site_of.get(buffer)) and own in self.spares:
            return [own]
        family, alike = (
            self.families[buffer],
            [s for s in self.spares if s.result.type is buffer.type],
        )
        return [site for site in alike if self.families[site.result] is family]

    def _sites_through(self, op: Op, given: Owned) -> list[Op]:
        """The allocations whose spares a branch or a loop may take or fill."""
        refilled = (site for buffer in given for site in self._sites_for(buffer))
        return [
            site for site in dict.fromkeys([*self._sites(op), *refilled]) if site in self.spares
        ]

    def _branch(self, op: Op, owned: Owned, dying: list[Value]) -> None:
        given = {buffer: owned.pop(buffer) for buffer in dying}
        sites = self._sites_through(op, given)
        claims: list[Claims] = [frozenset()] * len(_buffers(op.results))

        def side(region: Region) -> list[Value]:
            spares = Spares.unpacked(sites, self.spares.packed(sites))
            handover = self._block(region, dict(given), spares)
            claims[:] = _joined(claims, handover.claims)
            return [*self.all(region.yields), *handover.flags, *spares.packed(sites)]

        then, otherwise = op.regions
        results = branch(self[op.operands[0]], lambda: side(then), lambda: side(otherwise))
        self.spares |= self._receive(op.results, results, claims, sites, owned)

    def _loop(self, op: Op, owned: Owned, dying: list[Value]) -> None:
        (region,), initial = op.regions, carried(op, op.operands)
        leading = op.operands[: len(op.operands) - len(initial)]
        seen_inside = self._owners_of(*region.captures, *leading)
        moved = {buffer: owned.pop(buffer) for buffer in dying if buffer not in seen_inside}
        outermost = [site for site in self._sites(op) if site not in self.spares]
        self.spares |= Spares.none_for(outermost)
        sites = self._sites_through(op, moved)
        flags, first = self._hand_on(initial, moved)
        operands = [*self.all(op.operands), *flags, *self.spares.packed(sites)]
        claims = [each | {number} for number, each in enumerate(first)]

        def trip(*args: Value) -> list[Value]:
            own: Owned = {}
            spares = self._receive(region.params, args, claims, sites, own)
            handover = self._block(region, own, spares)
            claims[:] = _joined(claims, handover.claims)
            return [*self.all(region.yields), *handover.flags, *spares.packed(sites)]

        body = Body(types_of([*region.params, *operands[len(op.operands) :]]), trip)
        while True:  # a trip may lend a buffer to the next, which must then be built knowing that
            assumed, draft = list(claims), active().draft(op.axiom, operands, op.attrs, [body])
            if claims == assumed:
                break
        self.spares |= self._receive(op.results, active().place(draft), claims, sites, owned)
        self.spares.free(outermost)

    def _hand_on(self, values: Sequence[Value], owned: Owned) -> _Handover:
        """Give each owned block to the first of the values that lies in it, or else release it."""
        buffers = _buffers(values)
        owners = [self._owners_of(buffer) for buffer in buffers]
        flags = [boolean(False) for _ in buffers]
        claims: list[Claims] = [frozenset(each - owned.keys()) for each in owners]
        for owner in list(owned):
            sharers = [at for at, each in enumerate(owners) if owner in each]
            heirs = [at for at in sharers if memory_of(buffers[at]) is owner][:1] or sharers
            for at in heirs:
                is_heir = owned[owner] & self._lies_in(buffers[at], owner)
                flags[at] |= is_heir
                owned[owner] = (
                    boolean(False) if is_heir is owned[owner] else owned[owner] & ~is_heir
                )
            for at in sharers:
                claims[at] |= frozenset(heirs)
        self._release(owned, list(owned))
        return _Handover(flags, claims)

    def _lies_in(self, buffer: Value, owner: Value) -> Value:
        if buffer.type.element is not memory_of(buffer).type.element:
            buffer = memory_of(buffer)  # of complex numbers, whose parts it views
        if memory_of(buffer) is owner or buffer.type.pointer is not owner.type.pointer:
            return boolean(memory_of(buffer) is owner)
        return shares_memory(self[buffer], self[owner])

    def _receive(
        self,
        old: Sequence[Value],
        new: Sequence[Value],
        claims: Sequence[Claims],
        sites: Sequence[Op],
        owned: Owned,
    ) -> Spares:
        """Take over the values that were handed on, then their flags, then the spares."""
        self.bind(old, new[: len(old)])
        buffers, rest = _buffers(old), new[len(old) :]
        for number, (buffer, flag, each) in enumerate(zip(buffers, rest, claims, strict=False)):
            self.owners[buffer] = {buffers[c] if isinstance(c, int) else c for c in each}
            if number in each:
                owned[buffer] = flag
        return Spares.unpacked(sites, rest[len(buffers) :])

    def _release(self, owned: Owned, buffers: Sequence[Value]) -> None:
        for buffer in buffers:
            if (is_owned := owned.pop(buffer)).constant is not False:
                self.spares.keep_or_free(self[buffer], is_owned, self._sites_for(buffer))


def _run(function: Function, context: Context) -> Function:
    gives_buffers = any(map(is_buffer, function.body.yields))
    if not (gives_buffers or _manages_memory(function.body)):
        return function
    function = expand_literals(function)
    families = Families(function)
    if not (families.makers or _buffers(function.body.params)):
        return function  # its calls pass only scalars
    return _Freer(function, families, context).function(function)


FREE = Phase(
    "buffer.free",
    "Release each temporary after its last use, reuse those of loops, and stack small ones.",
    _run,
    after=["tensor.lower_to_mem", "schedule.expand"],
    always=True,  # a function that only returns its parameter holds no buffer op
    options={"max-stack-buffer": 16 << 10, "max-stack": 64 << 10},
)
