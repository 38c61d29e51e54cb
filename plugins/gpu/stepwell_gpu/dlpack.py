"""Device arrays of other libraries, in and out through DLPack.

NumPy reads and writes the capsules, and keeps what they own alive. It takes only host memory, so
this changes a capsule's device on the way. The ndarrays here hold device addresses: they describe
elements, and must never be read or shown.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepwell.callbacks import Loan

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
"""Values of `DLDeviceType`."""

_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
"""Where the device lies: after the tensor's `data`, and if versioned, after a header too."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_in(capsule: Any) -> Any:
    """The type and the number of the capsule's device, which can be assigned to."""
    name = _name_of(capsule)
    return (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, name) + _DEVICE_OFFSETS[name])


def ordinal_of(value: Any) -> int | None:
    """The number of the GPU that an array is on. None for anything else."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return None
    kind, ordinal = value.__dlpack_device__()
    return int(ordinal) if kind in (CUDA, CUDA_MANAGED) else None


class Layout(NamedTuple):
    """Elements in device memory, which lasts as long as `owner` does."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writeable: bool
    owner: Any

    @staticmethod
    def like(array: np.ndarray[Any, Any], address: int, owner: Any) -> Layout:
        return Layout(
            address, array.dtype, array.shape, array.strides, array.flags.writeable, owner
        )

    def described(self) -> np.ndarray[Any, Any]:
        loan = Loan(self.address, self.dtype, self.shape, self.owner, not self.writeable)
        loan.__array_interface__["strides"] = self.strides
        return np.asarray(loan)


class _Capsule:
    """Hands one capsule to NumPy, and then keeps NumPy's array, which owns its tensor, unseen."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **wishes: Any) -> Any:
        return self.capsule

    def layout(self) -> Layout:
        device = device_in(self.capsule)
        real, device[:] = device[:], (CPU, 0)
        try:
            self.array = np.from_dlpack(self)
        finally:
            device[:] = real
        return Layout.like(self.array, self.array.ctypes.data, self)


def imported(array: Any, stream: int) -> Layout:
    """The producer makes the stream wait for the work that it has queued on the array."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # before DLPack 1.0, whose arrays NumPy takes for read-only
        capsule = array.__dlpack__(stream=stream)
    return _Capsule(capsule).layout()


class DeviceArray:
    """A result in device memory, already complete, which any library's `from_dlpack` takes."""

    def __init__(self, layout: Layout, ordinal: int) -> None:
        self._layout, self._device = layout, (CUDA, ordinal)
        self.shape, self.dtype = layout.shape, layout.dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("this array can be shared where it is, but not copied")
        layout = self._layout if max_version else self._layout._replace(writeable=True)
        capsule = layout.described().__dlpack__(max_version=max_version)
        device_in(capsule)[:] = self._device
        return capsule

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on GPU {self._device[1]}>"


def maker_like(array: Any) -> Callable[[DeviceArray], Any]:
    """The `from_dlpack` of an array's library. Without one, results stay `DeviceArray`s."""
    if hasattr(array, "__array_namespace__"):
        homes = [array.__array_namespace__()]
    else:
        homes = [sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(array).__mro__]
    makers = (getattr(home, "from_dlpack", None) for home in homes)
    return next(filter(None, makers), lambda result: result)
