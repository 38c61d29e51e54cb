"""What the runtime needs of a device, whether real or simulated."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from stepwell import StepwellError
from stepwell.callbacks import Loan

MOST_GROUPS = 2**31 - 1


class DeviceError(StepwellError):
    """There is no device to run on, or it has failed."""


def host_bytes(address: int, size: int) -> np.ndarray[Any, Any]:
    return np.asarray(Loan(address, np.uint8, (size,), None, read_only=False))


class Device(Protocol):
    """Addresses and streams are numbers, and sizes count bytes and are never zero.

    Work on one stream happens in order, but may not have happened when the method returns.
    """

    ordinal: int
    stream: int
    """The stream of all work that names no other."""

    launcher: int
    """The address of `cuLaunchKernel`, which takes `int` of a kernel. Zero if there is none."""

    def __enter__(self) -> object:
        """The other methods may be called only inside a `with` block of the device."""

    def __exit__(self, *_: object) -> None: ...

    def allocate(self, size: int, stream: int) -> int:
        """An address that is a multiple of 256. Failure is a MemoryError."""

    def free(self, address: int, stream: int) -> None: ...

    def upload(self, target: int, source: int, size: int, stream: int) -> None: ...

    def download(self, target: int, source: int, size: int, stream: int) -> None: ...

    def copy(self, target: int, source: int, size: int, stream: int) -> None: ...

    def create_stream(self) -> int: ...

    def destroy_stream(self, stream: int) -> None: ...

    def synchronize(self, stream: int | None) -> None:
        """Wait for a stream, or for all of them, those of other libraries too."""

    def load(self, code: Any, names: list[str]) -> list[Any]:
        """The named kernels of some code, which stays loaded as long as they are referred to."""

    def launch(self, kernel: Any, groups: int, items: int, table: int, stream: int) -> None:
        """`table` is the host address of an array that holds the address of each argument."""
