"""Write `elementary/coefficients.py`: minimax polynomials, by Remez exchange on a fine grid.

python plugins/arith/tools/fit_polynomials.py
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mpmath import mp  # type: ignore[import-untyped]

OUTPUT = Path(__file__).parents[1] / "stepwell_arith/elementary/coefficients.py"
SIGNIFICANT_BITS = {32: 24, 64: 53}
GRID_POINTS = 500
MOST_EXCHANGES = 40
mp.prec = 300

type Real = Any
type Curve = Callable[[Real], Real]


class Fit(NamedTuple):
    """exact(x) = leading(x) + factor(x) * P(x), or P(x * x) if `squared`, on low <= x <= high."""

    formula: str
    exact: Curve
    leading: Curve
    factor: Curve
    low: float
    high: float
    terms: dict[int, int]
    squared: bool = False


def odd(name: str, exact: Curve, high: float, terms: dict[int, int]) -> Fit:
    formula = f"{name}(x) = x + x**3 P(x**2)"
    return Fit(formula, exact, lambda x: x, lambda x: x**3, 0, high, terms, True)


def even(name: str, exact: Curve, high: float, terms: dict[int, int]) -> Fit:
    formula = f"{name}(x) = 1 + x**2 P(x**2)"
    return Fit(formula, exact, lambda x: 1, lambda x: x**2, 0, high, terms, True)


def twice_atanh_of_half(x: Real) -> Real:
    return 2 * mp.atanh(x / 2)


# fmt: off
FITS = {
    "EXP": Fit("exp(x) = 1 + x + x**2 P(x)", mp.exp, lambda x: 1 + x, lambda x: x**2,
               -0.347, 0.347, {32: 5, 64: 10}),
    "EXPM1": Fit("expm1(x) = x + x**2 P(x)", mp.expm1, lambda x: x, lambda x: x**2,
                 -0.347, 0.347, {32: 5, 64: 10}),
    "EXP2": Fit("2**x = 1 + x P(x)", lambda x: 2**x, lambda x: 1, lambda x: x,
                -0.5, 0.5, {32: 6, 64: 11}),
    "LOG1P": Fit("log1p(x) = x + x**2 P(x)", mp.log1p, lambda x: x, lambda x: x**2,
                 -0.293, 0.4143, {32: 9}),
    "LOG_RATIO": Fit("log((1 + x) / (1 - x)) = 2 x + x**3 P(x**2)", lambda x: 2 * mp.atanh(x),
                     lambda x: 2 * x, lambda x: x**3, 0, 0.1716, {64: 7}, True),
    "PRECISE_LOG_RATIO": Fit("log((2 + x) / (2 - x)) = x + x**3 / 12 + x**5 P(x**2)",
                             twice_atanh_of_half, lambda x: x + x**3 / 12, lambda x: x**5,
                             0, 0.3432, {32: 3, 64: 8}, True),
    "INVERSE_CBRT": Fit("1 / cbrt(1 + x) = P(x)", lambda x: 1 / mp.cbrt(1 + x), lambda x: 0,
                        lambda x: 1, -0.293, 0.4143, {32: 6, 64: 6}),
    "SIN": odd("sin", mp.sin, 0.787, {32: 3, 64: 6}),
    "COS": even("cos", mp.cos, 0.787, {32: 4, 64: 7}),
    "TAN": odd("tan", mp.tan, 0.787, {32: 7, 64: 14}),
    "ASIN": odd("asin", mp.asin, 0.5, {32: 5, 64: 12}),
    "ATAN": odd("atan", mp.atan, 1, {32: 9, 64: 20}),
    "SINH": odd("sinh", mp.sinh, 0.347, {32: 3, 64: 5}),
    "COSH": even("cosh", mp.cosh, 0.347, {32: 3, 64: 5}),
    "TANH": odd("tanh", mp.tanh, 0.555, {32: 5, 64: 10}),
}
# fmt: on


class Sample(NamedTuple):
    x: Real
    wanted: Real
    weight: Real

    def error(self, coefficients: list[Real]) -> Real:
        return (mp.polyval(coefficients[::-1], self.x) - self.wanted) * self.weight


def sample(fit: Fit) -> Iterator[Sample]:
    """Chebyshev points, weighted so that errors are relative to the function's value."""
    for i in range(GRID_POINTS):
        x = fit.low + (fit.high - fit.low) * mp.sinpi(mp.mpf(i + 0.5) / (2 * GRID_POINTS)) ** 2
        exact, factor = fit.exact(x), fit.factor(x)
        yield Sample(x ** (1 + fit.squared), (exact - fit.leading(x)) / factor, abs(factor / exact))


def minimax(samples: list[Sample], terms: int) -> list[Real]:
    nodes = [(len(samples) - 1) * (2 * i + 1) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(MOST_EXCHANGES):
        chosen = [samples[i] for i in nodes]
        rows = [
            [*(s.x**power for power in range(terms)), (-1) ** i / s.weight]
            for i, s in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [s.wanted for s in chosen])
        errors = [s.error(coefficients) for s in samples]
        if max(map(abs, errors)) < 1.01 * abs(level):
            return list(coefficients)
        nodes = alternating_peaks(errors, abs(level), terms + 1)
    raise ArithmeticError("the exchange does not converge")


def alternating_peaks(errors: list[Real], level: Real, count: int) -> list[int]:
    high = [i for i, error in enumerate(errors) if abs(error) > 0.999 * level]
    runs = itertools.groupby(high, lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def rounded_minimax(samples: list[Sample], terms: int, bits: int, refits: int = 3) -> list[Real]:
    """Round the first coefficients one at a time, so that the later ones make up for it."""
    first, *others = (mp.fadd(c, 0, prec=bits) for c in minimax(samples, terms))
    if not (refits and others):
        return [first, *others]
    rest = [Sample(x, (wanted - first) / x, abs(weight * x)) for x, wanted, weight in samples]
    return [first, *rounded_minimax(rest, terms - 1, bits, refits - 1)]


def describe(name: str, fit: Fit) -> Iterator[str]:
    samples = list(sample(fit))
    yield f"\n# {fit.formula}, from {fit.low} to {fit.high}"
    yield f"{name} = {{"
    for width, terms in fit.terms.items():
        coefficients = rounded_minimax(samples, terms, SIGNIFICANT_BITS[width])
        error = max(abs(s.error(coefficients)) for s in samples)
        yield f"    {width}: (  # relative error 2**{float(mp.log(error, 2)):.1f}"
        yield from (f"        {float(c)!r},".replace("e+", "e") for c in coefficients)
        yield "    ),"
    yield "}"


def main() -> None:
    lines = ['"""Written by tools/fit_polynomials.py. By float width, the constant term first."""']
    for name, fit in FITS.items():
        lines += describe(name, fit)
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
