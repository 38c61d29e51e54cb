"""The functions that plugins give through `stepwell_numpy_functions`, as one table."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from stepwell import Axiom, PluginError
from stepwell_numpy import ufuncs
from stepwell_numpy.library_calls import Row

type Build = Callable[..., Any]


class FunctionTable(dict[Any, Build]):
    """A dotted name enters the table once the program has imported its module."""

    def __init__(self, tables: Mapping[str, Mapping[Any, Build]]) -> None:
        """`tables` holds what each plugin gives."""
        self.owners: dict[Any, str] = {}
        self.kernels: dict[Any, Axiom] = {}
        self.by_name: dict[tuple[str, str], Build] = {}
        for plugin, table in tables.items():
            for key, build in table.items():
                if isinstance(key, str):
                    self.by_name[plugin, key] = build
                else:
                    self._add(plugin, key, build)

    def __contains__(self, callee: object) -> bool:
        for (plugin, name), build in list(self.by_name.items()):
            module, _, attribute = name.rpartition(".")
            if (function := getattr(sys.modules.get(module), attribute, None)) is not None:
                self._add(plugin, function, build)
                self.by_name.pop((plugin, name), None)
        return super().__contains__(callee)

    def _add(self, plugin: str, function: Any, build: Build) -> None:
        if (owner := self.owners.setdefault(function, plugin)) != plugin:
            name = getattr(function, "__name__", function)
            raise PluginError(f"plugin {owner} and plugin {plugin} both compile {name}")
        if isinstance(build, Axiom):
            if not isinstance(function, np.ufunc):
                cause = f"{build.name} cannot stand for {function!r}, which is no ufunc"
                raise PluginError(cause, hint="give a function of traced values instead")
            self.kernels[function] = build
            build = partial(ufuncs.apply, function)
        self[function] = build.of(function) if isinstance(build, Row) else build
