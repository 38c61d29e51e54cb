"""Every module of functions. Each fills the table as it is imported."""

from stepwell_numpy import (  # noqa: F401
    creation,
    products,
    python_builtins,
    reductions,
    variance,
)
from stepwell_numpy.table import FUNCTIONS as FUNCTIONS
