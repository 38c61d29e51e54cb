from collections.abc import Iterator
from types import ModuleType

from stepwell import Module, Phase, hookimpl
from stepwell_schedule import expansion, layout
from stepwell_schedule.explain import describe, describe_loops
from stepwell_schedule.nests.expand_chains import CHAINS
from stepwell_schedule.nests.expand_contraction import CONTRACTION
from stepwell_schedule.nests.expand_copy import COPY
from stepwell_schedule.nests.expand_map import MAP, REDUCE
from stepwell_schedule.nests.expand_split import SPLIT
from stepwell_schedule.nests.expand_symmetric import SYMMETRIC
from stepwell_schedule.nests.expand_transpose import TRANSPOSE
from stepwell_schedule.raise_loops import RAISE_LOOPS
from stepwell_schedule.scheduler import DECIDE, EXPAND
from stepwell_schedule.share import SHARE
from stepwell_schedule.split_complex import SPLIT_COMPLEX
from stepwell_schedule.verify import VERIFY

REQUIRES = ["buffer"]


@hookimpl
def stepwell_hookspecs() -> ModuleType:
    return expansion


@hookimpl
def stepwell_phases() -> list[Phase]:
    return [VERIFY, RAISE_LOOPS, SHARE, SPLIT_COMPLEX, DECIDE, EXPAND]


@hookimpl
def stepwell_expansions() -> list[expansion.Expansion]:
    return [MAP, REDUCE, SPLIT, CHAINS, CONTRACTION, SYMMETRIC, TRANSPOSE, COPY, *layout.PATTERNS]


@hookimpl
def stepwell_explain(module: Module, phase: str) -> Iterator[str]:
    for function in module.functions:
        if phase == RAISE_LOOPS.name:
            yield from describe_loops(function)
        elif phase == DECIDE.name:
            yield from describe(function.body)
