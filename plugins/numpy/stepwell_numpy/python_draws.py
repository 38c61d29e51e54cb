"""Python's own `random` module. Each draw is a library call, and none is made while compiling."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from stepwell_numpy import prelude
from stepwell_numpy.library_calls import Row
from stepwell_numpy.table import traced

_CALLED = "expovariate gauss normalvariate randint random randrange seed uniform"
_TRACED = {"choice": prelude.choice, "shuffle": prelude.shuffle}


def builder_of(callee: Any) -> Callable[..., Any] | None:
    source: Any = getattr(callee, "__self__", None)
    module: Any = sys.modules.get("random")
    if module is None or type(source) is not module.Random:
        return None
    name = callee.__name__
    if name in _TRACED:
        return partial(traced(_TRACED[name]), source.randrange)
    if name not in _CALLED.split():
        return None
    row = Row(samples={"self": module.Random(0)}, is_strict=True, is_silent=True)
    call = row.of(getattr(module.Random, name), f"random.{name}")
    return lambda *args: call(source, *args)
