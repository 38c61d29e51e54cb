"""The way down of one module: as a few lines of text, and as a page that needs nothing else."""

from __future__ import annotations

__lazy_modules__ = ["html"]  # needed only for a page

import html
import itertools
import linecache
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from stepwell.ir import Module, Op
from stepwell.printer import print_module

if TYPE_CHECKING:
    from stepwell.compiler import Compiler

_STYLE = """
.stepwell { font: 15px/1.45 system-ui, sans-serif; max-width: 75rem; margin: 0 auto; padding: 1rem }
.stepwell h2 { font-size: 1.1rem; margin: 1.4rem 0 .4rem }
.stepwell pre { font: 13px/1.4 ui-monospace, monospace; margin: .3rem 0 .8rem; padding: .7rem;
  overflow-x: auto; background: #8881; border-radius: 6px }
.stepwell summary { cursor: pointer; padding: .15rem 0 }
.stepwell small { opacity: .65; margin-left: .6rem }
"""


class Explanation:
    """Prints as what plugins say of the kernels. `html()` adds the source and each phase's IR."""

    def __init__(self, compiler: Compiler, module: Module, source: str = "") -> None:
        self.source = source
        self.steps = [("input", module), *((p.name, m) for p, m in compiler.steps(module))]
        self.lines: list[str] = []
        for name, each in self.steps:
            for given in compiler.registry.hook.stepwell_explain(module=each, phase=name):
                self.lines += [line for line in dict.fromkeys(given) if line not in self.lines]
        self.lines.sort(key=_place_in_source)

    def __repr__(self) -> str:
        return "\n".join(self.lines) or "no array kernels"

    def html(self) -> str:
        title = f"<title>{html.escape(self._name)}: the way down</title>"
        head = f'<meta charset="utf-8"><meta name="color-scheme" content="light dark">{title}'
        return f'<!doctype html>\n<html lang="en">{head}\n{self._repr_html_()}</html>\n'

    @property
    def _name(self) -> str:
        functions = self.steps[0][1].functions
        return functions[0].name if functions else "empty module"

    def _repr_html_(self) -> str:
        sources = {"": self.source} if self.source else _listings_of(self.steps[0][1])
        parts = [
            f"<h1>{html.escape(self._name)}</h1><h2>Source</h2>",
            *(f"{html.escape(file)}{_pre(text)}" for file, text in sources.items()),
            f"<h2>Decisions</h2>{_pre(repr(self))}<h2>Phases</h2>",
        ]
        earlier = None
        for name, module in self.steps:
            text = print_module(module)
            note = "no change" if text == earlier else f"{sum(1 for _ in module.walk())} ops"
            summary = f"<summary>{html.escape(name)}<small>{note}</small></summary>"
            parts.append(f"<details>{summary}{'' if text == earlier else _pre(text)}</details>")
            earlier = text
        return f'<style>{_STYLE}</style><div class="stepwell">' + "\n".join(parts) + "</div>"


def source_of(ops: Iterable[Op]) -> str:
    """The lines that these ops came from, as in `model.py:3,4: `."""
    places = sorted({op.location[:2] for op in ops if op.location})
    by_file = itertools.groupby(places, key=lambda place: place[0])
    listed = [f"{file}:{','.join(str(line) for _, line in own)}" for file, own in by_file]
    return "; ".join(listed) + ": " * bool(listed)


def _place_in_source(line: str) -> tuple[str, int]:
    found = re.match(r"(.*?):(\d+)[,;:]", line)
    return (found[1], int(found[2])) if found else ("", 0)


def _pre(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def _listings_of(module: Module) -> dict[str, str]:
    """For each file, the numbered lines that ops came from, and short gaps between them."""
    used: dict[str, set[int]] = {}
    for op in module.walk():
        if op.location:
            used.setdefault(op.location.file, set()).add(op.location.line)
    return {file: _listing(file, sorted(lines)) for file, lines in used.items()}


def _listing(file: str, lines: Sequence[int]) -> str:
    shown = []
    for line, following in zip(lines, [*lines[1:], lines[-1] + 1], strict=True):
        is_near = following - line <= 4
        for number in range(line, following if is_near else line + 1):
            shown.append(f"{number:4}  {linecache.getline(file, number).rstrip()}")
        shown += [] if is_near else [""]
    return "\n".join(shown)
