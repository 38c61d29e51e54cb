"""Write a function as an object file and a C header."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stepwell.backend import HEADER_BANNER, Processor
from stepwell.compiler import Compiler
from stepwell.convention import Convention
from stepwell.errors import StepwellError
from stepwell.ir import Module
from stepwell.locking import COMPILING


class Exportable(NamedTuple):
    """`labels` names the convention's parameters, for people who read the header."""

    module: Module
    convention: Convention
    labels: Sequence[str]
    knows_writes: bool = True
    """Whether an array that the convention does not call `written` is only read."""

    @staticmethod
    def plain(module: Module) -> Exportable:
        convention = Convention.plain(module.main)
        labels = [f"arg{position}" for position in range(len(convention.params))]
        return Exportable(module, convention, labels, knows_writes=False)


def export(
    compiler: Compiler, program: Exportable, path: Path, name: str | None, processor: Processor
) -> tuple[Path, Path]:
    """Returns the paths of the object file and of the header beside it."""
    if path.suffix not in (".o", ".obj"):
        raise StepwellError(f"{path} is no name for an object file", hint="end it with .o")
    header = path.with_suffix(".h")
    with COMPILING:
        aimed = copy.copy(compiler)
        aimed.backend = compiler.backend.aimed_at(processor)
        lowered = program._replace(module=aimed.lower_for_backend(program.module))
        code, declarations = aimed.backend.export(lowered, name)
    try:
        if header.exists() and HEADER_BANNER.encode() not in header.read_bytes():
            hint = "choose another name, or delete it"
            raise StepwellError(f"{header} exists, and Stepwell did not write it", hint=hint)
        _write_whole({path: code, header: declarations.encode()})
    except OSError as error:
        raise StepwellError(f"cannot write {path} and {header}: {error.strerror}") from None
    return path, header


def _write_whole(files: dict[Path, bytes]) -> None:
    """A failure must not leave half a file for `make` to take as up to date."""
    parts = {path: path.with_name(f"{path.name}.{os.getpid()}.part") for path in files}
    try:
        for path, part in parts.items():
            part.write_bytes(files[path])
        for path, part in parts.items():
            part.replace(path)
    finally:
        for part in parts.values():
            part.unlink(missing_ok=True)
