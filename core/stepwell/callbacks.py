"""How compiled code calls Python: what the callable is lent, and what it must give back."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell.axiom import Interface
from stepwell.errors import CompileError
from stepwell.ir import Op
from stepwell.types import Port, fits_shape

type Callbacks = Mapping[str, Callable[..., Sequence[Any]]]
"""Each takes one read-only array or NumPy scalar per operand, and returns one per result."""

CALLS_PYTHON: Interface[Callable[[Op], tuple[Sequence[Port], Sequence[Port]]]] = Interface(
    """For an op whose attribute `callback` names one of the convention's `callbacks`: what that
    takes and gives. Its semantics receives it as a `Callback`."""
)


class Loan:
    """Dense memory that `np.asarray` makes a view of. The view keeps `owner` alive."""

    def __init__(
        self, address: int, dtype: Any, shape: Sequence[int], owner: Any, read_only: bool = True
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": np.dtype(dtype).str,
            "data": (address, read_only),
            "shape": tuple(shape),
        }

    @staticmethod
    def of(array: np.ndarray[Any, Any]) -> Loan:
        dense = np.asarray(array, order="C")
        return Loan(dense.ctypes.data, dense.dtype, dense.shape, dense)


class Callback(NamedTuple):
    name: str
    function: Callable[..., Sequence[Any]]

    @staticmethod
    def named_by(op: Op, callbacks: Callbacks) -> Callback:
        if (name := op.attrs["callback"]) not in callbacks:
            raise CompileError(f"the convention has no callback {name!r}", op.location)
        return Callback(name, callbacks[name])

    def call(
        self, args: Sequence[Any], gives: Sequence[Port], keep: Callable[[int, Any], Any]
    ) -> list[Any]:
        """Call it with loans, copies and scalars. `keep(position, array)` copies what it gives.

        The memory that it was lent may change afterwards, so holding on to a view is an error.
        """
        if Loan not in map(type, args):
            return self._checked(self.function(*args), gives, keep)
        views = [np.asarray(arg) if type(arg) is Loan else arg for arg in args]
        lent = [weakref.ref(views[at]) for at, arg in enumerate(args) if type(arg) is Loan]
        results = self._checked(self.function(*views), gives, keep)
        views.clear()
        if _any_alive(lent):
            gc.collect()
            if _any_alive(lent):
                raise BufferError(f"{self.name} kept an array that it was lent; it must copy it")
        return results

    def _checked(
        self, found: Sequence[Any], gives: Sequence[Port], keep: Callable[[int, Any], Any]
    ) -> list[Any]:
        if len(found) != len(gives):
            raise TypeError(f"{self.name} must give {len(gives)} results, not {len(found)}")
        results = []
        for position, (dtype, shape) in enumerate(gives):
            array, wanted = np.asarray(found[position]), shape or ()
            if array.dtype != dtype or not (
                array.shape == wanted or fits_shape(array.shape, wanted)
            ):
                raise TypeError(
                    f"{self.name} must give {dtype} of shape {wanted}, "
                    f"not {array.dtype} of shape {array.shape}"
                )
            results.append(array[()] if shape is None else keep(position, array))
        return results


def _any_alive(references: Sequence[Callable[[], Any]]) -> bool:
    return any(reference() is not None for reference in references)
