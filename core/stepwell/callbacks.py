"""How compiled code calls Python: what the callable is lent, and what it must give back."""

from __future__ import annotations

import ctypes
import functools
import gc
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stepwell.axiom import Interface
from stepwell.binding import Same
from stepwell.errors import CompileError
from stepwell.ir import Op
from stepwell.records import record
from stepwell.results import CalledResult, assemble, object_at
from stepwell.types import Port, fits_shape

if TYPE_CHECKING:
    from stepwell.convention import Param

type Callbacks = Mapping[str, Callable[..., Sequence[Any]]]
"""Each takes one read-only array or NumPy scalar per operand, and returns one per result."""

CALLS_PYTHON: Interface[Callable[[Op], tuple[Sequence[Port], Sequence[Port]]]] = Interface(
    """For an op whose attribute `callback` names one of the convention's `callbacks`: what that
    takes and gives. Its semantics receives it as a `Callback`."""
)


@record
class Recipe:
    """A callback as data, which a backend may run with no Python but the function that it calls.

    In `call`, each index and position numbers an operand. It is made with the pairs in `context`
    set, each a `ContextVar` and its value. `settle(found, *operands)` then gives the results.

    A backend may skip `settle` if what is found fits the `params` and views no operand. They are
    for the items of a tuple whose type is `container`, or without one for the whole.
    """

    call: CalledResult
    context: Same
    settle: Same
    params: tuple[Param, ...] | None = None
    container: type | None = None

    def __call__(self, *operands: Any) -> Any:
        tokens = [variable.set(value) for variable, value in self.context.value]
        try:
            found = assemble(self.call, operands, operands)
        finally:
            for token in tokens:
                token.var.reset(token)
        return self.settle.value(found, *operands)


@record
class CFunction:
    """A callback that calls C, which a backend may do directly. It gives one number of this dtype.

    Its operands are the function's address, that of a Python lock to hold or else 0, and the
    arguments. All are 64 bits wide.
    """

    gives: str

    def __call__(self, address: Any, lock: Any, *args: Any) -> Any:
        function = _prototype(self.gives, *(arg.dtype for arg in args))(int(address))
        with object_at(lock) if lock else nullcontext():
            return [np.dtype(self.gives).type(function(*(arg.item() for arg in args)))]


@functools.cache
def _prototype(*dtypes: Any) -> Any:
    return ctypes.CFUNCTYPE(*map(np.ctypeslib.as_ctypes_type, dtypes))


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
            return self.checked(self.function(*args), gives, keep)
        views = [np.asarray(arg) if type(arg) is Loan else arg for arg in args]
        lent = [weakref.ref(views[at]) for at, arg in enumerate(args) if type(arg) is Loan]
        results = self.checked(self.function(*views), gives, keep)
        views.clear()
        if _any_alive(lent):
            gc.collect()
            if _any_alive(lent):
                raise self.kept_a_loan()
        return results

    def kept_a_loan(self) -> BufferError:
        return BufferError(f"{self.name} kept an array that it was lent; it must copy it")

    def checked(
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
