"""The hook by which other plugins teach the frontend their functions."""

from collections.abc import Callable, Mapping
from typing import Any

from stepwell import hookspec


@hookspec
def stepwell_numpy_functions() -> Mapping[Any, Callable[..., Any]] | None:
    """For Python callables, what builds a call to them from traced values.

    A key may be a dotted name, which imports nothing. For a ufunc, a lane-wise axiom is enough.
    A `stepwell_numpy.library_calls.Row` has the function called as it is.
    """
