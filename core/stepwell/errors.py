"""The errors that Stepwell reports to people."""

__lazy_modules__ = ["difflib", "unicodedata"]  # needed only for a message

import difflib
import linecache
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_EXCERPT_REACH = 120  # characters shown on either side of a fault in a long line


class Location(NamedTuple):
    """A place in a source file. Lines and columns count from 1; column 0 means unknown."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")


class StepwellError(Exception):
    """A fault in what Stepwell was given, with its place, its cause and what to do about it."""

    def __init__(
        self, cause: str, location: Location | None = None, hint: str = "", source_line: str = ""
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.location = location
        self.hint = hint
        self.source_line = source_line
        self.callers: list[Location] = []
        self.others: list[StepwellError] = []

    def __str__(self) -> str:
        lines = [f"{self.location}: {self.cause}" if self.location else self.cause]
        if self.location:
            lines += self._excerpt(self.location)
        lines += [f"  called from {caller}" for caller in self.callers]
        lines += [f"hint: {self.hint}"] if self.hint else []
        return "\n".join([*lines, *map(str, self.others)])

    def _excerpt(self, location: Location) -> list[str]:
        line = (self.source_line or linecache.getline(location.file, location.line)).rstrip()
        if not line:
            return []
        at = max(location.column - 1, 0)
        start = max(at - _EXCERPT_REACH, 0)
        caret = "    " + "".join(map(_blank, line[start:at].lstrip())) + "^"
        shown = "    " + line[start : at + _EXCERPT_REACH].lstrip()
        return [shown, caret] if location.column else [shown]


def _blank(character: str) -> str:
    """White space as wide as the character is in a terminal."""
    if character == "\t":
        return character
    if unicodedata.combining(character):
        return ""
    return "  " if unicodedata.east_asian_width(character) in ("W", "F") else " "


class CompileError(StepwellError):
    """A program that Stepwell cannot compile. Nothing has run and nothing was changed."""


class IRError(StepwellError):
    """IR that is malformed or ill-typed."""


class IllTypedError(IRError):
    """An op that breaks its type rule. If a phase builds one, the phase is at fault."""


class ConfigError(StepwellError):
    """A setting that names nothing, or has the wrong form."""


class PluginError(StepwellError):
    """A plugin that does not load, clashes with another or breaks a promise."""


class DisabledPluginError(ConfigError):
    """Something is needed from a plugin that is installed but not enabled."""


def require(condition: object, cause: str) -> None:
    """Reject an op from inside its type rule."""
    if not condition:
        raise IRError(cause)


def raise_all(faults: Sequence[StepwellError]) -> None:
    """Raise the first fault, if there is one, with the others attached."""
    if faults:
        faults[0].others = list(faults[1:])
        raise faults[0]


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among the known ones."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if 0 < len(names) <= 20 else ""
