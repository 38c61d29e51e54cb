"""Third-party distributions, found through their entry points."""

import os
import shlex
import subprocess
import sys
import textwrap
from types import ModuleType

import pytest

from stepwell import PluginError
from stepwell.registry import Registry

HEADER = "from stepwell import *\n"
TOY = """
@axiom("toy.double", semantics=lambda x: x * 2)
def double(x):
    return x

@rule(double)
def add_to_itself(new, op):
    return new[op.operands[0]] + new[op.operands[0]]

@hookimpl
def stepwell_axioms():
    return [double]

@hookimpl
def stepwell_phases():
    return [Phase("toy.lower", "", rules=[add_to_itself], removes=["toy"])]
"""


@pytest.fixture
def install(tmp_path):
    def install(distribution, source, name="toy", group="plugins", target=""):
        info = tmp_path / f"{distribution}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.2")
        (info / "entry_points.txt").write_text(
            f"[stepwell.{group}]\n{name} = {distribution}{target}"
        )
        (tmp_path / f"{distribution}.py").write_text(HEADER + textwrap.dedent(source))

    return install


@pytest.fixture
def stepwell(tmp_path):
    def run(*args, stdin="", status=0):
        done = subprocess.run(
            [sys.executable, "-m", "stepwell", *args],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stderr if status else done.stdout

    return run


def test_a_plugin_is_listed_and_takes_part(install, stepwell):
    install("acme", TOY)
    listed = "plugin toy (acme 1.2, acme)\n  axioms: toy.double\n  phases: toy.lower\n"
    assert listed in stepwell("plugins")
    text = "swir 1 func @f(%x: i64) { %y = toy.double(%x) return %y }"
    assert stepwell("run", "-", "21", stdin=text) == "42\n"


@pytest.mark.parametrize("source", ["import no_such_module", "assert False", "raise SystemExit"])
def test_a_plugin_that_fails_to_import_is_named(install, stepwell, source):
    install("acme", source)
    message = stepwell("pipeline", status=1)
    assert "'toy' of acme 1.2 (acme) failed to load" in message
    assert 'add "toy" to `disable`' in message


def test_a_disabled_plugin_is_not_imported(install, stepwell, tmp_path):
    install("acme", "raise RuntimeError")
    (tmp_path / "pyproject.toml").write_text('[tool.stepwell]\ndisable = ["toy"]')
    assert "plugin toy (acme 1.2, acme, disabled)\n" in stepwell("plugins")


def test_a_broken_backend_troubles_only_those_who_choose_it(install, stepwell):
    install("acme", "", group="backends", target=":Missing")
    assert "backend toy (acme 1.2, acme:Missing)" in stepwell("plugins")
    assert "'toy' of acme 1.2" in stepwell("pipeline", "--backend", "toy", status=1)


def test_two_distributions_with_one_name_clash(install, stepwell):
    install("acme", "", name="mem")
    message = stepwell("plugins", status=1)
    assert "both provide 'mem'" in message and "acme 1.2" in message and "stepwell " in message


def test_two_plugins_with_one_axiom_clash(install, stepwell):
    install("acme", TOY)
    install("rival", TOY, name="zoo")
    assert "plugin toy and plugin zoo both define toy.double" in stepwell("plugins", status=1)


def test_a_misspelt_hook_is_named(install, stepwell):
    install("acme", TOY.replace("stepwell_phases", "stepwell_phase"))
    message = stepwell("plugins", status=1)
    assert "plugin toy implements stepwell_phase, but there is no such hook" in message
    assert "did you mean 'stepwell_phases'" in message


def test_the_core_loads_no_plugin_and_no_heavy_library():
    code = "import stepwell, sys; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [name for name in loaded if name.startswith(("stepwell_", "numpy", "llvmlite"))]


def plugin(source):
    module = ModuleType("made")
    exec(HEADER + source, vars(module))
    return module


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def stepwell_axioms(): ...", "plugin toy does not mark stepwell_axioms as a hook"),
        ("@hookimpl\ndef stepwell_rules(phaze): ...", "plugin toy failed to register(.|\n)*phaze"),
        ("@hookimpl\ndef stepwell_phases(): 1 / 0", "toy failed in stepwell_phases: ZeroDivision"),
        ("@hookimpl\ndef stepwell_phases(): return ['a']", "toy failed in stepwell_phases"),
        ("@hookimpl\ndef stepwell_phases(): return Phase('a', '')", "toy failed in stepwell_ph"),
        ("@hookimpl\ndef stepwell_hookspecs(): return int", "toy failed in stepwell_hookspecs"),
        ("@hookimpl\ndef stepwell_types(): return [BOOL]", "the core and plugin toy both define"),
        (TOY.replace('"toy.double"', '"const"'), "the core and plugin toy both define const"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_faulty_hook_is_blamed_on_its_plugin(source, message):
    with pytest.raises(PluginError, match=message):
        Registry({"toy": plugin(source)})


def test_a_misspelt_phase_is_an_error_but_one_of_an_absent_plugin_is_not():
    def with_rules_for(name):
        hook = f"@hookimpl\ndef stepwell_rules(): return {{{name!r}: [add_to_itself]}}"
        return Registry({"toy": plugin(TOY + hook)})

    assert len(with_rules_for("toy.lower").rules_for("toy.lower")) == 1
    assert not with_rules_for("absent.lower").rules_for("toy.lower")
    for name in ("toy.lowre", "toys.lower"):
        with pytest.raises(PluginError, match=r"no phase\nhint: did you mean 'toy.lower'"):
            with_rules_for(name)


def test_rules_that_match_no_phase_are_warned_of(install, tmp_path):
    install(
        "toy", TOY + "@hookimpl\ndef stepwell_rules(phase): return [0] * (phase == 'toy.lowre')"
    )
    command = [sys.executable, "-m", "stepwell", "pipeline"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert "plugin toy has rules for none of the phases" in done.stderr


def test_a_plugin_declares_hooks_for_others():
    owner = plugin("@hookimpl\ndef stepwell_hookspecs(): return specs")
    owner.specs = plugin("@hookspec\ndef stepwell_toy_colours(): ...")
    user = plugin("@hookimpl(optionalhook=True)\ndef stepwell_toy_colours(): return ['red']")
    assert Registry({"a": user, "b": owner}).contributions("stepwell_toy_colours") == {"a": ["red"]}
    Registry({"a": user})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "STEPWELL_API = 0",
            "toy of acme 1.2 is written for API version 0, but this Stepwell has 1",
        ),
        ("REQUIRES = ['arit']", "toy of acme 1.2 requires plugin arit, which is not installed"),
        ("REQUIRES = 'arith'", "toy of acme 1.2 must give a list of plugin names"),
    ],
)
def test_a_plugin_that_does_not_fit_names_both_parties(install, stepwell, line, message):
    install("acme", line)
    assert message in stepwell("plugins", status=1)


CRASHES = """
def run(function, context):
    return 1 // context.options["divisor"]

@hookimpl
def stepwell_phases():
    return [Phase("toy.crash", "", run, always=True, options={"divisor": 1})]
"""


def test_a_crash_leaves_a_reproducer_that_one_command_replays(install, stepwell, tmp_path):
    install("acme", CRASHES)
    message = stepwell(
        "opt", "-", "--option=toy.crash.divisor=0", stdin="swir 1 func @f {}", status=1
    )
    assert "phase toy.crash crashed: ZeroDivisionError" in message
    command = shlex.split(message.rpartition("run: ")[2])
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    replay = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, text=True, env=environment
    )
    assert 'return 1 // context.options["divisor"]' in replay.stderr


def test_a_new_package_is_a_plugin_whose_tests_pass(install, stepwell, tmp_path):
    assert "my-demo/tests/test_my_demo.py" in stepwell("new", "my-demo")
    assert "cannot create my-demo: File exists" in stepwell("new", "my-demo", status=1)
    assert "cannot be a plugin's name" in stepwell("new", "2 fast", status=1)
    assert "already has a plugin 'arith'" in stepwell("new", "arith", status=1)
    package = tmp_path / "my-demo"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path, package], check=True)
    assert "plugin my_demo (my-demo 0.1.0" in stepwell("plugins")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "STEPWELL_PLUGINS": "my_demo"}
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=package, env=environment, check=True)


def test_a_phase_that_runs_out_of_stack_says_what_nests(install, stepwell):
    install("acme", CRASHES.replace('1 // context.options["divisor"]', "run(function, context)"))
    message = stepwell("opt", "-", stdin="swir 1 func @f {}", status=1)
    assert "nests too deeply for phase toy.crash" in message
