"""Run a module on `interp` and account for its heap memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell import Module
from stepwell.structure import CheckFailed
from stepwell.testing import run
from stepwell_mem.memory import ON_ALLOCATION, Block, MemoryFault, Pointer


@dataclass
class Audit:
    """Of the `allocations`, the program frees some, returns some, and leaves the rest to be
    `released` by the runtime because a check failed. `peak` is the most that it held at once."""

    result: Any = None
    error: Exception | None = None
    allocations: int = 0
    frees: int = 0
    returned: int = 0
    released: int = 0
    peak: int = 0


def audit(module: Module, *args: Any) -> Audit:
    """Call the first function. A leak, a double free or a use after free is a `MemoryFault`."""
    found, held = Audit(), list[Block]()

    def record(block: Block) -> None:
        held[:] = [*(other for other in held if not other.freed), block]
        found.allocations += 1
        found.peak = max(found.peak, len(held))

    token = ON_ALLOCATION.set(record)
    try:
        found.result = run(module, *args)
    except Exception as error:
        if not isinstance(error.__context__, CheckFailed):
            raise
        found.error = error
    finally:
        ON_ALLOCATION.reset(token)
    left = [block for block in held if not block.freed]
    found.frees = found.allocations - len(left)
    if found.error:
        for block in left:
            Pointer(block).free()
        found.released = len(left)
        return found
    results = found.result if isinstance(found.result, tuple) else (found.result,)
    found.returned = sum(isinstance(result, np.ndarray) for result in results)
    if len(left) != found.returned:
        raise MemoryFault(f"the call holds {len(left)} blocks, and returns {found.returned} arrays")
    return found
