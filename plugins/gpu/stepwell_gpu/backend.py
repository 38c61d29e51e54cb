"""The backends `cuda` and `cuda-sim`: the `llvm` backend's host code, around the same kernels."""

from __future__ import annotations

import json
from abc import abstractmethod
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from stepwell import Axiom, Backend, CachingBackend, Module, Target
from stepwell.backend import Entry, Linker, Remember
from stepwell.convention import Convention
from stepwell.errors import DisabledPluginError
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.device import Device
from stepwell_gpu.guests import Guests
from stepwell_gpu.runtime import CALLBACKS, Kernels, calling
from stepwell_gpu.splitting import device_half, halves
from stepwell_llvm.backend import LlvmBackend

if TYPE_CHECKING:
    from stepwell.registry import Registry

_OWN = {
    *(gpu.stream, gpu.synchronize, gpu.alloc, gpu.free, gpu.alloc_copy, gpu.mirror, gpu.start),
    *(gpu.copy_to_device, gpu.copy_to_host, threads.group, threads.item, threads.shared),
    *(threads.barrier, threads.shuffle, threads.atomic),
}
_MISFIT = object()
_GUESTS: ContextVar[Guests | None] = ContextVar("stepwell device arrays", default=None)


def _serving(convention: Convention) -> Convention:
    return replace(convention, callbacks={**convention.callbacks, **CALLBACKS})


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
        def with_stand_ins(*args: Any, **kwargs: Any) -> Any:
            guests = Guests((args, kwargs), self.device)
            args, kwargs = guests.for_host((args, kwargs))
            token = _GUESTS.set(guests)
            try:
                return guests.for_caller(call(*args, **kwargs))
            finally:
                _GUESTS.reset(token)

        return with_stand_ins

    def _link(self, host: Linker, kernels: Kernels, fallback: Entry) -> Entry:
        native = host(lambda *args, **kwargs: _MISFIT)

        def entry(*args: Any, **kwargs: Any) -> Any:
            guests = _GUESTS.get() or Guests((), self.device)
            guests.note_gaps(args)  # of captured arrays too
            with calling(kernels, guests):
                result = native(*args, **kwargs)
            return fallback(*args, **kwargs) if result is _MISFIT else result

        return entry


class CudaBackend(_DeviceBackend, CachingBackend):
    def device(self, ordinal: int | None = None) -> Device:
        from stepwell_gpu.driver import open_device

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
