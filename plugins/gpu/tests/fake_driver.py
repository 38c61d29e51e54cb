"""Run pytest on the `cuda` backend with no GPU: `python fake_driver.py PYTEST_ARGUMENT...`

The real cuda-bindings load a stand-in for libcuda, whose functions have the C signatures of cuda.h
and are served by the simulator. It is as strict as the documentation allows: work waits until its
stream is synchronized, and a kernel gets just the bytes that its PTX declares.
"""

import ctypes
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import defaultdict
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import pytest

from stepwell_gpu import ptx
from stepwell_gpu.sim.device import SimulatedDevice

SHIM = """
#include <string.h>
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *how) {
  *found = strcmp(name, "cuGetProcAddress") ? resolve(name) : (void *)cuGetProcAddress_v2;
  if (how) *how = 0;
  return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
INVALID_CONTEXT, INVALID_HANDLE, NOT_FOUND, LAUNCH_FAILED = 201, 400, 500, 719
CONTEXT, POOL, MEMORY, LEGACY_STREAM = 0xC0, 0xB0, 1 << 36, 1
ATTRIBUTES = {75: 9, 76: 0, 115: 1}  # compute capability 9.0, with memory pools
OUT = POINTER(c_uint64)
FUNCTIONS = {}


class Status(Exception):
    pass


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Status(status)


class State:
    def __init__(self):
        self.device, self.handles = SimulatedDevice(), itertools.count(0x1000)
        self.is_initialized, self.contexts = False, defaultdict(list)
        self.queues, self.modules, self.kernels, self.sources = {LEGACY_STREAM: []}, {}, {}, {}

    @property
    def stack(self):
        return self.contexts[threading.get_ident()]

    def queue(self, stream, work, *args):
        require(stream in self.queues, INVALID_HANDLE)
        self.queues[stream].append((work, args))

    def drain(self, stream):
        require(stream in self.queues, INVALID_HANDLE)
        while self.queues[stream]:
            work, args = self.queues[stream].pop(0)
            work(*args, stream)


state = State()


def serves(*types, needs_context=True):
    def define(function):
        def serve(*args):
            try:
                with state.device:
                    require(state.is_initialized or not needs_context, NOT_INITIALIZED)
                    require(state.stack or not needs_context, INVALID_CONTEXT)
                    function(*args)
            except Status as status:
                return status.args[0]
            except Exception:
                traceback.print_exc()
                return LAUNCH_FAILED
            return 0

        FUNCTIONS[function.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *types)(serve)

    return define


@serves(c_uint, needs_context=False)
def cuInit(flags):
    require(flags == 0)
    require(os.environ.get("CUDA_VISIBLE_DEVICES") != "", NO_DEVICE)
    state.is_initialized = True


@serves(c_int, POINTER(c_char_p), needs_context=False)
def cuGetErrorString(status, text):
    text[0] = b"as the stand-in says"


@serves(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(device, ordinal):
    require(ordinal == 0, 101)
    device[0] = 0


@serves(POINTER(c_int), c_int, c_int, needs_context=False)
def cuDeviceGetAttribute(value, attribute, device):
    value[0] = ATTRIBUTES[attribute]


@serves(OUT, c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = CONTEXT


@serves(OUT, needs_context=False)
def cuCtxGetCurrent(context):
    context[0] = state.stack[-1] if state.stack else 0


@serves(POINTER(c_int))
def cuCtxGetDevice(device):
    device[0] = 0


@serves(c_void_p, needs_context=False)
def cuCtxPushCurrent(context):
    require(context == CONTEXT, INVALID_CONTEXT)
    state.stack.append(context)


@serves(OUT)
def cuCtxPopCurrent(context):
    context[0] = state.stack.pop()


@serves()
def cuCtxSynchronize():
    for stream in state.queues:
        state.drain(stream)


@serves(OUT, c_uint)
def cuStreamCreate(stream, flags):
    require(flags == 1)  # CU_STREAM_NON_BLOCKING
    stream[0] = next(state.handles)
    state.queues[stream[0]] = []


@serves(c_void_p)
def cuStreamDestroy(stream):
    state.drain(stream)
    del state.queues[stream]


@serves(c_void_p)
def cuStreamSynchronize(stream):
    state.drain(stream)


@serves(OUT, POINTER(c_int))
def cuMemPoolCreate(pool, properties):
    require(properties[:4] == [1, 0, 1, 0])  # pinned, no handles, on a device, number 0
    pool[0] = POOL


@serves(c_void_p, c_int, OUT)
def cuMemPoolSetAttribute(pool, attribute, value):
    require((pool, attribute) == (POOL, 4) and value[0] > 0)  # the release threshold


@serves(OUT, c_size_t, c_void_p, c_void_p)
def cuMemAllocFromPoolAsync(address, size, pool, stream):
    require(pool == POOL and size > 0 and stream in state.queues)
    require(size <= MEMORY, OUT_OF_MEMORY)
    address[0] = state.device.allocate(size, stream)


@serves(c_uint64, c_void_p)
def cuMemFreeAsync(address, stream):
    state.queue(stream, state.device.free, address)


@serves(c_uint64, c_void_p, c_size_t, c_void_p)
def cuMemcpyHtoDAsync(target, source, size, stream):
    state.queue(stream, state.device.upload, target, source, size)


@serves(c_void_p, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoHAsync(target, source, size, stream):
    state.queue(stream, state.device.download, target, source, size)


@serves(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoDAsync(target, source, size, stream):
    state.queue(stream, state.device.copy, target, source, size)


@serves(OUT, c_char_p)
def cuModuleLoadData(module, image):
    module[0] = next(state.handles)
    state.modules[module[0]] = image.decode()


@serves(c_void_p)
def cuModuleUnload(module):
    require(state.modules.pop(module, None), INVALID_HANDLE)


@serves(OUT, c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    text = state.modules[module]
    entry = re.search(rf"\.visible \.entry {name.decode()}\((.*?)\)", text, re.DOTALL)
    require(entry, NOT_FOUND)
    declared = re.findall(
        r"\.param (?:\.align \d+ )?\.[bsuf](\d+) .*?(?:\[(\d+)\])?,?$", entry[1], re.M
    )
    sizes = [int(bits) // 8 * int(count or 1) for bits, count in declared]
    function[0] = next(state.handles)
    (kernel,) = state.device.load(state.sources[text], [name.decode()])
    state.kernels[function[0]] = module, kernel, sizes


@serves(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(function, groups, gy, gz, items, iy, iz, shared, stream, params, extra):
    module, kernel, sizes = state.kernels[function]
    require(module in state.modules, INVALID_HANDLE)
    require(0 < groups < 2**31 and 0 < items <= 1024 and (gy, gz, iy, iz) == (1, 1, 1, 1))
    require(not shared and not extra and len(sizes) == len(kernel.function.body.params))
    taken = [ctypes.string_at(params[at], size).ljust(8, b"\xee") for at, size in enumerate(sizes)]

    def launch(stream):
        table = (c_char_p * len(taken))(*taken)
        state.device.launch(kernel, groups, items, ctypes.addressof(table), stream)

    state.queue(stream, launch)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def resolve(name):
    return ctypes.cast(FUNCTIONS[name], c_void_p).value if name in FUNCTIONS else None


def install():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
        subprocess.run(command, input=SHIM, text=True, check=True)
        c_void_p.in_dll(ctypes.CDLL(library), "resolve").value = ctypes.cast(
            resolve, c_void_p
        ).value
    emit = ptx.ptx

    def remembering(kernels, rules):
        text = emit(kernels, rules)
        state.sources[text] = kernels
        return text

    ptx.ptx = remembering


if __name__ == "__main__":
    os.environ["STEPWELL_TEST_GPU"] = "cuda"
    install()
    sys.exit(pytest.main(sys.argv[1:]))
