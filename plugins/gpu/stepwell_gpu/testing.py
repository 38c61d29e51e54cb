"""For tests: run on the simulator or on hardware, watch what a device does, and assemble PTX."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import SkipTest, mock

import numpy as np

from stepwell import Compiler, Settings
from stepwell_gpu.device import Device
from stepwell_gpu.dlpack import DeviceArray
from stepwell_gpu.stand_ins import stand_ins
from stepwell_gpu.twins import Twins, uploaded

BACKEND = os.environ.get("STEPWELL_TEST_GPU", "cuda-sim")
"""What the plugin's tests run on: "cuda-sim", or "cuda" for hardware."""


@functools.cache
def _backend(name: str) -> Any:
    return Compiler(Settings(backend=name)).backend


def device(ordinal: int | None = None) -> Device:
    found: Device = _backend(BACKEND).device(ordinal)
    return found


def to_device(array: np.ndarray[Any, Any]) -> DeviceArray:
    return DeviceArray(uploaded(device(), array), device().ordinal)


def to_host(array: Any) -> np.ndarray[Any, Any]:
    """A copy of any library's device array."""
    (stand_in,) = stand_ins([array], twins := Twins(device))
    twins.fill_survivors()
    return stand_in


@dataclass
class Work:
    """The bytes of each copy, the groups and items of each launch, and the blocks still held."""

    uploads: list[int] = field(default_factory=list)
    downloads: list[int] = field(default_factory=list)
    launches: list[tuple[int, int]] = field(default_factory=list)
    allocations: int = 0
    held: set[int] = field(default_factory=set)

    def note_allocation(self, address: int) -> None:
        self.allocations += 1
        self.held.add(address)


@contextmanager
def watching() -> Iterator[Work]:
    """Record what the default device does in the block, which must free all that it allocates."""
    work, watched = Work(), device()
    notes: dict[str, Callable[..., None]] = {
        "upload": lambda _, target, source, size, stream: work.uploads.append(size),
        "download": lambda _, target, source, size, stream: work.downloads.append(size),
        "launch": lambda _, kernel, groups, items, *rest: work.launches.append((groups, items)),
        "allocate": lambda address, *args: work.note_allocation(address),
        "free": lambda _, address, stream: work.held.discard(address),
    }

    def noted(method: Callable[..., Any], note: Callable[..., None]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            result = method(*args)
            note(result, *args)
            return result

        return call

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(watched, "launcher", 0))  # so that Python launches
        for name, note in notes.items():
            patches.enter_context(
                mock.patch.object(watched, name, noted(getattr(watched, name), note))
            )
        yield work
    assert not work.held, f"{len(work.held)} blocks of device memory were not freed"


def _ptxas() -> str:
    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        files = []
    found = next((str(f.locate()) for f in files if f.stem == "ptxas"), shutil.which("ptxas"))
    if found is None:
        raise SkipTest("there is no ptxas: pip install nvidia-cuda-nvcc")
    return found


def assemble(code: str, architecture: str) -> dict[str, int]:
    """Have NVIDIA's assembler compile PTX. Gives the bytes that each function spills."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(code, encoding="utf-8")
        command = [_ptxas(), "--verbose", "--warning-as-error", f"--gpu-name={architecture}"]
        done = subprocess.run([*command, "kernels.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pattern = r"properties for (\S+)\s.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
    return {name: int(a) + int(b) for name, a, b in re.findall(pattern, done.stderr, re.DOTALL)}
