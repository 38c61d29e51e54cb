"""Range analysis: what is known of an index from the ops that define it.

Facts are structural, so they hold wherever the value exists. They treat indices as integers that
do not wrap: whoever builds index arithmetic that might leave 64 bits must check that first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import Interface, Op, Value
from stepwell_affine.forms import Form

LEAST, GREATEST = -(2**63), 2**63 - 1
MAX_EXTENT = 2**56
"""No array in memory is longer along one axis."""

_PROOF_STEPS = 200


class Bounds(NamedTuple):
    """`scale * value` is at least each of `lower` and at most each of `upper`, and the value
    equals one of `cases` if there are any."""

    lower: Sequence[Form | int] = ()
    upper: Sequence[Form | int] = ()
    scale: int = 1
    cases: Sequence[Form] = ()


EXPANDS: Interface[Callable[[Op], Form]] = Interface("The polynomial that an op computes.")
BOUNDS: Interface[Callable[[Op, Value], Bounds]] = Interface(
    "What is known of an index that is a result of this op, or a parameter of its region."
)


_NO_BOUNDS = Bounds()


class _Facts:
    """`proofs` holds the outcome of each claim in which this value is the youngest atom."""

    __slots__ = ("bounds", "form", "interval", "proofs")

    def __init__(self, value: Value) -> None:
        op = value.op
        expand = EXPANDS.get(op.axiom) if op and not value.is_param else None
        self.form = expand(op) if op and expand else Form.atom(value)
        known = BOUNDS.get(op.axiom) if op else None
        self.bounds = known(op, value) if op and known else _NO_BOUNDS
        self.interval = _interval_within(self.bounds) if known else (LEAST, GREATEST)
        self.proofs: dict[Form, bool] = {}


def _interval_within(bounds: Bounds) -> tuple[int, int]:
    lower, upper, scale, cases = bounds
    least = [-(-interval(Form.of(bound))[0] // scale) for bound in lower]
    greatest = [interval(Form.of(bound))[1] // scale for bound in upper]
    if cases:
        least.append(min(interval(case)[0] for case in cases))
        greatest.append(max(interval(case)[1] for case in cases))
    return max([LEAST, *least]), min([GREATEST, *greatest])


def _facts(value: Value) -> _Facts:
    """Derived oldest first with an explicit stack, since a chain of indices may be long."""
    pending = [value]
    while value.memo is None:
        last = pending[-1]
        inputs = last.op.operands if last.op else ()
        if unknown := [v for v in inputs if v.memo is None and v.type is value.type]:
            pending += unknown
        elif pending.pop().memo is None:
            last.memo = _Facts(last)
    facts: _Facts = value.memo
    return facts


def form(index: Value | Form | int) -> Form:
    if isinstance(index, Value):
        return (index.memo or _facts(index)).form
    return index if isinstance(index, Form) else Form.of(index)


def interval(index: Value | Form) -> tuple[int, int]:
    """Constants between which the index lies."""
    polynomial = index if isinstance(index, Form) else form(index)
    if polynomial.interval is None:
        least = greatest = 0
        for monomial, coefficient in polynomial.terms.items():
            low = high = coefficient
            for atom in monomial:
                a, b = (atom.memo or _facts(atom)).interval
                low, _, _, high = sorted((low * a, low * b, high * a, high * b))
            least, greatest = least + low, greatest + high
        polynomial.interval = least, greatest
    return polynomial.interval


def at_most(small: Value | Form | int, large: Value | Form | int) -> bool:
    """Whether small <= large can be proved. False means only that it was not."""
    return _Prover().nonnegative(form(large) - form(small))


def less(small: Value | Form | int, large: Value | Form | int) -> bool:
    return _Prover().nonnegative(form(large) - form(small) - 1)


def differ(a: Value | Form | int, b: Value | Form | int) -> bool:
    return less(a, b) or less(b, a)


def lower_bound(index: Form, is_kept: Callable[[Value], bool]) -> Form | None:
    """A form that is at most the index and holds only atoms that are kept, if one is found."""
    while others := [atom for atom in index.atoms if not is_kept(atom)]:
        atom = max(others, key=lambda atom: atom.serial)
        (factor, rest), known = index.split(atom), _facts(atom).bounds
        bounds = known.lower if (factor.constant or 0) > 0 else known.upper
        if factor.constant is None or known.scale != 1 or not bounds:
            return None
        index = factor * bounds[0] + rest
    return index


class _Prover:
    """Replaces the youngest atom by its bounds until intervals settle the question."""

    def __init__(self) -> None:
        self.steps = _PROOF_STEPS

    def nonnegative(self, claim: Form) -> bool:
        least, greatest = interval(claim)
        self.steps -= 1
        if least >= 0 or greatest < 0 or self.steps < 0:
            return least >= 0
        atom = max(claim.atoms, key=lambda atom: atom.serial)
        proofs = _facts(atom).proofs
        if (holds := proofs.get(claim)) is None:
            holds = self._by_bounds(claim, atom)
            if holds or self.steps >= 0:
                proofs[claim] = holds
        return holds

    def _by_bounds(self, claim: Form, atom: Value) -> bool:
        factor, rest = claim.split(atom)
        lower, upper, scale, cases = _facts(atom).bounds
        rises = self.nonnegative(factor)
        if rises or self.nonnegative(-factor):
            # The claim is an integer, so a multiple of it that exceeds -scale is not negative.
            slack = rest if scale == 1 else rest * scale + (scale - 1)
            if any(self.nonnegative(factor * end + slack) for end in (lower if rises else upper)):
                return True
        return bool(cases) and all(self.nonnegative(factor * case + rest) for case in cases)
