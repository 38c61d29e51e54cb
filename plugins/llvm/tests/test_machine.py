"""Code for processors other than the one at hand."""

import sys

import pytest

from stepwell import CompileError, Compiler, Module, build_function
from stepwell.structure import check
from stepwell_arith.types import F32, I64, VectorType
from stepwell_llvm.emitter import Emitter
from stepwell_llvm.heap import Heap
from stepwell_llvm.machine import Machine, host
from stepwell_llvm.pool import Pool
from stepwell_mem import axioms as mem

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MACHINES = {
    "avx512": ((X86, "skylake-avx512", "+avx,+avx2,+avx512f,+avx512bw"), 64, "%zmm"),
    "avx2": ((X86, "haswell", "+avx,+avx2"), 32, "%ymm"),
    "sse2": ((X86, "x86-64", "+sse2"), 16, "mulps"),
    "neon": ((ARM, "neoverse-n1", "+neon"), 16, ".4s"),
}


def emitted(functions, machine):
    compiler = Compiler()
    module = compiler.lower(Module(tuple(functions)))
    return Emitter(module, compiler.backend.rules, machine.triple).text()


@pytest.mark.parametrize(("description", "width", "mark"), MACHINES.values(), ids=MACHINES)
def test_vectors_have_the_machines_width(description, width, mark):
    def square(p, q, count):
        check.emit(count > 0, count, error="ValueError", message="{}")
        whole = mem.load(p, type=VectorType(F32, width // 4))
        mem.store.emit(q, whole * whole * mem.load(q, count, type=whole.type), count)

    machine = Machine(*description)
    assert machine.target.vector_bytes == width
    text = emitted([build_function("f", [*[mem.PointerType(F32)] * 2, I64], square)], machine)
    assert mark in machine.assembly(text)
    assert machine.object_code(text).startswith(b"\x7fELF")


@pytest.mark.parametrize(("name", "spin"), [("avx512", "pause"), ("neon", "isb")])
def test_the_runtime_compiles(name, spin):
    machine = Machine(*MACHINES[name][0])
    pool = Pool(lambda: 4, machine.triple, is_interruptible=True)
    assert spin in machine.assembly(emitted([*Heap().functions(), *pool.functions()], machine))


def test_text_that_llvm_rejects_is_an_error():
    with pytest.raises(CompileError, match="LLVM rejects"):
        host().object_code("define nonsense")


def test_a_tail_of_one_lane_that_selects_does_not_abort_llvm():
    host().optimized("""
    define <1 x float> @f(<1 x float> %a, <1 x float> %b, <1 x float> %c) {
      %x = shufflevector <1 x float> %a, <1 x float> poison, <32 x i32> zeroinitializer
      %y = shufflevector <1 x float> %b, <1 x float> poison, <32 x i32> zeroinitializer
      %z = shufflevector <1 x float> %c, <1 x float> poison, <32 x i32> zeroinitializer
      %less = fcmp olt <32 x float> %x, %y
      %nan = fcmp uno <32 x float> %x, %x
      %lesser = select <32 x i1> %less, <32 x float> %x, <32 x float> %y
      %least = select <32 x i1> %nan, <32 x float> %x, <32 x float> %lesser
      %gap = fsub <32 x float> %z, %least
      %first = shufflevector <32 x float> %gap, <32 x float> poison, <1 x i32> zeroinitializer
      ret <1 x float> %first
    }""")


def test_a_free_threaded_python_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "abiflags", "t")
    with pytest.raises(CompileError, match="free-threaded build"):
        Compiler().compile(Module((build_function("same", [I64], lambda x: x),)))
