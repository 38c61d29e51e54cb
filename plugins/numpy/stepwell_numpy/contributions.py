"""The functions that plugins give through `stepwell_numpy_functions`, as one table."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from stepwell import Axiom, PluginError
from stepwell_numpy import ufuncs
from stepwell_numpy.kernels import KERNELS

Build = Callable[..., Any]


class FunctionTable(dict[Any, Build]):
    """A dotted name enters the table once the program has imported its module."""

    def __init__(self, tables: Iterable[Mapping[Any, Build]]) -> None:
        self.by_name: dict[str, Build] = {}
        for table in tables:
            for key, build in table.items():
                if isinstance(key, str):
                    self.by_name[key] = build
                else:
                    self._add(key, build)

    def __contains__(self, callee: object) -> bool:
        for name, build in list(self.by_name.items()):
            module, _, attribute = name.rpartition(".")
            if (function := getattr(sys.modules.get(module), attribute, None)) is not None:
                self._add(function, build)
                self.by_name.pop(name, None)
        return super().__contains__(callee)

    def _add(self, function: Any, build: Build) -> None:
        if isinstance(build, Axiom):
            if not isinstance(function, np.ufunc):
                cause = f"{build.name} cannot stand for {function!r}, which is no ufunc"
                raise PluginError(cause, hint="give a function of traced values instead")
            KERNELS[function] = build
            build = partial(ufuncs.apply, function)
        self[function] = build
