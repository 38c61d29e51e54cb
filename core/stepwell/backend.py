"""What a backend is, and what it tells phases about the machine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepwell.axiom import Axiom
from stepwell.ir import Module

if TYPE_CHECKING:
    from stepwell.convention import Convention
    from stepwell.registry import Registry

Entry = Callable[..., Any]
Linker = Callable[[Entry], Entry]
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


class Backend(ABC):
    """The class behind an entry point in `stepwell.backends`."""

    target = Target()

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
