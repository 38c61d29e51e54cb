"""Polynomials over index values: the form in which indices are compared and reasoned on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping

from stepwell import CompileError, IRError, Value, active

type Monomial = tuple[Value, ...]
"""A product of atoms, oldest first. An atom is an index that is not itself a sum or a product."""

MAX_TERMS, MAX_DEGREE = 4096, 128


def _product(atoms: Iterable[Value]) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.serial))


class Form:
    """A sum of monomials with non-zero integer coefficients. The empty monomial is the constant."""

    __slots__ = ("interval", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.interval: tuple[int, int] | None = None  # range analysis keeps its answer here

    @staticmethod
    def of(number: Form | int) -> Form:
        return number if isinstance(number, Form) else Form({(): number}) if number else _ZERO

    @staticmethod
    def atom(value: Value) -> Form:
        return Form({(value,): 1})

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        terms = self.terms
        return terms.get((), 0) if len(terms) == (() in terms) else None

    @property
    def atoms(self) -> set[Value]:
        return set().union(*self.terms)

    def __add__(self, other: Form | int) -> Form:
        return self.plus(other, 1)

    def __sub__(self, other: Form | int) -> Form:
        return self.plus(other, -1)

    def plus(self, other: Form | int, times: int) -> Form:
        if not isinstance(other, Form):
            other = Form.of(other)
        if not (other.terms and times):
            return self
        if times == 1 and not self.terms:
            return other
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            if total := terms.get(monomial, 0) + coefficient * times:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Form(terms)

    def __neg__(self) -> Form:
        return self * -1

    def __mul__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return _ZERO.plus(self, other)
        if (number := self.constant) is not None:
            return _ZERO.plus(other, number)
        if (number := other.constant) is not None:
            return _ZERO.plus(self, number)
        _require_small_product(self, other)
        total = _ZERO
        for theirs, scale in other.terms.items():
            total += Form({_product(ours + theirs): c * scale for ours, c in self.terms.items()})
        return total

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Form, int)) and self.terms == Form.of(other).terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def split(self, atom: Value) -> tuple[Form, Form]:
        """(factor, rest) such that self = atom * factor + rest, and rest does not hold the atom."""
        factor, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Form(factor), Form(rest)

    def substitute(self, replacements: Mapping[Value, Form]) -> Form:
        total = Form({})
        for monomial, coefficient in self.terms.items():
            term = Form({tuple(a for a in monomial if a not in replacements): coefficient})
            for atom in monomial:
                if atom in replacements:
                    term *= replacements[atom]
            total += term
        return total

    def divide(self, divisor: Form) -> tuple[Form, Form]:
        """(quotient, rest) such that self = quotient * divisor + rest, by exact terms alone.

        A constant divisor also takes its share of the constant term, rounding down.
        """
        if (number := divisor.constant) is not None:
            exact = {m: c // number for m, c in self.terms.items() if not m or c % number == 0}
            quotient = Form({m: c for m, c in exact.items() if c})
            return quotient, self - quotient * number
        lead, scale = max(divisor.terms.items(), key=lambda term: _rank(term[0]))
        quotient, rest = Form({}), self
        while True:
            part = rest
            for atom in lead:
                part, _ = part.split(atom)
            part = Form({m: c // scale for m, c in part.terms.items() if c % scale == 0})
            if not part.terms:
                return quotient, rest
            quotient, rest = quotient + part, rest - part * divisor

    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms but the constant, those of old atoms first, so that outer loops' parts lead."""
        terms = [term for term in self.terms.items() if term[0]]
        if len(terms) > 1:
            terms.sort(key=lambda term: [atom.serial for atom in reversed(term[0])])
        return terms

    def __repr__(self) -> str:
        names = ("*".join([str(c), *(f"#{a.serial}" for a in m)]) for m, c in self.terms.items())
        return " + ".join(names) or "0"


_ZERO = Form({})


def _require_small_product(a: Form, b: Form) -> None:
    """Multiplying out takes time that is exponential in the number of products."""
    degree = max(map(len, a.terms)) + max(map(len, b.terms))
    if len(a.terms) * len(b.terms) > MAX_TERMS or degree > MAX_DEGREE:
        cause = f"a product of indices has over {MAX_TERMS} terms, or a degree over {MAX_DEGREE}"
        error = CompileError(cause)
        with contextlib.suppress(IRError):  # an analysis may run outside any builder
            error.location = active().location
        raise error


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]
