"""Host memory that stands for device memory during one call, and does not hold its elements."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stepwell.nesting import leaves_of
from stepwell_gpu.device import Device, DeviceError
from stepwell_gpu.dlpack import Layout
from stepwell_llvm.objects import DATA
from stepwell_llvm.words import word_at

Array = np.ndarray[Any, Any]

_BLOCK_ALIGNMENT = 256


class _Block:
    """Device memory that a result owns."""

    __slots__ = ("__weakref__", "address", "device")

    def __init__(self, device: Device, address: int) -> None:
        self.device, self.address = device, address

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """The result's library may still have work queued on it, on streams of its own."""
        if is_finalizing():
            return
        try:
            with (device := self.device):
                device.synchronize(None)
                device.free(self.address, device.stream)
        except DeviceError:  # a failed context has lost it already
            pass


def uploaded(device: Device, array: Array) -> Layout:
    dense = array.copy("K")
    with device:
        block = _Block(device, device.allocate(max(dense.nbytes, 1), device.stream))
        if dense.size:
            device.upload(block.address, _start_of(dense), dense.nbytes, device.stream)
        device.synchronize(device.stream)
    return Layout.like(dense, block.address, block)


def _start_of(array: Array) -> int:
    return word_at(id(array) + DATA)  # several times as quick as `array.ctypes.data`


class _Twin:
    """`size` bytes from `start` on stand for those at `address`, which `owner` holds.

    It counts as long as one of its `hosts` lives: the arrays to which all views of it refer.
    """

    __slots__ = ("address", "hosts", "owner", "size", "start")

    def __init__(self, hosts: list[Array], start: int, address: int, size: int, owner: Any) -> None:
        self.hosts = list(map(weakref.ref, hosts))
        self.start, self.address, self.size, self.owner = start, address, size, owner

    def host(self) -> Array | None:
        for reference in self.hosts:
            if (host := reference()) is not None:
                return host
        return None


class Twins:
    """The runtime maps a call's stand-ins to the device through these, and adds its results.

    `has_gaps` says that some ndarray of the call is not dense, and `is_busy` that the device may
    still have work of the call queued.
    """

    has_gaps = is_busy = False

    def __init__(
        self, open_device: Callable[[int | None], Device], ordinal: int | None = None
    ) -> None:
        """Results stay on the device if there is an `ordinal`."""
        self._open, self._ordinal, self.keeps_results = open_device, ordinal, ordinal is not None
        self._device: Device | None = None
        self._twins: list[_Twin] = []
        self._results: dict[int, tuple[int, _Block]] = {}

    @property
    def device(self) -> Device:
        """Opened only when needed, as showing a function's code takes no device."""
        if self._device is None:
            self._device = self._open(self._ordinal)
        return self._device

    def wait(self) -> None:
        if self.is_busy:
            self.is_busy = False
            with (device := self.device):
                device.synchronize(device.stream)

    def note_gaps(self, leaves: Iterable[Any]) -> None:
        for leaf in leaves:
            self.has_gaps |= isinstance(leaf, np.ndarray) and not leaf.flags.forc

    def add(self, hosts: list[Array], address: int, low: int, size: int, owner: Any) -> None:
        """The first host stands for the array at `address`, in `size` bytes from `low` on."""
        if size:
            self._twins.append(_Twin(hosts, _start_of(hosts[0]) - address + low, low, size, owner))

    def adopt(self, start: int, address: int, size: int) -> None:
        """Take over the memory of a result that was not copied to the host."""
        self._results[start] = size, _Block(self.device, address)

    def claim(self, returned: Any) -> None:
        """Pair such results with the arrays that the compiled code has returned. Free the rest."""
        if results := self._results:
            for array in leaves_of(returned):
                if type(array) is np.ndarray and (found := results.pop(_start_of(array), None)):
                    size, block = found
                    self.add([array], block.address, block.address, size, block)
            results.clear()

    def _twin_of(self, start: int) -> _Twin | None:
        for twin in self._twins:
            if 0 <= start - twin.start < twin.size and twin.host() is not None:
                return twin
        return None

    def device_address(self, start: int) -> int | None:
        twin = self._twin_of(start)
        return start - twin.start + twin.address if twin else None

    def on_device(self, array: Array) -> Layout:
        """Where an array of the call really is, or else a copy of it."""
        start = _start_of(array)
        if array.size and (twin := self._twin_of(start)):
            address, flags = start - twin.start + twin.address, array.flags
            is_block = flags.forc and address % _BLOCK_ALIGNMENT == 0
            # PyTorch takes no negative strides, and JAX, which never writes, only whole blocks.
            if (is_block or flags.writeable) and min((*array.strides, 0)) == 0:
                return Layout.like(array, address, twin.owner)
            self._fill(twin)
        return uploaded(self.device, array)

    def _fill(self, twin: _Twin) -> None:
        if (host := twin.host()) is not None:
            with (device := self.device):
                device.download(twin.start, twin.address, twin.size, device.stream)
                device.synchronize(device.stream)
            del host  # held until now, so that its memory was too

    def fill_survivors(self) -> None:
        """Give its elements to each array that outlives the call, in an attribute or a global."""
        for twin in self._twins:
            self._fill(twin)
