"""Describe a processor from its name in LLVM.

llvmlite cannot list a named processor's features, and LLVM may end the process on a name that it
does not know. So another process compiles a few vector operations, and the assembly shows.
"""

from __future__ import annotations

import re
import subprocess
import sys
from dataclasses import replace

from stepwell import ConfigError, Target
from stepwell.backend import Processor
from stepwell_llvm.cores import MOST_THREADS
from stepwell_llvm.machine import Machine, host

_PROBE = """
import sys
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2])
print(machine.emit_assembly(llvm.parse_assembly(f'target triple = "{sys.argv[1]}"' + sys.argv[3])))
"""
_OPERATIONS = """
define <16 x float> @a(<16 x float> %x) { %y = fadd <16 x float> %x, %x  ret <16 x float> %y }
define <64 x i8> @b(<64 x i8> %x) { %y = add <64 x i8> %x, %x  ret <64 x i8> %y }
define float @c(float %x) {
  %y = call float @llvm.fma.f32(float %x, float %x, float %x)  ret float %y
}
"""
_SIGNS = {
    "avx": r"vaddps",
    "avx2": r"vpaddb.*[yz]mm",
    "fma": r"vfmadd\d",
    "avx512f": r"vaddps.*zmm",
    "avx512bw": r"vpaddb.*zmm",
}
_ARCHITECTURES = ("x86_64", "aarch64", "arm64")


def machine_for(processor: Processor) -> Machine:
    cpu, triple, threads = processor
    if threads is not None and not (type(threads) is int and 1 <= threads <= MOST_THREADS):
        raise ConfigError(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    if cpu in (None, "native") and triple is None:
        machine = Machine(host().triple, host().cpu, host().features)
    else:
        triple = triple or host().triple
        cpu = cpu or ("x86-64" if triple.startswith("x86") else "generic")
        machine = Machine(triple, cpu, _features(triple, cpu))
        machine.target = replace(machine.target, l1_cache=Target.l1_cache, l2_cache=Target.l2_cache)
    machine.target = replace(machine.target, threads=threads or machine.target.threads)
    return machine


def _features(triple: str, cpu: str) -> str:
    is_plain = re.fullmatch(r"[\w.-]+", triple, re.ASCII) and "windows" not in triple
    if not is_plain or triple.partition("-")[0] not in _ARCHITECTURES:
        hint = "it takes x86-64 and 64-bit Arm with POSIX threads, as in aarch64-unknown-linux-gnu"
        raise ConfigError(f"Stepwell cannot compile for the triple {triple!r}", hint=hint)
    found = None
    if re.fullmatch(r"[\w.-]+", cpu, re.ASCII) and cpu != "help":
        command = [sys.executable, "-P", "-c", _PROBE, triple, cpu, _OPERATIONS]
        found = subprocess.run(command, capture_output=True, text=True, check=False)
    if found is None or found.returncode or "not a recognized processor" in found.stderr:
        hint = (
            "names are as for clang's -mcpu: x86-64-v3, znver4, neoverse-n1; Arm needs its triple"
        )
        raise ConfigError(f"LLVM knows no processor {cpu!r} for {triple}", hint=hint)
    return ",".join(f"+{name}" for name, sign in _SIGNS.items() if re.search(sign, found.stdout))
