"""Call Python from compiled code.

The code fills a row of words with the operands, and Python overwrites it with the results. An
exception stays set in the thread while the code returns its status, and the entry passes it on.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell import CompileError, Module, Op, Port, Value, rule
from stepwell.callbacks import CALLS_PYTHON, Callback, Callbacks
from stepwell.structure import CALLS
from stepwell_affine.loops import spawn
from stepwell_llvm import axioms as machine
from stepwell_llvm.emitter import Emitter, real
from stepwell_llvm.record import WORD
from stepwell_llvm.words import address_of, call, do, either, write
from stepwell_mem.callbacks import callback

REQUEST = struct.Struct("4q")


@rule(callback)
def emit_callback(out: Emitter, op: Op) -> Any:
    if out.is_plain(out.function):
        raise CompileError("a C function cannot call Python", op.location)
    operands, results = real(op.operands), real(op.results)
    row = out.record(max(operands, results, key=len))
    out.write_record(row, operands)
    site = f"i64 {len(out.callbacks)}"
    out.callbacks.append(op)
    answer = out.call("i64", "stepwell_call_python", "ptr %call", site, f"ptr {row}")
    out.fail_unless(
        out.value(f"icmp ne i64 {answer}, 0"), "RuntimeError", "a call to Python failed"
    )
    return out.read_record(row, results)


def _require_calling_thread(module: Module) -> None:
    """An exception could not leave a worker."""
    functions = {function.name: function for function in module.functions}
    pending = [op.attrs["callee"] for op in module.walk() if op.axiom is spawn]
    while pending:
        task = functions.pop(pending.pop(), None)
        for op in task.body.walk() if task else ():
            if op.axiom is callback:
                raise CompileError("a parallel loop cannot call Python", op.location)
            pending += [op.attrs["callee"]] if op.axiom in CALLS else []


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


def call_python(record: Value, site: Value, row: Value) -> Value:
    """The native side. Gives zero if an exception is set."""
    request = machine.scratch(words=REQUEST.size // WORD)
    for position, value in enumerate([record, site, row, request]):
        write(request + position * WORD, value)
    state = call("PyGILState_Ensure")
    packed = call("PyBytes_FromStringAndSize", request, REQUEST.size)
    server = address_of("sw.server")
    answer = either(packed.ne(0), lambda: call("PyObject_CallOneArg", server, packed), lambda: 0)
    do("Py_DecRef", packed)
    do("Py_DecRef", answer)
    do("PyGILState_Release", state)
    return answer
