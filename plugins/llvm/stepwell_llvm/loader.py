"""Link an image, and make it a Python function."""

from __future__ import annotations

__lazy_modules__ = ["stepwell_llvm.server"]  # for code that calls Python

import ctypes
import struct
import sys
from typing import Any

import numpy as np

from stepwell import CompileError
from stepwell.backend import Entry, Linker, Remember
from stepwell.convention import Convention
from stepwell.structure import MAX_CHECK_DETAILS
from stepwell_llvm import runtime
from stepwell_llvm.image import ENTRY, Image
from stepwell_llvm.linker import Library
from stepwell_llvm.server import Server

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def _named_objects(convention: Convention) -> dict[str, Any]:
    """What the symbols of an entry point stand for, and those by which code may name a callback."""
    named: dict[str, Any] = {
        f"sw.callback.{name}": each for name, each in convention.callbacks.items() if name.isascii()
    }
    for number, thing in enumerate(convention.outline.objects):
        named[f"sw.object{number}"] = thing
        if isinstance(thing, type) and np.sctypeDict.get(thing.__name__) is thing:
            named[f"sw.dtype{number}"] = np.dtype(thing)
    return named


def load(image: Image, convention: Convention, remember: Remember) -> Linker:
    if "t" in sys.abiflags:  # entry points read lists, dicts and arrays with no lock but the GIL
        cause = "the llvm backend cannot run code in a free-threaded build of Python"
        raise CompileError(cause, hint="use the default build: long calls release its GIL")
    failures = image.failures

    def make_exception(record: bytes) -> BaseException:
        status, *details = struct.unpack(f"{1 + MAX_CHECK_DETAILS}q", record)
        error, message = failures[status]
        return convention.exception(error, message.format(*details))

    imports = runtime.symbols(remember, any(runtime.PARALLEL.encode() in c for c in image.objects))
    server = Server(image.sites, convention, imports) if image.sites else None
    named = _named_objects(convention) | {"sw.make_exception": make_exception, "sw.server": server}
    library = Library(image.objects, [ENTRY], imports | {n: id(each) for n, each in named.items()})
    if server:
        server.library = library
    definition = _MethodDef(b"compiled", library.addresses[ENTRY], _FASTCALL_WITH_KEYWORDS, None)

    def with_fallback(fallback: Entry) -> Any:
        own = (fallback, definition, library, named)  # all but the first are kept alive
        return _new_builtin(ctypes.addressof(definition), own, None)

    return with_fallback
