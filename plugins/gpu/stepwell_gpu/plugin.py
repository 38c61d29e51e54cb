"""Every process loads this module, so phases and patterns are imported when they are first used."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from stepwell import Axiom, Context, Module, Phase, Rule, Type, axioms_in, hookimpl
from stepwell_gpu import addresses, axioms, lower_ptr, threads

# It has no REQUIRES: only its backends need other plugins, which CPU users may disable.
_BACKENDS = ("cuda", "cuda-sim")
_PATTERNS = {"map": ["run"], "reduce": ["team", "adjacent"], "contraction": ["tile"], "scan": []}
"""The decisions of each."""


def _later(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module(f"stepwell_gpu.{module}"), name)(*args)


class _ForTheEntry(Phase):
    """Only the function that Python enters has arguments that can be mirrored."""

    def apply(self, module: Module, context: Context) -> Module:
        if any(op.attrs.get("callee") == module.main.name for op in module.walk()):
            return module
        (main,) = super().apply(Module((module.main,)), context).functions
        return Module((main, *module.functions[1:]))


OFFLOAD = _ForTheEntry(
    "gpu.offload",
    "Place buffers and kernels on the device, and give each kernel a pattern for it.",
    _later("offload", "run"),
    after=["tensor.lower_to_mem"],
    before=["schedule.verify", "schedule.share"],
    looks_at=["buffer", "affine.reduce"],
    backends=_BACKENDS,
)
CHECK = Phase(
    "gpu.check",
    "Reject accesses to memory on the wrong side, and barriers that only some threads reach.",
    _later("check", "run"),
    after=["affine.lower_index"],
    before=["affine.outline_parallel"],
    looks_at=["gpu", "mem"],
    backends=_BACKENDS,
)
OUTLINE = Phase(
    "gpu.outline",
    "Turn each launch into a function for the device.",
    _later("outline", "run"),
    after=["gpu.check"],
    before=["affine.outline_parallel", "mem.sroa", "mem.add_mem"],
    removes=["gpu.launch", "gpu.in_order"],
    looks_at=["mem.alloc", "mem.free", "mem.memcpy"],
    backends=_BACKENDS,
)


@hookimpl
def stepwell_types() -> list[Type]:
    return [axioms.STREAM]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, threads)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [OFFLOAD, CHECK, OUTLINE]


@hookimpl
def stepwell_rules(phase: str) -> list[Rule]:
    return lower_ptr.RULES if phase == "buffer.lower_ptr" else []


def _match_if_named(kernel: Any) -> Any:
    return _later("patterns", "match")(kernel) if "expansion" in kernel.op.attrs else "not named"


@hookimpl(optionalhook=True)
def stepwell_expansions() -> Iterator[Any]:
    """`schedule.decide` never picks these: `gpu.offload` or the IR's author must name them."""
    from stepwell_schedule.expansion import Expansion

    methods = _match_if_named, _later("patterns", "emit"), _later("patterns", "decide")
    for name, own in _PATTERNS.items():
        yield Expansion(f"gpu.{name}", *methods, priority=100, decisions=[*own, "tentative"])


@hookimpl(optionalhook=True)
def stepwell_llvm_emitters() -> list[Rule]:
    return [addresses.emit_address, addresses.emit_pointer]


@hookimpl
def stepwell_explain(module: Module) -> Iterator[str]:
    for function in module.functions:
        for file, line, what in function.attrs.get("on_host", ()):
            yield f"{file}:{line}: " * bool(file) + f"on the host: {what}"
