"""Call Python from compiled code.

The code fills a row of words with the operands, and calls a function of `sites.py`, which
overwrites it with the results. An exception stays set in the thread while the code returns its
status, and the entry passes it on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell import CompileError, Module, Op, Port, rule
from stepwell.callbacks import CALLS_PYTHON, Callback, Callbacks
from stepwell.graphs import call_graph, reachable
from stepwell_affine.loops import spawn
from stepwell_llvm.emitter import Emitter, real
from stepwell_mem.callbacks import callback

SITE = "stepwell_site{}"


@rule(callback)
def emit_callback(out: Emitter, op: Op) -> Any:
    if out.is_plain(out.function):
        raise CompileError("a C function cannot call Python", op.location)
    operands, results = real(op.operands), real(op.results)
    row = out.record(max(operands, results, key=len))
    out.write_record(row, operands)
    answer = out.call("i64", SITE.format(len(out.callbacks)), "ptr %call", f"ptr {row}")
    out.callbacks.append(op)
    out.fail_unless(
        out.value(f"icmp ne i64 {answer}, 0"), "RuntimeError", "a call to Python failed"
    )
    return out.read_record(row, results)


def _require_calling_thread(module: Module) -> None:
    """An exception could not leave a worker."""
    tasks = [op.attrs["callee"] for op in module.walk() if op.axiom is spawn]
    on_workers = reachable(tasks, call_graph(module.functions))
    for function in (each for each in module.functions if each.name in on_workers):
        for op in function.body.walk():
            if op.axiom is callback:
                raise CompileError("a parallel loop cannot call Python", op.location)


class Site(NamedTuple):
    """A call to Python, as data that JSON can hold."""

    name: str
    words: int
    takes: Sequence[Any]
    gives: Sequence[Port]


def sites_of(module: Module, ops: Sequence[Op], callbacks: Callbacks) -> list[Site]:
    sites = []
    for op in ops:
        ports = CALLS_PYTHON.get(op.axiom)
        assert ports
        sites.append(
            Site(Callback.named_by(op, callbacks).name, len(real(op.operands)), *ports(op))
        )
    if sites:
        _require_calling_thread(module)
    return sites
