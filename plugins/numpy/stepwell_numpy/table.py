"""The functions, methods and attributes that can be compiled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from stepwell_numpy.complex_support import require_support
from stepwell_numpy.trace import current, refuse

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
SUBSCRIPTS: dict[type, Callable[[Any], Any]] = {}
"""What subscripting an object of one of these types gives for a key."""
CONTAINER_METHODS: dict[tuple[type, str], Callable[..., Any]] = {}


def traced(helper: Any) -> Callable[..., Any]:
    """What stands for a function by tracing this Python function or class."""

    def build(*args: Any, **kwargs: Any) -> Any:
        return current().call(helper, args, kwargs)

    build.__wrapped__, build.takes_complex = helper, True  # type: ignore[attr-defined]
    return build


def implements_if_present(module: Any, name: str, build: Callable[..., Any]) -> None:
    """For a function that older releases lack."""
    if hasattr(module, name):
        implements(getattr(module, name))(build)


def implements[F: Callable[..., Any]](*functions: Any, method: str = "") -> Callable[[F], F]:
    """Register what stands for these functions, and for the array method of this name."""

    def register(build: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, build))
        METHODS.update(dict.fromkeys(method.split(), build))
        return build

    return register


_signature = functools.cache(inspect.signature)


def call_checked(name: str, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call what stands for a function. Arguments that it does not list are refused."""
    if not getattr(build, "takes_complex", False):
        require_support(name, args, kwargs)
    return call_if_taken(name, build, args, kwargs)


def call_if_taken(name: str, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        _signature(build).bind(*args, **kwargs)
    except TypeError as error:
        taken = ", ".join(_signature(build).parameters)
        refuse(f"{name} cannot be compiled with these arguments: {error}", f"it takes: {taken}")
    return build(*args, **kwargs)
