"""Which of this plugin's patterns implements a kernel.

One that `gpu.offload` names is `tentative`: other phases may yet rewrite the kernel, so
`schedule.decide` chooses again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell import Value
from stepwell_gpu import expand_contraction, expand_map, expand_reduce, expand_scan
from stepwell_schedule.expansion import Site
from stepwell_schedule.kernel import Kernel

_MODULES: dict[str, Any] = {
    "gpu.contraction": expand_contraction,
    "gpu.scan": expand_scan,
    "gpu.reduce": expand_reduce,
    "gpu.map": expand_map,
}
"""In order of preference."""


def best_for(kernel: Kernel) -> str:
    fitting = (name for name, module in _MODULES.items() if not module.match(kernel))
    return next(n for n in fitting if n != "gpu.contraction" or expand_contraction.suits(kernel))


def _named(kernel: Kernel) -> Any:
    return _MODULES[kernel.op.attrs["expansion"]]


def match(kernel: Kernel) -> str | None:
    return None if kernel.op.attrs.get("tentative") else _named(kernel).match(kernel)


def decide(kernel: Kernel, site: Site) -> None:
    if kernel.op.attrs.get("tentative"):
        kernel.op.attrs = {"expansion": best_for(kernel)}
    _named(kernel).decide(kernel, site)


def emit(kernel: Kernel, site: Site) -> Sequence[Value]:
    _named(kernel).emit(kernel)
    return ()
