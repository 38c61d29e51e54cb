"""Pointers, memory, and the tokens that order access to it."""

from stepwell_mem import forwarding  # noqa: F401  (it extends the axioms on import)
