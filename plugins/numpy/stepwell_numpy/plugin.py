from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from stepwell import hookimpl
from stepwell_numpy import creation, products, python_builtins, reductions, table, variance  # noqa: F401

REQUIRES = ["tensor"]


@hookimpl
def stepwell_hookspecs() -> ModuleType:
    return table


@hookimpl
def stepwell_numpy_functions() -> Mapping[Any, Callable[..., Any]]:
    """Each module of functions has filled the table on import."""
    return table.FUNCTIONS
