"""Every module of functions. Each fills the table as it is imported."""

from stepwell_numpy import (  # noqa: F401
    borders,
    convolution,
    complex_functions,
    creation,
    diagonals,
    differences,
    einsum,
    grids,
    joining,
    picking,
    products,
    python_builtins,
    reductions,
    repeating,
    scans,
    variance,
)
from stepwell_numpy.table import FUNCTIONS as FUNCTIONS
