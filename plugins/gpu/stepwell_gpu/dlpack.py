"""Device arrays of other libraries, in and out through DLPack.

NumPy writes the capsules of results, and keeps what they own alive. It takes only host memory, so
this changes a capsule's device on the way. Its ndarrays here hold device addresses: they describe
elements, and must never be read or shown.
"""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from stepwell.results import capsule_pointer

CUDA, CUDA_MANAGED = 2, 13
"""Values of `DLDeviceType`."""

_VERSIONED = b"dltensor_versioned"
_HEADER = struct.Struct("II16xQ")  # version and flags, before the tensor of a versioned capsule
_TENSOR = struct.Struct(
    "QiiiIQQQ"
)  # data, device (two fields), rank, dtype, shape, strides, offset
_DEVICE, _DEVICE_OFFSET = struct.Struct("ii"), 8
_READ_ONLY, _COPIED = 1, 2
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DTYPES = {
    _CODES[dtype.kind] | dtype.itemsize * 8 << 8 | 1 << 16: dtype  # the code, the bits and one lane
    for dtype in (np.dtype(np.dtype(letter).name) for letter in "?bBhHiIqQefdFD")
}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class _Addresses(ctypes.c_char * sys.maxsize):  # type: ignore[misc]
    """A buffer over all addresses. Each instance can keep an `owner` alive."""


_MEMORY = _Addresses.from_address(0)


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

    def over(self, memory: Any, offset: int) -> np.ndarray[Any, Any]:
        """An array of this arrangement in a buffer."""
        array: Any = np.ndarray(self.shape, self.dtype, memory, offset, self.strides)
        if not self.writeable:
            array.setflags(False)
        return array  # type: ignore[no-any-return]


def imported(array: Any, stream: int) -> Layout:
    """The producer makes the stream wait for the work that it has queued on the array.

    The capsule stays unclaimed, so that it lets go of the array when it is dropped.
    """
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # before DLPack 1.0, which cannot say that an array is writeable
        capsule = array.__dlpack__(stream=stream)
    name = _name_of(capsule)
    at, writeable = capsule_pointer(capsule, name), False
    if name == _VERSIONED:
        major, _, flags = _HEADER.unpack_from(_MEMORY, at)
        if major != 1:
            raise BufferError(f"a device array has version {major} of DLPack, not 1")
        at, writeable = at + _HEADER.size, not flags & (_READ_ONLY | _COPIED)
    data, _, _, rank, code, extents, steps, offset = _TENSOR.unpack_from(_MEMORY, at)
    if (dtype := _DTYPES.get(code)) is None:
        raise BufferError(
            f"NumPy has no dtype for a device array of {getattr(array, 'dtype', '?')}"
        )
    words, size = f"{rank}q", dtype.itemsize
    shape = struct.unpack_from(words, _MEMORY, extents)
    if steps:
        strides = [step * size for step in struct.unpack_from(words, _MEMORY, steps)]
    else:
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(rank)]
    return Layout(data + offset, dtype, shape, tuple(strides), writeable, capsule)


class DeviceArray:
    """A result in device memory, which any library's `from_dlpack` takes.

    It is complete by the time that the call which made it returns.
    """

    __slots__ = ("_device", "_layout", "dtype", "shape")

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
        memory = _Addresses.from_address(1)  # NumPy takes a null pointer for no buffer
        memory.owner = layout.owner
        capsule = layout.over(memory, layout.address - 1).__dlpack__(max_version=max_version)
        name = _name_of(capsule)
        tensor = capsule_pointer(capsule, name) + _HEADER.size * (name == _VERSIONED)
        _DEVICE.pack_into(_MEMORY, tensor + _DEVICE_OFFSET, *self._device)
        return capsule

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on GPU {self._device[1]}>"
