import re

import numpy as np
import pytest

import stepwell
from stepwell import CompileError, Compiler, ConfigError, Settings
from stepwell.config import load_settings


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.delenv("STEPWELL_BACKEND", raising=False)

    def load(text, **arguments):
        (tmp_path / "pyproject.toml").write_bytes(text.encode())
        return load_settings(tmp_path, **arguments)

    return load


def phases(settings):
    return [phase.name for phase in Compiler(settings).pipeline]


def test_precedence(configured, monkeypatch):
    text = '[tool.stepwell]\nbackend = "file"'
    assert configured("").backend == "llvm"
    assert configured(text, backend=None).backend == "file"
    monkeypatch.setenv("STEPWELL_BACKEND", "")
    assert configured(text).backend == "file"
    monkeypatch.setenv("STEPWELL_BACKEND", "environment")
    assert configured(text).backend == "environment"
    assert configured(text, backend="argument").backend == "argument"


def test_only_the_nearest_file_counts(configured, tmp_path):
    configured('[tool.stepwell]\nbackend = "interp"')
    (tmp_path / "a/b").mkdir(parents=True)
    assert load_settings(tmp_path / "a/b").backend == "interp"
    (tmp_path / "a/pyproject.toml").write_text('[project]\nname = "other"')
    assert load_settings(tmp_path / "a/b").backend == "llvm"
    assert load_settings(tmp_path / "a/../c").backend == "interp"


def test_a_file_saved_on_windows(configured):
    assert configured('\ufeff[tool.stepwell]\r\nbackend = "interp"\r\n').backend == "interp"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('bakend = "llvm"', "bakend: there is no such setting\nhint: did you mean 'backend'?"),
        ("backend = 3", "backend: expected a name, found 3"),
        ('disable = "mem"', "disable: expected a list of phase or plugin names, found 'mem'"),
        ("pipeline = [1]", "pipeline: expected a list of phase names"),
        ("phases = {size = 1}", "phases: expected one table of options per phase"),
        ("phases.mem.sroa.size = 1", 'hint: write [tool.stepwell.phases."mem.sroa"]'),
        ('phases."no.such".size = 1', "phases: there is no phase 'no.such'"),
        ('pipeline = ["affine.lower_fro"]', "did you mean 'affine.lower_for'?"),
        ('disable = ["afine"]', "did you mean 'affine'?"),
        ("backend = llvm", "(at line 2, column 11)"),
    ],
)
def test_a_fault_names_the_file_and_the_key(configured, tmp_path, line, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        Compiler(configured(f"[tool.stepwell]\n{line}"))
    assert str(caught.value).startswith(str(tmp_path / "pyproject.toml"))


def test_the_section_must_be_a_table(configured):
    with pytest.raises(ConfigError, match="must be a table"):
        configured("[[tool.stepwell]]")


@pytest.mark.parametrize("pipeline", [["no.such"], "affine.lower_for"])
def test_a_fault_in_an_argument_is_not_blamed_on_the_file(configured, pipeline):
    with pytest.raises(ConfigError, match=r"^pipeline: "):
        Compiler(configured("[tool.stepwell]\npipeline = []", pipeline=pipeline))


def test_a_setting_cannot_name_code_to_import():
    with pytest.raises(ConfigError, match=r"nothing in stepwell\.backends is named"):
        Compiler(Settings(backend="stepwell_interp.backend:InterpBackend"))


def test_a_pipeline_is_taken_as_given(configured):
    order = ["affine.lower_for", "affine.lower_index", "affine.lower_for"]
    text = f"[tool.stepwell]\npipeline = {order}"
    assert phases(configured(text)) == order
    assert phases(configured(text, pipeline=[])) == []


def test_disabling_a_phase_keeps_the_others_in_order():
    expected = [name for name in phases(Settings()) if name != "affine.lower_index"]
    assert phases(Settings(disable=("affine.lower_index",))) == expected


ABOVE_AFFINE = ("buffer", "schedule", "tensor", "llvm", "numpy")


def test_a_plugin_that_another_requires_cannot_be_disabled_alone():
    with pytest.raises(ConfigError, match=r"plugin buffer of stepwell .* requires plugin affine"):
        Compiler(Settings(disable=("affine",)))


def test_only_the_chosen_plugins_and_what_they_require_are_loaded():
    compiler = Compiler(Settings(backend="interp", plugins=("buffer",)))
    assert list(compiler.registry.plugins) == ["affine", "arith", "buffer", "mem"]
    with pytest.raises(ConfigError, match=r"1:18: tensor\.empty needs plugin tensor, which is dis"):
        compiler.parse("swir 1 func @f { tensor.empty }")
    with pytest.raises(ConfigError, match="did you mean 'buffer'"):
        Compiler(Settings(plugins=("bufer",)))


def test_leaving_out_a_plugin_that_lowers_is_not_blamed_on_a_later_phase(monkeypatch):
    monkeypatch.setenv("STEPWELL_PLUGINS", "numpy,llvm")
    with pytest.raises(CompileError, match=r"(?s)lowers buffer\.map.*not loaded.*schedule"):
        stepwell.jit(lambda x: x + 1)(np.ones(4))


def test_a_phase_that_is_off_by_default_can_be_enabled():
    assert "normalize" not in phases(Settings())
    assert sorted(phases(Settings(enable=("normalize",)))) == sorted(
        ["normalize", *phases(Settings())]
    )


def test_disabling_a_plugin_removes_its_phases_and_axioms():
    settings = Settings(backend="interp", disable=("affine", "affine.lower_for", *ABOVE_AFFINE))
    names = [*phases(settings), *Compiler(settings).registry.axioms]
    assert not [name for name in names if name.startswith("affine.")]


def test_a_backend_whose_plugin_is_disabled():
    with pytest.raises(ConfigError, match="needs the llvm plugin, which is disabled"):
        Compiler(Settings(disable=("llvm",)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 50_000 + "b = 1", "more than 256 parts"),
        ("#" * (5 << 20), "larger than 4 MiB"),
        ("a = " + "[" * 50_000, "recursion"),
        ("[tool.stepwell]\nbackend = 0x" + "f" * 5000, "found <int instance with roughly"),
    ],
    ids=["key", "file", "nesting", "number"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, text, cause):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_settings(tmp_path)
