"""`stepwell.jit`: a function that a frontend compiles on demand."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol, overload

from stepwell import registry
from stepwell.backend import Entry, Linker, Processor
from stepwell.compiler import Compiler
from stepwell.config import load_settings
from stepwell.garbage import importing
from stepwell.ir import Module
from stepwell.locking import COMPILING
from stepwell.printer import print_module
from stepwell.report import Explanation

if TYPE_CHECKING:
    from stepwell.convention import Convention


class Frontend(Protocol):
    """The class behind an entry point in `stepwell.frontends`. One instance serves one function.

    It may also have `exportable(args, kwargs, fixed_shapes)`, which gives an `Exportable`.
    """

    def __init__(self, jitted: Jitted) -> None: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Serve a call that no installed entry took, through `Jitted.load` if need be."""

    def translate(self, *args: Any, **kwargs: Any) -> Module:
        """The IR for these arguments."""


class Jitted:
    """A compiled function. `compile_count` is the number of specializations built or loaded."""

    # A slot, not a method: a call then reaches the native entry with no Python frame between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Entry
    __wrapped__: Callable[..., Any]
    __qualname__: str

    def __init__(self, function: Callable[..., Any], fastmath: bool, **settings: Any) -> None:
        if isinstance(function, Jitted):
            function = function.__wrapped__
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise TypeError(f"stepwell.jit needs a Python function, not {function!r}")
        functools.update_wrapper(self, function)
        folder = Path(function.__code__.co_filename).parent
        self.fastmath, self.options = fastmath, {"fastmath": fastmath, **settings}
        self.compile_count = 0
        with COMPILING, importing():
            self.compiler = Compiler(load_settings(folder, **settings))
            _ = self.compiler.backend.target  # if it cannot be set up, fail here and not in a call
            frontend = registry.load(registry.FRONTENDS, self.compiler.settings.frontend)
            self.frontend: Frontend = frontend(self)
        self.install([])

    @property
    def cache_hits(self) -> int:
        """How many of the specializations came from the cache."""
        return self.compiler.cache_hits

    def load(self, module: Module, convention: Convention) -> Linker:
        """For frontends: compile one specialization."""
        from stepwell.results import is_plain  # here, as it imports NumPy

        if self.compiler.backend.composes_results or is_plain(convention.result):
            linker = self.compiler.load(module, convention)
        else:
            plain, finish = convention.in_two_steps(module.main)
            linker = functools.partial(_finishing, self.compiler.load(module, plain), finish)
        self.compile_count += 1
        return linker

    def install(self, linkers: Sequence[Linker]) -> None:
        """For frontends: offer each call to these, in order, before the frontend sees it."""
        entry: Entry = self.frontend
        for link in reversed(linkers):
            entry = link(entry)
        self.__call__ = self.compiler.backend.adapt(entry)

    @property
    def _translate(self) -> Entry:
        return self.compiler.backend.adapt(self.frontend.translate)

    def ir(self, *args: Any, after: str | None = None, **kwargs: Any) -> str:
        """The IR for these arguments, from the frontend or after the named phase."""
        module = self._translate(*args, **kwargs)
        return print_module(module if after is None else self.compiler.lower(module, after))

    def code(self, *args: Any, **kwargs: Any) -> str:
        """What the backend emits for these arguments."""
        return self.compiler.code(self._translate(*args, **kwargs))

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The kernels for these arguments, with their source lines and how each is run."""
        return Explanation(self.compiler, self._translate(*args, **kwargs))

    def export(
        self,
        path: str | os.PathLike[str],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        fixed_shapes: bool = False,
        cpu: str | None = None,
        triple: str | None = None,
        threads: int | None = None,
    ) -> tuple[Path, Path]:
        """Write an object file, and a C header beside it, for arguments like these examples.

        They fix dtypes, ranks and memory orders, and with `fixed_shapes` extents too.
        """
        from stepwell.exporting import Exportable, export  # here, as it imports NumPy

        if not isinstance(args, tuple | list):
            raise TypeError("`args` must be a tuple of example arguments")
        if describe := getattr(self.frontend, "exportable", None):
            program = describe(tuple(args), dict(kwargs or {}), fixed_shapes)
        else:
            program = Exportable.plain(self.frontend.translate(*args, **kwargs or {}))
        return export(self.compiler, program, Path(path), name, Processor(cpu, triple, threads))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        from stepwell import pickling  # here, as it imports this module

        return pickling.reduce(self)

    def __deepcopy__(self, memo: object) -> Jitted:
        return self  # as for a plain function

    @functools.cached_property
    def _twin(self) -> Callable[..., Any]:
        from stepwell import pickling

        return pickling.twin_of(self.__wrapped__)

    def __repr__(self) -> str:
        return f"<stepwell.jit of {self.__qualname__}>"


def _finishing(link: Linker, finish: Callable[[Any], Any], fallback: Entry) -> Entry:
    first_step = link(lambda *args, **kwargs: None)

    def entry(*args: Any, **kwargs: Any) -> Any:
        found = first_step(*args, **kwargs)
        return fallback(*args, **kwargs) if found is None else finish(found)

    return entry


@overload
def jit(
    function: Callable[..., Any],
    *,
    backend: str | None = None,
    fastmath: bool = False,
    pipeline: Sequence[str] | None = None,
    cache: bool | None = None,
) -> Jitted: ...
@overload
def jit(
    *,
    backend: str | None = None,
    fastmath: bool = False,
    pipeline: Sequence[str] | None = None,
    cache: bool | None = None,
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    backend: str | None = None,
    fastmath: bool = False,
    pipeline: Sequence[str] | None = None,
    cache: bool | None = None,
) -> Any:
    """Compile a function when it is called, to one that does what the plain function does.

    `fastmath` lets float arithmetic contract, reassociate and use reciprocals. The others override
    the settings in the nearest pyproject.toml above the function's file.
    """
    make = functools.partial(
        Jitted, fastmath=fastmath, backend=backend, pipeline=pipeline, cache=cache
    )
    return make if function is None else make(function)
