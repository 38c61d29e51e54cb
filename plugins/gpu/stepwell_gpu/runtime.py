"""One call of a compiled function, as its host code sees the device.

Whatever the call still holds when it ends is released then, so an error need not unwind.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from stepwell_gpu.device import MOST_GROUPS, Device, DeviceError, host_bytes
from stepwell_gpu.twins import Twins

_CALL: ContextVar[Call] = ContextVar("stepwell call on a device")


class Kernels:
    """The device code of one compiled function, and the name and group size of each kernel."""

    def __init__(self, code: Any, listed: Sequence[Sequence[Any]]) -> None:
        self.code, self.listed = code, listed
        self._loaded: dict[Device, list[Any]] = {}
        self._launchers: dict[Device, array.array[int]] = {}

    def on(self, device: Device) -> list[Any]:
        if device not in self._loaded:  # threads may race here, and the first one's must stay
            self._loaded.setdefault(device, device.load(self.code, [n for n, _ in self.listed]))
        return self._loaded[device]

    def launcher(self, device: Device) -> int:
        """What host code needs to launch by itself: see `host_calls.launch`."""
        if device not in self._launchers:
            words = [device.launcher, device.stream, *map(int, self.on(device))]
            self._launchers.setdefault(device, array.array("Q", words))
        return self._launchers[device].buffer_info()[0]


class Call:
    """Each public method serves the op of its name. Stream 0 stands for the call's own."""

    def __init__(self, kernels: Kernels, twins: Twins) -> None:
        self.device, self.kernels, self.twins = twins.device, kernels, twins
        self.held: set[int] = set()
        self.given_away: set[int] = set()
        self.streams: list[int] = []
        self.write_backs: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        self.twins.is_busy, self._token = True, _CALL.set(self)

    def __exit__(self, *_: object) -> None:
        _CALL.reset(self._token)
        device = self.device
        try:
            if self.streams:
                self._settle()
            while self.write_backs:
                self.write_backs.pop()()
        finally:
            while self.held:
                device.free(self.held.pop(), device.stream)
            for stream in self.streams:
                device.destroy_stream(stream)

    def _settle(self) -> None:
        for stream in (*self.streams, self.device.stream):
            self.device.synchronize(stream)

    def _transfer(self, how: Callable[..., None], *places: int, stream: int = 0) -> None:
        if places[-1]:
            how(*places, stream or self.device.stream)
            if not stream:
                self.device.synchronize(self.device.stream)

    def stream(self) -> int:
        self._settle()
        self.streams.append(self.device.create_stream())
        return self.streams[-1]

    def synchronize(self, stream: int) -> None:
        self.device.synchronize(stream or self.device.stream)

    def alloc(self, count: int, itemsize: int, stream: int) -> int:
        if not 0 <= count * itemsize < 1 << 60:
            raise MemoryError("the array is too large")
        address = self.device.allocate(max(count * itemsize, 1), stream or self.device.stream)
        self.held.add(address)
        return address

    def free(self, address: int, stream: int) -> None:
        if address in self.given_away:
            return
        if address not in self.held:
            raise DeviceError("gpu.free: this is no block that the call still holds")
        self.held.remove(address)
        self.device.free(address, stream or self.device.stream)

    def copy_to_device(self, target: int, source: int, size: int, stream: int) -> None:
        self._transfer(self.device.upload, target, source, size, stream=stream)

    def copy_on_device(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            self.device.copy(target, source, size, stream or self.device.stream)

    def copy_to_host(self, target: int, source: int, size: int, stream: int) -> None:
        self._transfer(self.device.download, target, source, size, stream=stream)

    def copy_result(self, target: int, source: int, size: int, stream: int) -> None:
        if not (self.twins.keeps_results and size and source in self.held):
            self.copy_to_host(target, source, size, stream)
            return
        self.held.remove(source)
        self.given_away.add(source)
        self.twins.adopt(target, source, size)

    def alloc_copy(self, source: int, size: int, stream: int) -> int:
        address = self.alloc(size, 1, stream)
        self.copy_to_device(address, source, size, stream)
        return address

    def mirror(self, source: int, size: int, written: int) -> int:
        if size and (address := self.twins.device_address(source)):
            return address
        address = self.alloc_copy(source, size, 0)
        if written and size:
            before = host_bytes(source, size).copy() if self.twins.has_gaps else None
            self.write_backs.append(partial(self._write_back, source, address, size, before))
        return address

    def _write_back(self, target: int, source: int, size: int, before: Any) -> None:
        """Another thread may own what lies between a view's elements, so that must stay."""
        if before is None:
            self.copy_to_host(target, source, size, 0)
            return
        after = np.empty_like(before)
        self.copy_to_host(after.ctypes.data, source, size, 0)
        np.copyto(host_bytes(target, size), after, where=after != before)

    def use_on_host(self, argument: int, size: int) -> None:
        """Host code is about to use an argument as it is."""
        if size and (address := self.twins.device_address(argument)):
            self.copy_to_host(argument, address, size, 0)
            before = host_bytes(argument, size).copy()
            self.write_backs.append(partial(self._upload_if_changed, address, argument, before))

    def _upload_if_changed(self, target: int, source: int, before: Any) -> None:
        if not np.array_equal(before, host_bytes(source, len(before))):
            self.copy_to_device(target, source, len(before), 0)

    def launcher(self) -> int:
        """Zero if each launch must come through `start`."""
        return self.device.launcher and self.kernels.launcher(self.device)

    def start(self, number: int, groups: int, table: int, stream: int) -> None:
        device = self.device
        if groups > MOST_GROUPS:
            raise DeviceError(f"a launch of {groups} groups is more than {MOST_GROUPS}")
        if groups > 0:
            kernel, (_, items) = self.kernels.on(device)[number], self.kernels.listed[number]
            device.launch(kernel, groups, items, table, stream or device.stream)


def _callback(method: Callable[..., int | None]) -> Any:
    return lambda *words: method(_CALL.get(), *words) or 0


CALLBACKS = {
    f"gpu.{name}": _callback(method) for name, method in vars(Call).items() if name[0] != "_"
}
"""They take and give Python's integers, as `host_calls.serve` calls them."""
