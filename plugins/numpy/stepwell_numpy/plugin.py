from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from stepwell import hookimpl
from stepwell_numpy import hooks

REQUIRES = ["tensor"]


@hookimpl
def stepwell_hookspecs() -> ModuleType:
    return hooks


@hookimpl
def stepwell_numpy_functions() -> Mapping[Any, Callable[..., Any]]:
    from stepwell_numpy.library import FUNCTIONS  # here, as commands have no use for it

    return FUNCTIONS
