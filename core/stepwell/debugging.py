"""Watch the pipeline run: the IR around each phase, the time that it takes, the rules that fire."""

from __future__ import annotations

__lazy_modules__ = ["difflib"]  # needed only to print changes

import difflib
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from stepwell.builder import counting_rules
from stepwell.ir import Module
from stepwell.printer import print_module
from stepwell.records import record

type Phases = bool | Collection[str]
"""All phases, none, or the named ones."""


@record
class Debug:
    print_before: Phases = False
    print_after: Phases = False
    print_changes: Phases = False
    time: bool = False
    rules: bool = False
    verify: bool = False
    file: TextIO | None = None

    @property
    def named_phases(self) -> list[str]:
        choices = (self.print_before, self.print_after, self.print_changes)
        return [name for chosen in choices if not isinstance(chosen, bool) for name in chosen]

    def watch(self, phase: str, before: Module, run: Callable[[], Module]) -> Module:
        if _has(self.print_before, phase):
            self._say(f"// before {phase}\n{print_module(before)}")
        fired = Counter[str]() if self.rules else None
        start = time.perf_counter()
        with counting_rules(fired):
            after = run()
        if self.time:
            self._say(f"// {(time.perf_counter() - start) * 1e3:9.2f} ms  {phase}")
        for name, count in fired.most_common() if fired else ():
            self._say(f"// {count:9} x   {phase}: {name}")
        if _has(self.print_after, phase):
            self._say(f"// after {phase}\n{print_module(after)}")
        if _has(self.print_changes, phase) and (lines := changes(before, after)):
            self._say("\n".join([f"// changed by {phase}", *lines]))
        return after

    def _say(self, text: str) -> None:
        print(text, file=self.file or sys.stderr)


def _has(chosen: Phases, phase: str) -> bool:
    return chosen if isinstance(chosen, bool) else phase in chosen


def changes(before: Module, after: Module) -> list[str]:
    """A diff in which a line whose values were only renumbered has not changed."""
    old, new = (print_module(module).splitlines() for module in (before, after))
    a, b = ([re.sub(r"%\d+", "%", line) for line in lines] for lines in (old, new))
    found = []
    for hunk in difflib.SequenceMatcher(None, a, b).get_grouped_opcodes(2):
        found.append("@@")
        for kind, old_start, old_stop, new_start, new_stop in hunk:
            found += [f"-{line}" for line in old[old_start:old_stop] if kind != "equal"]
            found += [" +"[kind != "equal"] + line for line in new[new_start:new_stop]]
    return found


_current: ContextVar[Debug] = ContextVar("stepwell debug", default=Debug())  # noqa: B039
current = _current.get


@contextmanager
def debug(**options: Any) -> Iterator[None]:
    """Report on whatever is compiled inside the block, to `file` or else standard error.

    `print_before`, `print_after` and `print_changes` take True or the names of phases. `time`
    shows how long each phase took, and `rules` which rules and normalizers fired. `verify` checks
    the IR after each phase.
    """
    named: Any = {key: [v] if isinstance(v, str) else v for key, v in options.items()}
    token = _current.set(Debug(**named))
    try:
        yield
    finally:
        _current.reset(token)
