from collections.abc import Iterator

from stepwell import Axiom, Module, Phase, Type, axioms_in, hookimpl
from stepwell_tensor import axioms, callbacks, composites
from stepwell_tensor.decompose import DECOMPOSE
from stepwell_tensor.fuse import FUSE, describe_unfused
from stepwell_tensor.lower_to_mem import LOWER_TO_MEM

REQUIRES = ["buffer"]


@hookimpl
def stepwell_types() -> list[type[Type]]:
    return [axioms.TensorType]


@hookimpl
def stepwell_axioms() -> list[Axiom]:
    return axioms_in(axioms, composites, callbacks)


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [DECOMPOSE, FUSE, LOWER_TO_MEM]


@hookimpl
def stepwell_explain(module: Module, phase: str) -> Iterator[str]:
    yield from callbacks.describe(module)
    if phase == FUSE.name:
        yield from describe_unfused(module)
