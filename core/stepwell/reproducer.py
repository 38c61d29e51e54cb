"""When a phase is at fault, save what it was given, with the command that runs it again."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping
from typing import Any

from stepwell.ir import Module
from stepwell.printer import print_module
from stepwell.types import format_literal


def save_reproducer(module: Module, phase: str, backend: str, options: Mapping[str, Any]) -> str:
    """Returns what to tell the user."""
    flags = ["--backend", backend, "--pipeline", phase]
    for name, value in options.items():
        flags += ["--option", f"{phase}.{name}={format_literal(value)}"]
    try:
        with tempfile.NamedTemporaryFile(
            "w",
            encoding="utf-8",
            errors="replace",
            prefix="stepwell-",
            suffix=".swir",
            delete=False,
        ) as file:
            command = shlex.join(["stepwell", "opt", file.name, *flags, "--traceback"])
            file.write(print_module(module) + "\n// " + command.replace("\n", "\n// ") + "\n")
    except OSError as error:
        return f"the phase's input could not be saved: {error}"
    return f"this is a fault of the phase; to see it again, run: {command}"
