"""The backends `cuda` and `cuda-sim`: the `llvm` backend's host code, around the same kernels."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from stepwell import Axiom, Backend, CachingBackend, Module, Target
from stepwell.backend import Entry, Linker, Remember
from stepwell.convention import Convention
from stepwell.errors import DisabledPluginError
from stepwell.nesting import is_nest, leaves_of
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.device import Device
from stepwell_gpu.dlpack import ordinal_of
from stepwell_gpu.driver import open_device
from stepwell_gpu.runtime import CALLBACKS, Call, Kernels
from stepwell_gpu.splitting import device_half, halves
from stepwell_gpu.stand_ins import call_on_stand_ins
from stepwell_gpu.twins import Twins
from stepwell_llvm.backend import LlvmBackend

if TYPE_CHECKING:
    from stepwell.registry import Registry

_OWN = {
    *(gpu.stream, gpu.synchronize, gpu.alloc, gpu.free, gpu.alloc_copy, gpu.mirror, gpu.start),
    *(gpu.copy_to_device, gpu.copy_to_host, threads.group, threads.item, threads.shared),
    *(threads.barrier, threads.shuffle, threads.atomic),
}
_MISFIT = object()
_TWINS: ContextVar[Twins | None] = ContextVar("stepwell device arrays", default=None)


def _serving(convention: Convention) -> Convention:
    return replace(convention, callbacks={**convention.callbacks, **CALLBACKS})


def _leaves(args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    try:
        return leaves_of((args, kwargs)) if kwargs or any(map(is_nest, args)) else args
    except RecursionError:  # the frontend says what is wrong
        return ()


def _device_arrays(leaves: Sequence[Any]) -> tuple[list[Any], int | None]:
    """Each of them once, and the number of their GPU."""
    arrays, first = {}, None
    for leaf in leaves:
        if (ordinal := ordinal_of(leaf)) is not None:
            if first not in (None, ordinal):
                raise ValueError(f"the arrays are on different GPUs: {first} and {ordinal}")
            arrays[id(leaf)], first = leaf, ordinal
    return [*arrays.values()], first


class _DeviceBackend(Backend):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        for name in {"gpu", "schedule"} - registry.plugins.keys():
            raise DisabledPluginError(f"this backend needs the {name} plugin, which is disabled")
        self.host = LlvmBackend(registry)

    @cached_property
    def target(self) -> Target:  # type: ignore[override]
        return self.host.target

    @abstractmethod
    def device(self, ordinal: int | None = None) -> Device:
        """The GPU of this number, or else the default one."""

    def accepts(self, axiom: Axiom) -> bool:
        return axiom in _OWN or self.host.accepts(axiom)

    def code(self, module: Module) -> str:
        return self._ptx(device_half(module)[0])

    def _ptx(self, kernels: Module) -> str:
        from stepwell_gpu.ptx import ptx  # here, as a cached function has no use for it

        return ptx(kernels, self.host.rules)

    def adapt(self, call: Entry) -> Entry:
        def with_device_arrays(*args: Any, **kwargs: Any) -> Any:
            leaves = _leaves(args, kwargs)
            arrays, ordinal = _device_arrays(leaves)
            twins = Twins(self.device, ordinal)
            twins.note_gaps(leaves)
            token = _TWINS.set(twins)
            try:
                if not arrays:
                    return call(*args, **kwargs)
                result = call_on_stand_ins(call, args, kwargs, arrays, twins)
                twins.fill_survivors()
                return result
            finally:
                _TWINS.reset(token)
                twins.wait()  # last, so that results may be wrapped while the kernels run

        return with_device_arrays

    def _link(self, host: Linker, kernels: Kernels, fallback: Entry) -> Entry:
        native = host(lambda *args, **kwargs: _MISFIT)

        def entry(*args: Any, **kwargs: Any) -> Any:
            if (twins := _TWINS.get()) is None:
                return self.adapt(entry)(*args, **kwargs)
            twins.note_gaps(args)  # of captured arrays too
            with twins.device, Call(kernels, twins):
                result = native(*args, **kwargs)
            twins.claim(result)
            return fallback(*args, **kwargs) if result is _MISFIT else result

        return entry


class CudaBackend(_DeviceBackend, CachingBackend):
    def device(self, ordinal: int | None = None) -> Device:
        return open_device(ordinal)

    @property
    def identity(self) -> str:
        return self.host.identity

    def build(self, module: Module, convention: Convention) -> bytes:
        host, device, kernels = halves(module)
        header = json.dumps([self._ptx(device) if kernels else "", kernels]).encode()
        return header + b"\n" + self.host.build(host, _serving(convention))

    def link(self, image: bytes, convention: Convention, remember: Remember) -> Linker:
        header, _, code = image.partition(b"\n")
        host = self.host.link(code, _serving(convention), remember)
        return partial(self._link, host, Kernels(*json.loads(header)))


class SimulatedBackend(_DeviceBackend):
    def device(self, ordinal: int | None = None) -> Device:
        from stepwell_gpu.sim.device import simulated_device

        return simulated_device()

    def load(self, module: Module, convention: Convention) -> Linker:
        host, device, kernels = halves(module)
        linker = self.host.load(host, _serving(convention))
        return partial(self._link, linker, Kernels(device, kernels))
