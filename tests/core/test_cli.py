import io
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stepwell import Compiler, print_module, testing
from stepwell.cli import main

SAMPLES = Path(__file__).with_name("samples")
COMMAND = [sys.executable, "-m", "stepwell"]
BUNDLED = ["affine", "arith", "buffer", "interp", "llvm", "mem", "numpy", "schedule", "tensor"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_BACKEND", raising=False)
    shutil.copy(SAMPLES / "scale.swir", tmp_path)


@pytest.fixture
def stepwell(capfd, monkeypatch):
    """What the command prints: to stdout if it must succeed, else to stderr."""

    def run(*args, stdin=b"", fails=False):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = main(args)
        out, err = capfd.readouterr()
        assert (status, out if fails else err) == (int(fails), ""), err
        assert "Traceback" not in err
        return err if fails else out

    return run


def identity(type):
    return f"swir 1 func @f(%x: {type}) {{ return %x }}"


def test_plugins(stepwell):
    lines = stepwell("plugins").splitlines()
    listed = {tuple(line.split()[:2]) for line in lines if " (stepwell " in line}
    assert listed >= {("plugin", name) for name in BUNDLED}
    assert listed >= {("backend", "llvm"), ("backend", "interp"), ("frontend", "numpy")}
    assert any(line.startswith("  axioms:") and "arith.add" in line for line in lines)
    assert any(line.startswith("  phases:") and "affine.lower_for" in line for line in lines)


def test_pipeline(stepwell):
    assert stepwell("pipeline").splitlines() == [phase.name for phase in Compiler().pipeline]
    assert stepwell("pipeline", "--backend", "interp") == ""
    Path("pyproject.toml").write_text('[tool.stepwell]\npipeline = ["affine.lower_for"]')
    assert stepwell("pipeline") == "affine.lower_for\n"
    both = stepwell("pipeline", "--pipeline", "affine.lower_index, affine.lower_for")
    assert both == "affine.lower_index\naffine.lower_for\n"


def test_opt_runs_the_pipeline_and_its_output_runs(stepwell):
    lowered = stepwell("opt", "scale.swir")
    assert "affine.for" not in lowered
    assert stepwell("run", "-", "[1, 2]", "3", stdin=lowered) == "[3. 6.]\n9.0\n"


@pytest.mark.parametrize(
    ("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")], ids=["lf", "bom", "cr"]
)
def test_opt_with_no_phases_only_prints(stepwell, mark, newline):
    text = Path("scale.swir").read_text()
    found = stepwell("opt", "-", "--pipeline", "", stdin=mark + text.replace("\n", newline))
    assert found == print_module(testing.parse(text))


def test_an_error_shows_file_line_column_and_caret(stepwell):
    Path("bad.swir").write_text("swir 1\nfunc @f(%x: i64) {\n  %y = arith.nag(%x)\n}\n")
    assert stepwell("opt", "bad.swir", fails=True).splitlines() == [
        "error: bad.swir:3:8: expected the name of an op, found 'arith.nag'",
        "    %y = arith.nag(%x)",
        "         ^",
        "hint: did you mean 'arith.neg'?",
    ]


@pytest.mark.parametrize(
    ("args", "stdin", "message"),
    [
        (["opt", "absent.swir"], "", "cannot read absent.swir: No such file"),
        (["opt", "."], "", "cannot read .: Is a directory"),
        (["opt", "-"], "swir 1".encode("utf-16"), "save it as UTF-8"),
        (["opt", "-"], "", "<stdin>:1:1: expected the header"),
        (["opt", "scale.swir", "--pipeline", "x"], "", "there is no phase 'x'"),
        (["pipeline", "--backend", "lvm"], "", "did you mean 'llvm'"),
        (["run", "-"], "swir 1", "the module has no function"),
        (["run", "-", "1"], identity("vec<i8, 2>"), "which Python cannot handle"),
        (["run", "scale.swir", "1"], "", "@scale takes 2 arguments, not 1"),
        (["run", "scale.swir", "[[1]]", "2"], "", "has shape [1, 1], not [?]"),
        (["run", "scale.swir", "[1, [2]]", "2"], "", "cannot read the argument '[1, [2]]'"),
        (["run", "scale.swir", "absent.npy", "2"], "", "No such file"),
        (["run", "scale.swir", "[]", "2"], "", "raised ValueError: cannot scale 0 elements"),
        (["run", "scale.swir", "[1]", "2", "--pipeline", ""], "", "scale.swir:11:10: no phase"),
    ],
)
def test_faults_are_reported(stepwell, args, stdin, message):
    assert message in stepwell(*args, stdin=stdin, fails=True)


@pytest.mark.parametrize("args", [[], ["opt"], ["opt", "a", "b"], ["run", "a", "--bakend", "x"]])
def test_misuse_shows_the_usage(args, capfd):
    with pytest.raises(SystemExit, match="2"):
        main(args)
    assert capfd.readouterr().err.startswith("usage: stepwell")


@pytest.mark.parametrize("backend", ["llvm", "interp"])
def test_run_on_a_npy_file_with_options_anywhere(stepwell, backend):
    np.save("x.npy", np.array([1, 2, 3], ">i4"))
    assert stepwell("run", "scale.swir", "x.npy", "--backend", backend, "-2") == (
        "[-2. -4. -6.]\n-12.0\n"
    )


def test_run_prints_every_element_and_digit(stepwell):
    np.save("x.npy", np.full(2000, 1 / 3))
    found = stepwell("run", "--backend", "interp", "scale.swir", "x.npy", "1")
    assert found.count(repr(1 / 3)) == 2000


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:20], lambda _: b""])
def test_a_damaged_npy_file(stepwell, damage):
    np.save("x.npy", np.ones(3))
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    assert "cannot read the argument 'x.npy'" in stepwell(
        "run", "scale.swir", "x.npy", "1", fails=True
    )


@pytest.mark.parametrize(
    ("type", "text", "shown"),
    [
        ("f64", "-1e-3", "-0.001"),
        ("f64", "-.5", "-0.5"),
        ("f64", "-inf", "-inf"),
        ("f64", "nan", "nan"),
        ("f32", "0.1", "0.1"),
        ("c64", "-1+2j", "(-1+2j)"),
        ("c128", "3", "(3+0j)"),
        ("tensor<c128, [2]>", "[1j, 2]", "[0.+1.j 2.+0.j]"),
        ("i8", "-128", "-128"),
        ("i64", "9007199254740993", "9007199254740993"),
        ("u64", str(2**64 - 1), str(2**64 - 1)),
        ("index", "-0x10", "-16"),
        ("bool", "true", "True"),
        ("bool", "False", "False"),
    ],
)
def test_literals(stepwell, type, text, shown):
    assert stepwell("run", "--backend=interp", "-", text, stdin=identity(type)) == shown + "\n"


@pytest.mark.parametrize(
    ("type", "text"),
    [
        *[("i8", "128"), ("u8", "-1"), ("i64", "1.5"), ("i64", "nan"), ("i64", str(2**63))],
        *[("bool", "2"), ("f32", "1e300"), ("f64", "1j"), ("f64", "None"), ("f64", "'1'")],
        *[("f64", "1,5"), ("f64", "x"), ("f64", ""), ("f64", "1+"), ("i64", "9" * 30)],
        *[("c64", "1e300"), ("c64", "1e300j"), ("c64", "1e999+1e300j"), ("i64", "1j")],
    ],
)
def test_a_literal_is_never_silently_changed(stepwell, type, text):
    assert f"the argument {text!r}" in stepwell("run", "-", text, stdin=identity(type), fails=True)


def test_a_check_that_names_system_exit_is_still_a_failure(stepwell):
    text = 'swir 1 func @f(%c: bool) { check(%c) [error="SystemExit"] }'
    assert "raised SystemExit" in stepwell("run", "-", "false", stdin=text, fails=True)


def test_a_crash_in_native_code_is_an_error():
    text = "swir 1 func @f(%a: i64) { %x = llvm.peek(%a) : i64 return %x }"
    done = subprocess.run([*COMMAND, "run", "-", "8"], input=text, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: the program ended without a result (Segmentation")


def test_an_endless_program_can_be_interrupted():
    Path("spin.swir").write_text("""swir 1 func @f(%out: i64, %byte: i64, %c: bool) {
        %text = llvm.scratch [words=1]
        llvm.poke(%text, %byte)
        extern(%out, %text, %out) [symbol="write"]
        loop { llvm.pause yield %c }
    }""")
    command = [*COMMAND, "run", "spin.swir", "1", "33", "true"]
    # A background job ignores SIGINT and would pass that on, whereas a handler is not inherited.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        assert process.stdout.read(1) == b"!"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130


def test_a_closed_pipe_is_no_error():
    command = [*COMMAND, "opt", "scale.swir"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
