"""The processor that code is made for, and LLVM's part of the way: optimize, assemble, link."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from stepwell import CompileError, ConfigError, Target
from stepwell_llvm.emitter import SCALAR_LOOPS

_LOCK = threading.RLock()  # a target machine and LLVM's global context serve one thread at a time
_libraries = itertools.count()


class Machine:
    def __init__(self, triple: str, cpu: str, features: str) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self.triple = triple
        make = llvm.Target.from_triple(triple).create_target_machine
        self._tuned, self._quick = (
            make(cpu, features, opt=level, reloc="pic", codemodel="default") for level in (2, 0)
        )
        has = {name[1:] for name in features.split(",") if name.startswith("+")}
        wide, x86 = "avx512bw" in has, triple.startswith("x86")
        self.target = Target(
            vector_bytes=64 if wide else 32 if "avx" in has else 16,
            vector_registers=16 if x86 and not wide else 32,
            narrowest_masked_access=1 if wide else 4 if "avx" in has else 16,
            l1_cache=_cache_size(1, Target.l1_cache),
            l2_cache=_cache_size(2, Target.l2_cache),
            threads=thread_count(),
        )

    def optimized(self, text: str) -> Any:
        """Vectors and tiles are already decided, so only scalar loops get the whole pipeline."""
        with self._exclusively():
            module = self._parse(text)
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_vectorization = options.slp_vectorization = False
            options.loop_interleaving = False
            builder = llvm.create_pass_builder(self._tuned, options)
            light = llvm.create_new_module_pass_manager()
            light.add_always_inliner_pass()
            light.add_simplify_cfg_pass()
            light.add_instruction_combine_pass()
            light.run(module, builder)
            for function in module.functions:
                if any(SCALAR_LOOPS.encode() in each for each in function.attributes):
                    builder.getFunctionPassManager().run(function, builder)
            return module

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """LLVM's options are the process's, so they are put back for llvmlite's other users."""
        # VectorCombine aborts on a shuffle of selects that have one condition for all lanes.
        options = {"disable-vector-combine": True}
        if self.triple.startswith("x86"):
            # It turns selects on a loop's critical path into branches, which data mispredicts.
            options["x86-cmov-converter"] = False
        with _LOCK:
            _set_options(options)
            try:
                yield
            finally:
                _set_options({name: not value for name, value in options.items()})

    def _parse(self, text: str) -> Any:
        try:
            module = llvm.parse_assembly(text, llvm.create_context())
        except RuntimeError as error:
            raise CompileError(f"LLVM rejects the emitted code: {error}") from None
        module.data_layout = str(self._tuned.target_data)
        return module

    def assembly(self, text: str) -> str:
        module = self.optimized(text)
        with self._exclusively():
            return str(self._tuned.emit_assembly(module))

    def object_code(self, text: str, optimize: bool = True) -> bytes:
        module = self.optimized(text) if optimize else self._parse(text)
        with self._exclusively():
            return bytes((self._tuned if optimize else self._quick).emit_object(module))


def _set_options(options: Mapping[str, bool]) -> None:
    for name, value in options.items():
        llvm.set_option("stepwell", f"-{name}={int(value)}")


@functools.cache
def host() -> Machine:
    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def thread_count() -> int:
    if given := os.environ.get("STEPWELL_NUM_THREADS"):
        if not (given.isdecimal() and 1 <= int(given) <= 1024):
            raise ConfigError(f"STEPWELL_NUM_THREADS must be from 1 to 1024, not {given!r}")
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cache_size(level: int, default: int) -> int:
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            found, kind, size = ((cache / name).read_text() for name in ("level", "type", "size"))
            if int(found) == level and not kind.startswith("Instruction"):
                return int(size.strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            break
    return default


@functools.cache
def _engine() -> Any:
    engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    engine._owned = True  # never torn down: workers and arrays need its code to the very end
    return engine


def link(objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]) -> Any:
    """Load object code. The result maps each export to its address, and owns the memory."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    with _LOCK:
        try:
            return builder.link(_engine(), f"stepwell{next(_libraries)}")
        except RuntimeError as error:
            raise CompileError(f"cannot link: {error}") from None
