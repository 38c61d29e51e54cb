"""Every module of functions. Each fills the table as it is imported."""

from stepwell_numpy import (  # noqa: F401
    borders,
    complex_functions,
    convolution,
    creation,
    diagonals,
    differences,
    einsum,
    fallbacks,
    flats,
    formulas,
    grids,
    joining,
    library_rows,
    norms,
    picking,
    products,
    python_builtins,
    reductions,
    repeating,
    scans,
    standard_library,
    summaries,
    variance,
)
from stepwell_numpy.table import FUNCTIONS as FUNCTIONS
