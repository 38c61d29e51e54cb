"""The hook by which other plugins teach the emitter their axioms."""

from collections.abc import Iterable

from stepwell import Rule, hookspec


@hookspec
def stepwell_llvm_emitters() -> Iterable[Rule] | None:
    """Rules that take an `Emitter` and an op, and return the LLVM operand of each result."""
