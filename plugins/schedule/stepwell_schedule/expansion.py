"""Expansion patterns, and the hook by which plugins add them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell import Op, Target, Value, hookspec
from stepwell_schedule.kernel import Kernel


class Site(NamedTuple):
    """Where a kernel stands, and what it will run on."""

    target: Target
    grain: int
    """The least work, as `costs.work` counts it, that is worth a task of its own."""
    is_nested: bool
    """Whether another kernel is around it, which then has the threads."""


@dataclass(frozen=True)
class Expansion:
    """A way to implement a kernel.

    `match` says why the pattern cannot implement a kernel as decided, or gives None. Among those
    that match and `suits`, `schedule.decide` takes the one of highest priority, and has `decide`
    fill in the decisions that are missing. `emit` builds the implementation and returns the
    kernel's results. It may build simpler kernels, which are decided and expanded in turn.
    """

    name: str
    match: Callable[[Kernel], str | None]
    emit: Callable[[Kernel, Site], Sequence[Value]]
    decide: Callable[[Kernel, Site], None] = lambda kernel, site: None
    suits: Callable[[Kernel, Site], bool] = lambda kernel, site: False
    priority: int = 0
    decisions: Sequence[str] = ()
    """The attributes that it reads."""


@hookspec
def stepwell_expansions() -> Iterable[Expansion] | None:
    """The expansion patterns that this plugin owns."""


def fill_in(draft: Op, **decisions: Any) -> Mapping[str, Any]:
    """Give an op that is not yet placed the decisions that it lacks. Returns all of them."""
    draft.attrs = {**draft.attrs, **decisions, **draft.attrs}
    return draft.attrs
