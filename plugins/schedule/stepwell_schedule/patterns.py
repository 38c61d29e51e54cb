"""The registered patterns: which one implements an op, or why none does."""

from __future__ import annotations

from stepwell import Context, IRError
from stepwell.errors import suggest
from stepwell_schedule.expansion import Expansion, Site
from stepwell_schedule.kernel import Kernel


class Patterns:
    def __init__(self, context: Context) -> None:
        self.by_name: dict[str, Expansion] = context.registry.gather("stepwell_expansions")
        self.ranked = sorted(self.by_name.values(), key=lambda each: (-each.priority, each.name))

    def choose(self, kernel: Kernel, site: Site) -> Expansion:
        """The pattern that the op names, or else the best that fits. Raises `IRError` if none."""
        op = kernel.op
        if "expansion" in op.attrs:
            name = op.attrs["expansion"]
            if name not in self.by_name:
                cause = f"{op.axiom.name}: there is no expansion {name!r}"
                raise IRError(cause, op.location, suggest(str(name), self.by_name))
            candidates = [self.by_name[name]]
        else:
            candidates = [each for each in self.ranked if op.axiom.name in each.implements]
        reason = None
        for pattern in candidates:
            reason = _why_not(pattern, kernel)
            if reason is None and (pattern is candidates[-1] or pattern.suits(kernel, site)):
                return pattern
        cause = f"{op.axiom.name}: the expansion {candidates[-1].name!r} does not fit: {reason}"
        raise IRError(cause, op.location)


def _why_not(pattern: Expansion, kernel: Kernel) -> str | None:
    if kernel.op.axiom.name not in pattern.implements:
        return f"it implements only {' and '.join(pattern.implements)}"
    if unknown := sorted(kernel.op.decisions.keys() - {"expansion", *pattern.decisions}):
        hint = suggest(unknown[0], pattern.decisions)
        return f"it takes no decision `{unknown[0]}`" + (f" ({hint})" if hint else "")
    return pattern.match(kernel)
