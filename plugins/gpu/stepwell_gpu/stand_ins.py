"""Let a frontend that knows only ndarrays serve a call on device arrays.

Each device array is replaced by a stand-in: an ndarray of the same layout, in host memory that
nothing touches unless host code needs the elements. Stand-ins overlap as their arrays do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell.nesting import is_nest, keys_of, rebuilt
from stepwell_gpu import dlpack
from stepwell_gpu.dlpack import DeviceArray, Layout
from stepwell_gpu.twins import Twins

_ALIGNMENT = 64


def _mapped(value: Any, change: Callable[[Any], Any], done: dict[int, tuple[Any, Any]]) -> Any:
    """What holds nothing that changes stays itself. `done` has what was met, and its image."""
    if id(value) not in done:
        if is_nest(value):
            parts = [value[key] for key in keys_of(value)]
            items = [_mapped(part, change, done) for part in parts]
            image = value if _are_same(parts, items) else rebuilt(value, items)
        else:
            image = change(value)
        done[id(value)] = value, image
    return done[id(value)][1]


def _are_same(ours: list[Any], theirs: list[Any]) -> bool:
    return list(map(id, ours)) == list(map(id, theirs))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _bounds(layout: Layout) -> tuple[int, int]:
    reaches = [(n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    if 0 in layout.shape:
        return layout.address, layout.address
    low = layout.address + sum(min(reach, 0) for reach in reaches)
    return low, low + sum(map(abs, reaches)) + layout.dtype.itemsize


def stand_ins(arrays: list[Any], twins: Twins) -> list[np.ndarray[Any, Any]]:
    layouts = [dlpack.imported(array, twins.device.stream) for array in arrays]
    bounds, made = list(map(_bounds, layouts)), {}
    spans: list[list[int]] = []
    for low, high in sorted(bounds):
        if spans and low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    for low, high in spans:
        room = np.empty(high - low + _ALIGNMENT, np.uint8)
        start = room.ctypes.data + (low - room.ctypes.data) % _ALIGNMENT
        inside = {at: x for at, x in enumerate(layouts) if low <= bounds[at][0] <= high}
        twins.add(room, start, low, high - low, [*inside.values()])
        for at, layout in inside.items():
            made[at] = layout._replace(address=layout.address - low + start, owner=room).described()
    if not all(array.flags.aligned for array in made.values()):
        raise BufferError("a device array must start at a multiple of its element size")
    return [made[at] for at in range(len(arrays))]


def call_on_stand_ins(call: Callable[..., Any], given: Any, arrays: list[Any], twins: Twins) -> Any:
    """Arrays come back on the device, as the first one's kind, also in lists and dicts it changed.

    `given` is the positional arguments and the keywords, and `arrays` the device arrays in those.
    """
    make, pairs = dlpack.maker_like(arrays[0]), zip(arrays, stand_ins(arrays, twins), strict=True)
    inwards = {id(array): (array, stand_in) for array, stand_in in pairs}
    args, kwargs = _mapped(given, lambda leaf: leaf, inwards)
    outwards = {id(inner): (inner, outer) for outer, inner in inwards.values()}
    copies = [
        (outer, inner, _contents(inner))
        for outer, inner in inwards.values()
        if type(outer) in (list, dict) and inner is not outer
    ]

    def on_device(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray)
        return make(DeviceArray(twins.on_device(leaf), twins.device.ordinal)) if is_array else leaf

    result = call(*args, **kwargs)
    for outer, inner, before in copies:
        if not _are_same(before, _contents(inner)):
            contents = _mapped(inner.copy(), on_device, outwards)
            outer.clear()
            (outer.extend if type(outer) is list else outer.update)(contents)
    return _mapped(result, on_device, outwards)
