"""The special functions. SciPy defines what they mean."""

import importlib
from collections.abc import Callable
from typing import Any

from stepwell import Type
from stepwell_arith.axioms import alike, lanewise


def _scipys(name: str) -> Callable[[Any], Any]:
    """SciPy is imported on first use, since every `stepwell` command loads this module."""
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


@lanewise("special.erf", _scipys("erf"), cost=55)
def erf(x: Type) -> Type:
    """The error function."""
    return alike("f", x)


@lanewise("special.expit", _scipys("expit"), cost=28)
def expit(x: Type) -> Type:
    """The logistic function, 1 / (1 + exp(-x))."""
    return alike("f", x)
