"""Let a frontend that knows only ndarrays serve a call on device arrays.

Each device array is replaced by a stand-in: an ndarray of the same layout, in host memory that
nothing touches unless host code needs the elements. Stand-ins overlap as their arrays do. The
runtime maps their addresses to the device's, and results are mapped back in the same way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from stepwell_gpu import dlpack
from stepwell_gpu.device import Device, DeviceError
from stepwell_gpu.dlpack import DeviceArray, Layout

_ALIGNMENT = 64


def _is_nest(value: Any) -> bool:
    return type(value) in (tuple, list, dict) or (
        isinstance(value, tuple) and hasattr(value, "_make")
    )


def _leaves(value: Any) -> Iterator[Any]:
    if not _is_nest(value):
        yield value
        return
    for part in value.values() if type(value) is dict else value:
        yield from _leaves(part)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if not _is_nest(value):
        return change(value)
    if type(value) is dict:
        return {key: _mapped(change, part) for key, part in value.items()}
    return getattr(value, "_make", type(value))([_mapped(change, part) for part in value])


class _Twin(NamedTuple):
    """Host addresses that stand for as many on the device."""

    start: int
    stop: int
    device_start: int
    owner: Any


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


class Guests:
    """The device arrays of one call. `has_gaps` says that an ndarray of the call is not dense."""

    def __init__(self, arguments: Any, open_device: Callable[[int | None], Device]) -> None:
        try:
            leaves = list(_leaves(arguments))
        except RecursionError:  # the frontend says what is wrong
            leaves = []
        self.has_gaps = False
        self.note_gaps(leaves)
        self._arrays = {id(x): x for x in leaves if dlpack.ordinal_of(x) is not None}
        self.wants_device_results = bool(self._arrays)
        self._twins: list[_Twin] = []
        self._stand_ins: dict[int, np.ndarray[Any, Any]] = {}
        ordinals = {dlpack.ordinal_of(array) for array in self._arrays.values()}
        if len(ordinals) > 1:
            raise ValueError(f"the arrays are on different GPUs: {sorted(map(str, ordinals))}")
        self._open = partial(open_device, ordinals.pop() if ordinals else None)
        if self._arrays:
            self._make_stand_ins()

    @cached_property
    def device(self) -> Device:
        """Opened only when needed, as showing a function's code takes no device."""
        return self._open()

    def note_gaps(self, leaves: Iterable[Any]) -> None:
        self.has_gaps |= any(isinstance(x, np.ndarray) and not x.flags.forc for x in leaves)

    def _make_stand_ins(self) -> None:
        layouts = {key: dlpack.imported(x, self.device.stream) for key, x in self._arrays.items()}
        spans: list[list[int]] = []
        for low, high in sorted(map(_bounds, layouts.values())):
            if spans and low <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            else:
                spans.append([low, high])
        for low, high in spans:
            room = np.empty(high - low + _ALIGNMENT, np.uint8)
            start = room.ctypes.data + (low - room.ctypes.data) % _ALIGNMENT
            inside = {k: x for k, x in layouts.items() if low <= _bounds(x)[0] <= high}
            self._twins.append(_Twin(start, start + high - low, low, [*inside.values()]))
            for key, layout in inside.items():
                moved = layout._replace(address=layout.address - low + start, owner=room)
                self._stand_ins[key] = moved.described()
        if not all(array.flags.aligned for array in self._stand_ins.values()):
            raise BufferError("a device array must start at a multiple of its element size")

    def for_host(self, arguments: Any) -> Any:
        return (
            _mapped(lambda x: self._stand_ins.get(id(x), x), arguments)
            if self._arrays
            else arguments
        )

    def _twin_of(self, address: int) -> _Twin | None:
        return next((twin for twin in self._twins if twin.start <= address < twin.stop), None)

    def device_address(self, address: int) -> int | None:
        twin = self._twin_of(address)
        return twin and address - twin.start + twin.device_start

    def adopt(self, host: int, address: int, size: int) -> None:
        """A result that was not copied to the host, and now owns its device memory."""
        self._twins.append(_Twin(host, host + size, address, _Block(self.device, address)))

    def for_caller(self, result: Any) -> Any:
        """The result, with its arrays on the device and of the first device argument's kind."""
        if not self._arrays:
            return result
        make = dlpack.maker_like(next(iter(self._arrays.values())))
        made = {id(self._stand_ins[key]): array for key, array in self._arrays.items()}

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) and id(leaf) not in made:
                made[id(leaf)] = make(DeviceArray(self._on_device(leaf), self.device.ordinal))
            return made.get(id(leaf), leaf)

        return _mapped(convert, result)

    def _on_device(self, array: np.ndarray[Any, Any]) -> Layout:
        device, (low, _) = self.device, byte_bounds(array)
        twin = self._twin_of(low) if array.size else None
        shift = twin.device_start - twin.start if twin else 0
        # PyTorch takes no negative strides, and JAX, which never writes, only whole blocks.
        is_shareable = array.flags.writeable or (array.flags.forc and (low + shift) % 256 == 0)
        if twin and is_shareable and min(array.strides, default=0) >= 0:
            return Layout.like(array, array.ctypes.data + shift, twin.owner)
        return uploaded(device, self.fetched(array))

    def fetched(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """A stand-in, or any other array, with its elements on the host."""
        low, high = byte_bounds(array)
        if array.size and (address := self.device_address(low)):
            with self.device.current():
                self.device.download(low, address, high - low, self.device.stream)
                self.device.synchronize(self.device.stream)
        return array


def uploaded(device: Device, array: np.ndarray[Any, Any]) -> Layout:
    dense = array.copy("K")
    with device.current():
        block = _Block(device, device.allocate(max(dense.nbytes, 1), device.stream))
        if dense.size:
            device.upload(block.address, dense.ctypes.data, dense.nbytes, device.stream)
        device.synchronize(device.stream)
    return Layout.like(dense, block.address, block)


def _bounds(layout: Layout) -> tuple[int, int]:
    if 0 in layout.shape:
        return layout.address, layout.address
    reaches = [(n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    low = layout.address + sum(min(reach, 0) for reach in reaches)
    return low, low + sum(map(abs, reaches)) + layout.dtype.itemsize
