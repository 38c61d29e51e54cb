"""Put a module, its entry point and the runtime that it needs into one object file."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import CompileError, Function, Module, Rule, Value, print_module
from stepwell.cache import digest
from stepwell.callbacks import CALLS_PYTHON
from stepwell.exporting import Exportable
from stepwell_affine.loops import spawn
from stepwell_arith.axioms import minimum
from stepwell_arith.operators import where
from stepwell_llvm import axioms as machine
from stepwell_llvm.cores import AFFINITY_BYTES, MOST_THREADS
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.export.entry import RELEASE, RUN, CEntry
from stepwell_llvm.export.header import header
from stepwell_llvm.export.interface import Interface
from stepwell_llvm.heap import Heap
from stepwell_llvm.machine import Machine
from stepwell_llvm.polling import Polls
from stepwell_llvm.pool import Pool
from stepwell_llvm.record import WORD
from stepwell_llvm.words import STATE, call, call_for_int, either, word


def export(
    program: Exportable, name: str | None, rules: Sequence[Rule], processor: Machine
) -> tuple[bytes, str]:
    module = program.module
    _require_standing_alone(module)
    interface, polls = Interface(program, name), Polls(module, is_interruptible=False)
    runtime = Heap().functions()
    if spawn in module.axioms:
        pool = Pool(lambda: _team(processor), processor.triple, is_interruptible=False)
        runtime += pool.functions()
    alone = Emitter(module, rules, processor.triple, polls)
    alone.text()  # which finds the ways to fail
    after_fork = [each.name for each in runtime if each.name.startswith("stepwell_forget_")]
    entry = CEntry(interface, alone.symbols[module.main.name], alone.failures, after_fork)
    whole = Emitter(_joined(module, [*runtime, *entry.functions()]), rules, processor.triple, polls)
    whole.symbols |= {RUN: interface.name, RELEASE: f"{interface.name}_free"}
    whole.exported = {RUN, RELEASE, *(f.name for f in module.functions if f.attrs.get("c"))}
    # The objects of a program share a heap and a pool if their runtimes are the same.
    version = digest([print_module(Module(tuple(runtime)))])[:12]
    code = processor.object_code(whole.text().replace(f"@{STATE}", f"@{STATE}{version}_"))
    return code, header(interface, f"{processor.cpu} ({processor.triple})")


def _require_standing_alone(module: Module) -> None:
    if module.main.attrs.get("c"):
        raise CompileError(f"@{module.main.name} is a C function, which needs no entry point")
    for op in module.walk():
        if op.axiom in CALLS_PYTHON:
            hint = "sorting, np.linalg, np.fft and random draws run NumPy's own code"
            raise CompileError("this calls Python, which a C program lacks", op.location, hint)


def _joined(module: Module, added: Sequence[Function]) -> Module:
    if clashes := {each.name for each in module.functions} & {each.name for each in added}:
        raise CompileError(f"the runtime has a function called {min(clashes)}", hint="rename yours")
    return Module((*module.functions, *added))


def _team(processor: Machine) -> Value:
    """STEPWELL_NUM_THREADS, or the threads that were planned for if the process has the cores."""
    usual = word(processor.target.threads)
    if "linux" in processor.triple:
        mask = machine.scratch(words=AFFINITY_BYTES // WORD)
        is_known = call_for_int("sched_getaffinity", 0, AFFINITY_BYTES, mask).eq(0)
        cores = either(
            is_known, lambda: call_for_int("__sched_cpucount", AFFINITY_BYTES, mask), lambda: usual
        )
        usual = minimum(usual, cores)
    text = call("getenv", machine.text(value="STEPWELL_NUM_THREADS"))
    given = either(text.ne(0), lambda: call("strtol", text, 0, 10), lambda: 0)
    return where((given >= 1) & (given <= MOST_THREADS), given, usual)
