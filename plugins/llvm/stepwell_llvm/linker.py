"""Load object code into this process, and give its memory back when it is dropped."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Collection, Mapping
from typing import Any

import llvmlite.binding as llvm

from stepwell import CompileError
from stepwell.locking import COMPILING

_numbers = itertools.count()
_dropped: list[Any] = []


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    engine._owned = True  # never torn down: workers and arrays need its code to the very end
    return engine


class Library:
    """Linked code, with the address of each export. The code lasts as long as this does."""

    def __init__(
        self, objects: Collection[bytes], exports: Collection[str], imports: Mapping[str, int]
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            if any(name.encode() in code for code in objects):  # LLVM never frees all of an import
                builder.import_symbol(name, address)
        with COMPILING:
            _unload()
            try:
                self._tracker = builder.link(_engine(), f"stepwell{next(_numbers)}")
            except RuntimeError as error:
                raise CompileError(f"cannot link: {error}") from None
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in exports}
        weakref.finalize(self, _unload, self._tracker).atexit = False

    def keep_for_good(self) -> None:
        self._tracker.detach()


def _unload(*trackers: Any) -> None:
    """The collector may call this on any thread, so it leaves the work to whoever is in LLVM."""
    _dropped.extend(trackers)
    if COMPILING.acquire(blocking=False):
        try:
            while _dropped:
                _dropped.pop().close()
        finally:
            COMPILING.release()
