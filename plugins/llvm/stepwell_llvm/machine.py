"""The processor that code is made for, and LLVM's part of the way: optimize and assemble."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from stepwell import CompileError, Target
from stepwell.locking import COMPILING
from stepwell_llvm.cores import thread_count
from stepwell_llvm.emitter import SCALAR_LOOPS


class Machine:
    def __init__(self, triple: str, cpu: str, features: str) -> None:
        self.triple, self.cpu, self.features = triple, cpu, features
        self.identity = f"{llvmlite.__version__} {llvm.llvm_version_info} {triple} {cpu} {features}"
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

    @functools.cached_property
    def _tuned(self) -> Any:
        return self._target_machine(2)

    @functools.cached_property
    def _quick(self) -> Any:
        return self._target_machine(0)

    def _target_machine(self, level: int) -> Any:
        is_native = self.triple == llvm.get_process_triple()
        (llvm.initialize_native_target if is_native else llvm.initialize_all_targets)()
        (llvm.initialize_native_asmprinter if is_native else llvm.initialize_all_asmprinters)()
        make = llvm.Target.from_triple(self.triple).create_target_machine
        # SSE4a has no AVX encoding, and mixing the two encodings stalls for hundreds of cycles.
        features = self.features + ",-sse4a" * self.triple.startswith("x86")
        return make(self.cpu, features.lstrip(","), opt=level, reloc="pic", codemodel="default")

    def optimized(self, text: str) -> Any:
        with self._exclusively():
            return self._optimizer(self._parse(text))()

    def _optimizer(self, module: Any) -> Callable[[], Any]:
        """Vectors and tiles are already decided, so only scalar loops get the whole pipeline."""
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_interleaving = False
        builder = llvm.create_pass_builder(self._tuned, options)
        light = llvm.create_new_module_pass_manager()
        light.add_always_inliner_pass()
        light.add_simplify_cfg_pass()
        light.add_instruction_combine_pass()
        steps = [(light, module)]
        for function in module.functions:
            attributes = b" ".join(function.attributes)
            if SCALAR_LOOPS.encode() in attributes and b"alwaysinline" not in attributes:
                steps.append((builder.getFunctionPassManager(), function))

        def optimize() -> Any:
            for passes, part in steps:
                passes.run(part, builder)
            return module

        return optimize

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """LLVM's options are the process's, so they are put back for llvmlite's other users."""
        # VectorCombine aborts on a shuffle of selects that have one condition for all lanes.
        options = {"disable-vector-combine": True}
        if self.triple.startswith("x86"):
            # It turns selects on a loop's critical path into branches, which data mispredicts.
            options["x86-cmov-converter"] = False
        if not self.triple.startswith(("aarch64", "arm64")):
            # To spare registers, it would put interleaved chains one after the other.
            options["enable-misched"] = False
        with COMPILING:  # a target machine, too, serves one thread at a time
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

    def object_code(self, text: str) -> bytes:
        with self.assembling(text) as (optimize, assemble):
            optimize()
            return assemble()

    @contextmanager
    def assembling(self, text: str) -> Iterator[tuple[Callable[[], Any], Callable[[], bytes]]]:
        """Gives the two long steps to object code, which have no use for the GIL."""
        with self._exclusively(), self._parse(text) as module:
            yield self._optimizer(module), functools.partial(self._tuned.emit_object, module)

    def glue_code(self, text: str) -> bytes:
        """Object code that is not worth the time that optimizing it would take."""
        with self.gluing(text) as assemble:
            return assemble()

    @contextmanager
    def gluing(self, text: str) -> Iterator[Callable[[], bytes]]:
        """Gives the long step of `glue_code`."""
        with COMPILING, self._parse(text) as module:
            yield functools.partial(self._quick.emit_object, module)


def _set_options(options: Mapping[str, bool]) -> None:
    for name, value in options.items():
        llvm.set_option("stepwell", f"-{name}={int(value)}")


@functools.cache
def host() -> Machine:
    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _cache_size(level: int, default: int) -> int:
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            found, kind, size = ((cache / name).read_text() for name in ("level", "type", "size"))
            if int(found) == level and not kind.startswith("Instruction"):
                return int(size.strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            break
    return default
