"""Every module of functions. Each fills the table as it is imported."""

from stepwell_numpy import (  # noqa: F401
    borders,
    creation,
    einsum,
    joining,
    products,
    python_builtins,
    reductions,
    scans,
    variance,
)
from stepwell_numpy.table import FUNCTIONS as FUNCTIONS
