"""A real device, through NVIDIA's `cuda-bindings`. Every status is checked."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

from stepwell_gpu.device import DeviceError

OLDEST_CAPABILITY = (7, 5)
_API_VERSION = 12000  # of the signature by which host code calls the driver
_KEPT_BYTES = 1 << 30  # of freed memory, so that the next call need not ask the system again
_WITHOUT_A_GPU = (
    'backend="cuda-sim" runs the same kernels on the CPU, and `f.code(...)` gives the PTX'
)

_opening = threading.Lock()
_devices: dict[int, CudaDevice] = {}


@functools.cache
def _driver() -> tuple[Any, int]:
    """The bindings, and the process in which they were set up."""
    try:
        from cuda.bindings import driver
    except ImportError:
        cause = "the cuda backend needs NVIDIA's cuda-bindings"
        raise DeviceError(cause, hint="pip install 'stepwell[cuda]'") from None
    try:
        _checked(driver, "cuInit", 0)
    except (DeviceError, RuntimeError, OSError) as error:  # the last two if there is no libcuda
        cause = f"no NVIDIA GPU with a working driver was found: {error}"
        raise DeviceError(cause, hint=_WITHOUT_A_GPU) from None
    return driver, os.getpid()


def _checked(driver: Any, name: str, *args: Any) -> Any:
    """Each function of the bindings returns a tuple: its status, then its result if it has one."""
    answer = getattr(driver, name)(*args)
    if not (status := answer[0]):
        return answer[1] if len(answer) > 1 else None
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("out of device memory")
    _, meaning = driver.cuGetErrorString(status)
    raise DeviceError(f"{name} gave {status.name} ({(meaning or b'unknown').decode()})")


def open_device(ordinal: int | None) -> CudaDevice:
    """By default the one that this thread is already using, or else the first."""
    driver, process = _driver()
    if process != os.getpid():
        hint = 'start workers with the "spawn" method'
        raise DeviceError("CUDA cannot be used in a child that was forked after its use", hint=hint)
    if ordinal is None:
        has_context = int(_checked(driver, "cuCtxGetCurrent"))
        ordinal = int(_checked(driver, "cuCtxGetDevice")) if has_context else 0
    if ordinal not in _devices:
        with _opening:
            _devices[ordinal] = _devices.get(ordinal) or CudaDevice(driver, ordinal)
    return _devices[ordinal]


class _Module:
    """Loaded code, which is unloaded when the last of its kernels goes."""


class _Kernel(NamedTuple):
    function: Any
    module: _Module

    def __int__(self) -> int:
        return int(self.function)


class CudaDevice:
    """It uses the primary context, which PyTorch, CuPy and JAX also use, and a pool of its own."""

    stream = 1  # CU_STREAM_LEGACY, which PyTorch and CuPy use by default and so need not wait for

    def __init__(self, driver: Any, ordinal: int) -> None:
        self.driver, self.ordinal, self.process = driver, ordinal, os.getpid()
        self.call = functools.partial(_checked, driver)
        device = self.call("cuDeviceGet", ordinal)
        self._require_features(device)
        self.context = self.call("cuDevicePrimaryCtxRetain", device)
        self.launcher = int(self.call("cuGetProcAddress", b"cuLaunchKernel", _API_VERSION, 0))
        with self:
            self.pool = self._create_pool()

    def _require_features(self, device: Any) -> None:
        major, minor, has_pools = (
            self.call("cuDeviceGetAttribute", self._attribute(name), device)
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MEMORY_POOLS_SUPPORTED",
            )
        )
        if (major, minor) < OLDEST_CAPABILITY:
            oldest = ".".join(map(str, OLDEST_CAPABILITY))
            raise DeviceError(
                f"GPU {self.ordinal} has compute capability {major}.{minor}, below {oldest}"
            )
        if not has_pools:
            raise DeviceError(f"the driver of GPU {self.ordinal} has no memory pools")

    def _attribute(self, name: str) -> Any:
        return getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")

    def _create_pool(self) -> Any:
        driver, wanted = self.driver, self.driver.CUmemPoolProps()
        wanted.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        wanted.location.id = self.ordinal
        pool = self.call("cuMemPoolCreate", wanted)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.call("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(_KEPT_BYTES))
        return pool

    def __enter__(self) -> None:
        self.call("cuCtxPushCurrent", self.context)

    def __exit__(self, *_: object) -> None:
        self.call("cuCtxPopCurrent")

    def allocate(self, size: int, stream: int) -> int:
        return int(self.call("cuMemAllocFromPoolAsync", size, self.pool, stream))

    def free(self, address: int, stream: int) -> None:
        self.call("cuMemFreeAsync", address, stream)

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        self.call("cuMemcpyHtoDAsync", target, source, size, stream)

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        self.call("cuMemcpyDtoHAsync", target, source, size, stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self.call("cuMemcpyDtoDAsync", target, source, size, stream)

    def create_stream(self) -> int:
        flags = int(self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return int(self.call("cuStreamCreate", flags))

    def destroy_stream(self, stream: int) -> None:
        self.call("cuStreamDestroy", stream)

    def synchronize(self, stream: int | None) -> None:
        if stream is None:
            self.call("cuCtxSynchronize")
        else:
            self.call("cuStreamSynchronize", stream)

    def load(self, code: str, names: list[str]) -> list[_Kernel]:
        handle, module = self.call("cuModuleLoadData", code.encode() + b"\0"), _Module()
        weakref.finalize(module, self._unload, handle).atexit = False
        functions = (self.call("cuModuleGetFunction", handle, name.encode()) for name in names)
        return [_Kernel(function, module) for function in functions]

    def _unload(self, handle: Any) -> None:
        if self.process == os.getpid():
            with suppress(DeviceError), self:  # a failed context has lost it already
                self.call("cuModuleUnload", handle)

    def launch(self, kernel: _Kernel, groups: int, items: int, table: int, stream: int) -> None:
        shared_bytes = extra = 0
        grid = (groups, 1, 1, items, 1, 1)
        self.call("cuLaunchKernel", kernel.function, *grid, shared_bytes, stream, table, extra)
