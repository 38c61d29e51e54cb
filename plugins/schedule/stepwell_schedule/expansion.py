"""Expansion patterns, and the hook by which plugins add them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from stepwell import Op, Target, Value, hookspec
from stepwell_schedule.kernel import Kernel

if TYPE_CHECKING:
    from stepwell_schedule.layout import Layout


class Site(NamedTuple):
    """Where an op stands, and what it will run on."""

    target: Target
    grain: int = 1
    """The least work, as `costs.work` counts it, that is worth a task of its own."""
    is_nested: bool = False
    """Whether another kernel is around it, which then has the threads."""
    layout: Layout | None = None
    """For a read or a write: how its buffer is stored."""
    is_in_loop: bool = False
    is_distinct: bool = False
    """Whether the function promises that written memory has one name."""


@dataclass(frozen=True)
class Expansion:
    """A way to implement an op.

    `match` says why the pattern cannot implement the op as decided, or gives None. Among those
    that match and `suits`, `schedule.decide` takes the one of highest priority, and has `decide`
    fill in the decisions that are missing. `emit` builds the implementation and returns the op's
    results. It may build simpler kernels, which are decided and expanded in turn.
    """

    name: str
    match: Callable[[Kernel], str | None]
    emit: Callable[[Kernel, Site], Sequence[Value]]
    decide: Callable[[Kernel, Site], None] = lambda kernel, site: None
    suits: Callable[[Kernel, Site], bool] = lambda kernel, site: True
    priority: int = 0
    decisions: Sequence[str] = ()
    """The attributes that it reads."""
    implements: Sequence[str] = ("buffer.map",)
    """The names of the axioms whose ops it may be offered."""


@hookspec
def stepwell_expansions() -> Iterable[Expansion] | None:
    """The expansion patterns that this plugin owns."""


def fill_in(draft: Op, **decisions: Any) -> Mapping[str, Any]:
    """Give an op that is not yet placed the decisions that it lacks. Returns all of them."""
    draft.attrs = {**draft.attrs, **decisions, **draft.attrs}
    return draft.attrs


def is_list(given: Any, allowed: range, blanks: bool = False) -> bool:
    """Whether a decision lists integers of a range, or with `blanks` also `?`."""
    return isinstance(given, tuple) and all(
        (type(n) is int and n in allowed) or (blanks and n is None) for n in given
    )
