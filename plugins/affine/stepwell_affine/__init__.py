"""Indices, what can be proved about them, and the loops that run over them."""

from stepwell_affine import algebra, division  # noqa: F401  (each extends the axioms on import)
