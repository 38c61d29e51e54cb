"""Normalizers that follow a token back, to drop loads and stores."""

from typing import NamedTuple

from stepwell import Op, Replacement, Value, active
from stepwell_arith.types import lanes_of
from stepwell_mem.axioms import alloc, constant_offset, lea, load, slot, store

_LOOKBACK = 8
"""How far a chain of tokens or of addresses is followed. The limit keeps the work linear."""


class _Access(NamedTuple):
    pointer: Value
    value: Value
    limit: tuple[Value, ...]  # the count of lanes, if it has one

    @staticmethod
    def of(op: Op) -> "_Access":
        """For a load or a store that takes one token."""
        if op.axiom is load:
            return _Access(op.operands[0], op.result, op.operands[1:-1])
        return _Access(op.operands[0], op.operands[1], op.operands[2:-1])

    def covers(self, other: "_Access") -> bool:
        """Whether it touches every lane that the other does, as the same type."""
        is_alike = self.pointer is other.pointer and self.value.type is other.value.type
        return is_alike and self.limit in ((), other.limit)

    def span(self) -> tuple[Value, int, int]:
        """A base pointer, and offsets from it between which all that it touches lies."""
        base, start = self.pointer, 0
        for _ in range(_LOOKBACK):
            step = base.made_by(lea)
            if step is None or (offset := constant_offset(step)) is None:
                break
            base, start = step.operands[0], start + offset
        is_element = self.value.type is self.pointer.type.element
        return base, start, start + (1 if is_element else lanes_of(self.value.type) or 1)

    def misses(self, other: "_Access") -> bool:
        (base, start, stop), (other_base, other_start, other_stop) = self.span(), other.span()
        if base is other_base:
            return stop <= other_start or other_stop <= start
        return all(each.made_by(slot) or each.made_by(alloc) for each in (base, other_base))


def _is_threaded(op: Op) -> bool:
    """Whether a load or a store takes exactly one token."""
    return len(op.results) == (2 if op.axiom is load else 1)


def _previous_access(op: Op) -> Op | None:
    earlier = op.operands[-1].op
    return earlier if earlier and earlier.axiom in (load, store) and _is_threaded(earlier) else None


@load.normalizer
def forward_known_value(op: Op) -> Replacement:
    """store(p, x); load(p)  =>  store(p, x); x. An earlier load serves as well."""
    if not _is_threaded(op):
        return None
    wanted, at = _Access.of(op), op
    for _ in range(_LOOKBACK):
        if (earlier := _previous_access(at)) is None:
            break
        at = earlier
        if at.axiom is store or at.operands[0] is wanted.pointer:
            access = _Access.of(at)
            if access.covers(wanted):
                return access.value, op.operands[-1]
            if at.axiom is store and not access.misses(wanted):
                break
    return None


@store.normalizer
def drop_overwritten_store(op: Op) -> Replacement:
    """store(p, x); store(p, y)  =>  store(p, y)"""
    earlier = _previous_access(op) if _is_threaded(op) else None
    if earlier is None or earlier.axiom is not store:
        return None
    if not (_Access.of(op).covers(_Access.of(earlier)) and active().retract(earlier)):
        return None
    return store.emit(*op.operands[:-1], earlier.operands[-1])
