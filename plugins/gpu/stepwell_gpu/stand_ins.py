"""Let a frontend that knows only ndarrays serve a call on device arrays.

Each device array is replaced by a stand-in: an ndarray of the same layout, in host memory that
nothing touches unless host code needs the elements. Stand-ins overlap as their arrays do.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepwell.nesting import is_nest, keys_of, rebuilt
from stepwell_gpu import dlpack
from stepwell_gpu.dlpack import DeviceArray, Layout
from stepwell_gpu.libraries import maker_like, only_wraps
from stepwell_gpu.twins import Array, Twins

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


def _same(leaf: Any) -> Any:
    return leaf


def _are_same(ours: list[Any], theirs: list[Any]) -> bool:
    return list(map(id, ours)) == list(map(id, theirs))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _bounds(layout: Layout) -> tuple[int, int]:
    low = high = layout.address
    for axis, stride in enumerate(layout.strides):
        if not (extent := layout.shape[axis]):
            return layout.address, layout.address
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high + layout.dtype.itemsize


class _Span(NamedTuple):
    """A range of device addresses, and the numbers of the arrays that overlap in it."""

    low: int
    high: int
    inside: list[int]


def _spans(layouts: list[Layout]) -> list[_Span]:
    spans: list[_Span] = []
    for low, high, at in sorted([(*_bounds(each), at) for at, each in enumerate(layouts)]):
        last = spans.pop() if spans and low <= spans[-1].high else _Span(low, high, [])
        spans.append(_Span(last.low, max(last.high, high), [*last.inside, at]))
    return spans


def stand_ins(arrays: list[Any], twins: Twins) -> list[Array]:
    stream = twins.device.stream
    layouts = [dlpack.imported(array, stream) for array in arrays]
    spans = _spans(layouts)
    total = sum([high - low + 2 * _ALIGNMENT for low, high, _ in spans])
    # Pages that are only mapped cost nothing, and views of arrays in them refer to those arrays.
    room, end = mmap.mmap(-1, total, access=mmap.ACCESS_COPY), 0
    made: list[Any] = [None] * len(arrays)
    for low, high, inside in spans:
        start = end + (low - end) % _ALIGNMENT
        end, hosts = start + high - low + 1, []
        for at in inside:
            made[at] = host = layouts[at].over(room, layouts[at].address - low + start)
            if not host.flags.aligned:
                raise BufferError("a device array must start at a multiple of its element size")
            hosts.append(host)
        twins.add(hosts, layouts[inside[0]].address, low, high - low, [layouts[n] for n in inside])
    return made


def call_on_stand_ins(
    call: Callable[..., Any], args: Any, kwargs: Any, arrays: list[Any], twins: Twins
) -> Any:
    """Arrays come back on the device, as the first one's kind, also in lists and dicts it changed.

    `arrays` are the device arrays in the arguments.
    """
    make, made = maker_like(arrays[0]), stand_ins(arrays, twins)
    inwards = {id(array): (array, made[at]) for at, array in enumerate(arrays)}
    args = [_mapped(arg, _same, inwards) for arg in args]
    kwargs = {name: _mapped(arg, _same, inwards) for name, arg in kwargs.items()}
    outwards, copies = {}, []
    for outer, inner in inwards.values():
        outwards[id(inner)] = inner, outer
        if inner is not outer and type(outer) in (list, dict):
            copies.append((outer, inner, _contents(inner)))

    def on_device(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        if not only_wraps(make):
            twins.wait()
        return make(DeviceArray(twins.on_device(leaf), twins.device.ordinal))

    result = call(*args, **kwargs)
    for outer, inner, before in copies:
        if not _are_same(before, _contents(inner)):
            contents = _mapped(inner.copy(), on_device, outwards)
            outer.clear()
            (outer.extend if type(outer) is list else outer.update)(contents)
    return _mapped(result, on_device, outwards)
