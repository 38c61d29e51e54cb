"""What a backend is, and what it tells phases about the machine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from stepwell.axiom import Axiom
from stepwell.errors import ConfigError
from stepwell.ir import Module

if TYPE_CHECKING:
    from stepwell.convention import Convention
    from stepwell.exporting import Exportable
    from stepwell.registry import Registry

type Entry = Callable[..., Any]
type Linker = Callable[[Entry], Entry]
"""Takes the function to call instead when arguments do not fit, and gives the entry point."""


@dataclass(frozen=True)
class Target:
    """The facts that cost models read. Sizes are in bytes, and caches are per core."""

    vector_bytes: int = 32
    vector_registers: int = 16
    narrowest_masked_access: int = 4
    l1_cache: int = 32 << 10
    l2_cache: int = 512 << 10
    threads: int = 2


class Processor(NamedTuple):
    """What exported code is to run on. None stands for what this machine has."""

    cpu: str | None = None
    triple: str | None = None
    threads: int | None = None


HEADER_BANNER = "Written by Stepwell, which replaces this file."
"""A header without these words is somebody's own, and is never overwritten."""


class Backend(ABC):
    """The class behind an entry point in `stepwell.backends`."""

    target = Target()
    composes_results = False
    """Whether `load` takes any `Result`. If not, it gets plain ones, and Python does the rest."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    @abstractmethod
    def accepts(self, axiom: Axiom) -> bool:
        """Whether ops of this axiom need no lowering."""

    @abstractmethod
    def code(self, module: Module) -> str:
        """What the backend emits for the module, as text."""

    @abstractmethod
    def load(self, module: Module, convention: Convention) -> Linker:
        """Make the module's first function callable from Python."""

    def aimed_at(self, processor: Processor) -> Backend:
        """A backend like this one, whose `target` and `export` are for that processor."""
        raise ConfigError("this backend cannot write object files", hint="the llvm backend can")

    def export(self, program: Exportable, name: str | None) -> tuple[bytes, str]:
        """An object file that defines a C function of this name, and its header."""
        raise NotImplementedError

    def adapt(self, call: Entry) -> Entry:
        """What callers of a jitted function get for `call`, to convert arguments and results."""
        return call


class Remember:
    """Bytes by the parts of a key. This one stands for a cache that is off."""

    def __call__(self, parts: Sequence[str | bytes], build: Callable[[], bytes]) -> bytes:
        """What `build` gives, or gave earlier for the same parts."""
        return build()

    def find(self, parts: Sequence[str | bytes]) -> bytes | None:
        return None

    def get_ready(self) -> None:
        """Do now the slow work that comes before a process first stores something."""


class CachingBackend(Backend):
    """A backend whose code can outlive the process, so that the core caches it."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """What decides the code beside the plugins and the `target`, such as tools' versions."""

    @abstractmethod
    def build(self, module: Module, convention: Convention) -> bytes:
        """An image that holds no address, and serves any convention with the same `outline`."""

    @abstractmethod
    def link(self, image: bytes, convention: Convention, remember: Remember) -> Linker:
        """Load an image. `remember` is for code that images share, such as a runtime."""

    def build_for_link(self, module: Module, convention: Convention, remember: Remember) -> bytes:
        """By default `build`. A backend may also get ready for the `link` that follows."""
        return self.build(module, convention)

    def load(self, module: Module, convention: Convention) -> Linker:
        """Build and link, where the cache is off."""
        afresh = Remember()
        return self.link(self.build_for_link(module, convention, afresh), convention, afresh)
