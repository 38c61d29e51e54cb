"""Scalar and vector arithmetic, and the elementary functions written once for every backend."""

from stepwell_arith import operators, simplify  # noqa: F401  (each extends the axioms on import)
