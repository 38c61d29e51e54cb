"""Object files for C: built into programs by the system's compiler, and run with no Python."""

import ctypes
import platform
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell import CompileError, ConfigError, StepwellError
from stepwell.cli import main

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

MATMUL = Path(__file__).parents[2] / "examples/matmul.swir"
EXAMPLE = Path(__file__).parents[2] / "examples/export"
PRELUDE = "".join(
    f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "unistd", "complex", "sys/wait")
)
BIAS = np.array([10.0, 20.0])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output_of(body, *objects, **environment):
    includes = "".join(f'#include "{name}.h"\n' for name in objects)
    Path("main.c").write_text(f"{PRELUDE}{includes}int main(void) {{\n{body}\n}}\n")
    files = ["main.c", *(f"{name}.o" for name in objects)]
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", *files, "-lm", "-pthread"], check=True)
    return subprocess.check_output(
        ["./a.out"], env=environment, text=True, timeout=300
    ).splitlines()


def test_the_command_writes_what_c_can_call():
    assert main(["compile", str(MATMUL), "-o", "product.o"]) == 0
    body = """
    double a[] = {1, 2, 3, 4, 5, 6};
    matmul_result0 c;
    stepwell_error error;
    if (matmul(a, 2, 3, a, 3, 2, &c, NULL)) return 1;
    printf("%ld %ld: %g %g %g %g\\n", c.shape[0], c.shape[1],
           c.data[0], c.data[1], c.data[2], c.data[3]);
    matmul_free(c.data);
    printf("%d\\n", matmul(a, 2, 3, a, 2, 3, &c, &error) == STEPWELL_VALUE_ERROR);
    printf("%d\\n", matmul(a, -2, 3, a, 3, 2, &c, &error) == STEPWELL_BAD_ARGUMENTS);"""
    assert output_of(body, "product") == ["2 2: 22 28 49 64", "1", "1"]


def pick(x, default, out, times):
    """Its parameters have names that C reserves."""
    assert times >= 0, '100% "wrong" */'
    out += x[default] + BIAS
    return out, np.zeros(times).sum() + len(x), 7 // times, None, 2.5


def test_errors_are_statuses_with_messages():
    stepwell.jit(pick).export("pick.o", (np.ones((3, 2), np.float32), 0, np.ones(2), 1))
    body = """
    float x[] = {1, 2, 3, 4};
    double out[] = {0, 0}, bias[] = {100, 200}, length, constant;
    int64_t quotient, cases[][2] = {{-1, 2}, {5, 1}, {0, -1}, {0, 0}};
    stepwell_error e;
    for (int i = 0; i < 4; i++) {
        int status = pick(x, 2, 2, cases[i][0], out, 2, cases[i][1], bias, 2,
                          &length, &quotient, &constant, &e);
        if (status) printf("%d %s\\n", status, e.message);
        else printf("%g %g %g %ld %g\\n", out[0], out[1], length, quotient, constant);
    }
    printf("%d\\n", pick(x, 2, 2, 0, out, 2, 1, out, 2, &length, &quotient, &constant, NULL));"""
    assert output_of(body, "pick") == [
        "103 204 2 3 2.5",
        "3 IndexError: index 5 is out of bounds for axis 0 with size 2",
        '8 AssertionError: 100% "wrong" */',
        "6 ZeroDivisionError: integer division or modulo by zero",
        "1",
    ]


def test_two_objects_run_on_threads_also_after_a_fork():
    def waves(x):
        return np.sin(x)

    def huge(n):
        return np.ones(n)

    stepwell.jit(waves).export("waves.o", (np.ones(9),), threads=4)
    stepwell.jit(huge).export("huge.o", (9,), threads=4)
    body = """
    int n = 1 << 20, status;
    double *x = calloc(n, 8);
    x[n - 1] = 1;
    for (int turn = 0; turn < 2; turn++) {
        waves_result0 y;
        huge_result0 z;
        char line[99];
        if (waves(x, n, &y, NULL) || huge(n, &z, NULL)) return 1;
        printf("%.6f %g %d\\n", y.data[n - 1], z.data[n - 1], huge(1L << 50, &z, NULL));
        FILE *file = fopen("/proc/self/status", "r");
        while (fgets(line, sizeof line, file)) if (sscanf(line, "Threads: %d", &status)) break;
        printf("%d\\n", status);
        fflush(stdout);
        if (!turn && fork()) return wait(&status), status;
    }"""
    lines = output_of(body, "waves", "huge", STEPWELL_NUM_THREADS="3")
    assert lines == ["0.841471 1 2", "3"] * 2


def relax(u, steps, flag, z):
    total = 0
    for _ in range(steps):
        u, total = u * 0.5, total + u[0, 0]
    return u, total, not flag, z * 2


def test_results_that_depend_on_a_loop_and_scalars_of_each_kind():
    example = np.ones((2, 3), order="F"), 1, True, 1j
    stepwell.jit(relax).export("relax.o", example, fixed_shapes=True)
    body = """
    double u[] = {8, 2, 3, 4, 5, 6}, total;
    double _Complex z = 1 + 2 * I, w;
    bool flag;
    for (int steps = 0; steps < 3; steps += 2) {
        relax_result0 v;
        if (relax(u, steps, steps, &z, &v, &total, &flag, &w, NULL) || v.data == u) return 1;
        printf("%g %ld %ld %g %d %g\\n", v.data[5], v.strides[0], v.strides[1],
               total, flag, cimag(w));
        relax_free(v.data);
    }"""
    assert output_of(body, "relax") == ["6 1 2 0 1 4", "1.5 1 2 12 0 4"]


def test_the_example_builds_and_runs():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    runpy.run_path("build.py", run_name="__main__")
    subprocess.run(["cc", "main.c", "softmax.o", "-lm", "-pthread"], check=True)
    assert subprocess.check_output(["./a.out"], text=True).startswith("0.0900 0.2447 0.6652")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
@pytest.mark.parametrize(("cpu", "registers"), [("x86-64", {"xmm"}), ("haswell", {"xmm", "ymm"})])
def test_a_named_processor_gets_its_own_vectors(cpu, registers):
    stepwell.jit(lambda x: np.exp(x).sum()).export("f.o", (np.ones(9),), name="total", cpu=cpu)
    subprocess.run(["cc", "-shared", "f.o", "-o", "f.so", "-lm", "-pthread"], check=True)
    x, found = np.linspace(0, 1, 99), ctypes.c_double()
    total = ctypes.CDLL(Path("f.so").absolute()).total
    assert total(x.ctypes, ctypes.c_int64(99), ctypes.byref(found), None) == 0
    assert found.value == pytest.approx(np.exp(x).sum())
    if shutil.which("objdump"):
        listing = subprocess.check_output(["objdump", "-d", "f.o"], text=True)
        assert {name for name in ("xmm", "ymm", "zmm") if name in listing} == registers


def test_another_architecture():
    triple = "aarch64-unknown-linux-gnu"
    assert (
        main(["compile", str(MATMUL), "-o", "f.o", "--cpu", "neoverse-n1", "--triple", triple]) == 0
    )
    assert Path("f.o").read_bytes()[18] == 183  # ELF's number for 64-bit Arm


@pytest.mark.parametrize(
    ("function", "options", "error", "cause"),
    [
        (lambda x: np.sort(x), {}, CompileError, "calls Python"),
        (lambda x: [x[1:]], {}, CompileError, "gives only numbers"),
        (lambda x: "text", {}, CompileError, "result of type str"),
        (lambda x: x if x[0] else 1, {}, CompileError, "depends on a branch"),
        (lambda x: -x, {"name": "free"}, CompileError, "cannot name"),
        (lambda x: -x, {"name": "f(); int g"}, CompileError, "cannot name"),
        (lambda x: -x, {"cpu": "abacus"}, ConfigError, "no processor 'abacus'"),
        (lambda x: -x, {"triple": "x86_64-*/"}, ConfigError, "triple"),
        (lambda x: -x, {"threads": 0}, ConfigError, "threads"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(function, options, error, cause):
    with pytest.raises(error, match=cause):
        stepwell.jit(function).export("f.o", (np.ones(3),), **options)
    assert not list(Path().iterdir())


def test_only_its_own_header_is_overwritten():
    negate = stepwell.jit(lambda x: -x)
    for _ in range(2):
        assert negate.export("f.o", (1.0,)) == (Path("f.o"), Path("f.h"))
    Path("f.h").write_text("int mine;")
    with pytest.raises(StepwellError, match="Stepwell did not write it"):
        negate.export("f.o", (1.0,))
    assert Path("f.h").read_text() == "int mine;"
    with pytest.raises(StepwellError, match="cannot write"):
        negate.export("missing/f.o", (1.0,))
