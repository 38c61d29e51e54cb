"""Scalar and vector arithmetic, and the elementary functions written once for every backend."""

from stepwell_arith import complexes, halves, operators, simplify  # noqa: F401  (they add rules)
