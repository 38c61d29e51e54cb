"""The call to Python, with tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell import Effect, Module, Type, axiom
from stepwell.callbacks import CALLS_PYTHON
from stepwell.report import source_of
from stepwell.structure import unwrap
from stepwell_buffer.callbacks import call_python, ports_of, require_callback
from stepwell_tensor.axioms import TensorType, frozen


@axiom("tensor.callback", effects=Effect.ANY)
def callback(*args: Type, callback: str, results: tuple[Type, ...] = ()) -> Any:
    """Call the Python function that the convention has by this name, with tensors and numbers.

    It is lent read-only arrays, which it must not keep, and its results are checked against their
    types and copied. What it raises leaves the program, as a failed `check` does. A `#` and what
    follows it in the name only tell calls apart.
    """
    return require_callback(TensorType, callback, args, results)


@callback.semantics
def _(*args: Any, **attrs: Any) -> Any:
    found = call_python(*args, **attrs)
    listed = found if isinstance(found, tuple) else [found]
    return unwrap([frozen(each) if isinstance(each, np.ndarray) else each for each in listed])


CALLS_PYTHON.implement(callback)(ports_of)


def describe(module: Module) -> Iterator[str]:
    for op in module.walk() if callback in module.axioms else ():
        if op.axiom is callback:
            yield f"{source_of([op])}library call to {op.attrs['callback'].partition('#')[0]}"
