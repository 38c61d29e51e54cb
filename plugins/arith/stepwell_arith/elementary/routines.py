"""Importing this gives every elementary axiom its routine."""

from stepwell_arith.elementary import (  # noqa: F401
    exponential,
    hyperbolic,
    inverse,
    logarithm,
    power,
    remainder,
    trigonometric,
)
