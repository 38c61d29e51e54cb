"""Host memory that stands for device memory during one call, and does not hold its elements."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepwell_gpu.device import Device, DeviceError
from stepwell_gpu.dlpack import Layout

type Array = np.ndarray[Any, Any]


class _Block:
    """Device memory that a result owns."""

    def __init__(self, device: Device, address: int) -> None:
        self.address = address
        weakref.finalize(self, _release, device, address).atexit = False


def _release(device: Device, address: int) -> None:
    """The result's library may still have work queued on it, on streams of its own."""
    with suppress(DeviceError), device.current():  # a failed context has lost it already
        device.synchronize(None)
        device.free(address, device.stream)


def uploaded(device: Device, array: Array) -> Layout:
    dense = array.copy("K")
    with device.current():
        block = _Block(device, device.allocate(max(dense.nbytes, 1), device.stream))
        if dense.size:
            device.upload(block.address, dense.ctypes.data, dense.nbytes, device.stream)
        device.synchronize(device.stream)
    return Layout.like(dense, block.address, block)


class _Twin(NamedTuple):
    """It counts as long as the array that owns its host memory lives."""

    host: Callable[[], Array | None]
    start: int
    address: int
    size: int
    owner: Any


class Twins:
    """The runtime maps a call's stand-ins to the device through these, and adds its results.

    `has_gaps` says that some ndarray of the call is not dense.
    """

    def __init__(self, open_device: Callable[[], Device], keeps_results: bool = False) -> None:
        self._open, self.keeps_results, self.has_gaps = open_device, keeps_results, False
        self._twins: list[_Twin] = []
        self._results: dict[int, tuple[int, _Block]] = {}

    @cached_property
    def device(self) -> Device:
        """Opened only when needed, as showing a function's code takes no device."""
        return self._open()

    def note_gaps(self, leaves: Iterable[Any]) -> None:
        self.has_gaps |= any(isinstance(x, np.ndarray) and not x.flags.forc for x in leaves)

    def add(self, host: Array, start: int, address: int, size: int, owner: Any) -> None:
        """`size` bytes from `start` on, in the host array, stand for those that `owner` holds."""
        self._twins.append(_Twin(weakref.ref(host), start, address, size, owner))

    def adopt(self, start: int, address: int, size: int) -> None:
        """Take over the memory of a result that was not copied to the host."""
        self._results[start] = size, _Block(self.device, address)

    def claim(self, returned: Iterable[Any]) -> None:
        """Pair such results with the arrays that the compiled code has returned. Free the rest."""
        for array in returned if self._results else ():
            if isinstance(array, np.ndarray) and array.ctypes.data in self._results:
                size, block = self._results.pop(array.ctypes.data)
                self.add(array, array.ctypes.data, block.address, size, block)
        self._results.clear()

    def _live(self) -> list[_Twin]:
        return [twin for twin in self._twins if twin.size and twin.host() is not None]

    def _twin_of(self, start: int) -> _Twin | None:
        return next((twin for twin in self._live() if 0 <= start - twin.start < twin.size), None)

    def device_address(self, start: int) -> int | None:
        twin = self._twin_of(start)
        return twin and start - twin.start + twin.address

    def on_device(self, array: Array) -> Layout:
        """Where an array of the call really is, or else a copy of it."""
        twin = self._twin_of(array.ctypes.data) if array.size else None
        if twin:
            address = array.ctypes.data - twin.start + twin.address
            # PyTorch takes no negative strides, and JAX, which never writes, only whole blocks.
            is_shareable = array.flags.writeable or (array.flags.forc and address % 256 == 0)
            if is_shareable and min(array.strides, default=0) >= 0:
                return Layout.like(array, address, twin.owner)
            self._fill(twin)
        return uploaded(self.device, array)

    def _fill(self, twin: _Twin) -> None:
        if (host := twin.host()) is not None:
            with self.device.current():
                self.device.download(twin.start, twin.address, twin.size, self.device.stream)
                self.device.synchronize(self.device.stream)
            del host  # held until now, so that its memory was too

    def fill_survivors(self) -> None:
        """Give its elements to each array that outlives the call, in an attribute or a global."""
        for twin in self._live():
            self._fill(twin)
