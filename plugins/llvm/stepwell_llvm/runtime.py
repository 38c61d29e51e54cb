"""The native code that all compiled functions share. Each part is built when first needed."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Sequence

from stepwell import Function, Module
from stepwell_llvm import plugin
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.heap import Heap
from stepwell_llvm.machine import host, link
from stepwell_llvm.objects import Objects
from stepwell_llvm.pool import Pool

_LOCK = threading.Lock()


def object_code(functions: Sequence[Function]) -> bytes:
    """Glue code, which is not worth the time that optimizing it would take."""
    emitter = Emitter(Module(tuple(functions)), plugin.stepwell_llvm_emitters(), host().triple)
    return host().object_code(emitter.text(), optimize=False)


def symbols(threaded: bool) -> dict[str, int]:
    with _LOCK:
        return _memory() | (_threads() if threaded else {})


def _load(functions: Sequence[Function]) -> dict[str, int]:
    names = [function.name for function in functions]
    library = link([object_code(functions)], names, {})
    library.detach()  # never unloaded
    return {name: library[name] for name in names}


@functools.cache
def _memory() -> dict[str, int]:
    heap, objects = Heap(), Objects()
    found = _load([*heap.functions(), *objects.functions()])
    objects.use_allocator([found[f"stepwell_{f.__name__}"] for f in heap.numpy_allocator()])
    os.register_at_fork(after_in_child=heap.forget)
    return found


@functools.cache
def _threads() -> dict[str, int]:
    pool = Pool(host().target.threads)
    found = _load(pool.functions())
    start = functools.partial(pool.start, found["stepwell_serve"])
    start()
    os.register_at_fork(after_in_child=start)
    return found
