"""What a plugin's author sees of the pipeline, and of a phase that is at fault."""

import io
import re

import numpy as np
import pytest

import stepwell
from stepwell import Compiler, ConfigError, Phase, PluginError, Settings, axiom, rule, testing
from stepwell.cli import main
from stepwell.phase import apply_rules_until_settled
from stepwell_arith import axioms as arith
from stepwell_arith.types import F32, I64

TEXT = """swir 1
func @f(%x: i64) {
  %zero = const [value=0] : i64
  %same = arith.add(%x, %zero) : i64
  %i = affine.from_int(%same) : index
  return %i
}
"""


@pytest.fixture
def opt(tmp_path, capsys):
    def run(*flags, text=TEXT):
        (tmp_path / "f.swir").write_text(text)
        assert (
            main(
                [
                    "opt",
                    str(tmp_path / "f.swir"),
                    "--pipeline",
                    "normalize,affine.lower_index",
                    *flags,
                ]
            )
            == 0
        )
        return capsys.readouterr()

    return run


def test_ir_before_and_after(opt):
    shown = opt("--print-before", "all", "--print-after", "normalize").err
    headings = re.findall(r"^// (.*)", shown, re.M)
    assert headings == ["before normalize", "after normalize", "before affine.lower_index"]
    assert shown.count("arith.add") == 1


def test_changes_leave_out_lines_that_were_only_renumbered(opt):
    changed = re.findall(r"^[-+].*", opt("--print-changes", "normalize").err, re.M)
    assert changed == ["-  %1 = const [value=0] : i64", "-  %2 = arith.add(%0, %1) : i64"]


def test_times_and_rules(opt):
    shown = opt("--time", "--rules").err
    assert re.findall(r"ms  (.*)", shown) == ["normalize", "affine.lower_index"]
    assert "1 x   normalize: drop_identity" in shown
    assert "1 x   affine.lower_index: lower_arithmetic" in shown


def test_the_page_stands_alone_and_keeps_text_as_text(opt):
    page = opt("--html", text=TEXT.replace("@f", '@"</title><script>"')).out
    assert page.startswith("<!doctype html>")
    assert "<script>" not in page
    assert not re.search("src=|href=", page)
    assert re.findall(r"<summary>([\w.]+)", page) == ["input", "normalize", "affine.lower_index"]


def halve(x):
    return x * 0.5


def test_debugging_from_python():
    with stepwell.debug(print_after="tensor.fuse", time=True, file=(shown := io.StringIO())):
        stepwell.jit(halve)(np.ones(3))
    assert "// after tensor.fuse\nswir 1" in shown.getvalue()
    assert "ms  schedule.expand" in shown.getvalue()
    with stepwell.debug(print_after="fuse"), pytest.raises(ConfigError, match="no phase 'fuse'"):
        stepwell.jit(halve)(np.ones(3))


def test_explain_shows_the_source_on_its_page():
    explanation = stepwell.jit(halve).explain(np.ones(300))
    assert re.search(r"test_debugging.py:\d+: kernel over 300, \d+ lanes", str(explanation))
    assert "return x * 0.5" in explanation.html()


def lower_with(phase):
    compiler = Compiler(Settings(pipeline=()), verifies=True)
    compiler.pipeline = [phase]
    compiler.lower(compiler.parse(TEXT, "f.swir"))


def test_an_ill_typed_op_names_the_phase_the_operand_and_the_line():
    @rule(arith.add)
    def mix(new, op):
        return arith.add(new[op.operands[0]], arith.constant(1, F32))

    with pytest.raises(PluginError) as caught:
        lower_with(Phase("toy.mix", "", rules=[mix], looks_at=["arith"]))
    assert str(caught.value).startswith("f.swir:4:11: phase toy.mix built an invalid op: arith.add")
    assert "expected i64, found f32 in operand 1" in str(caught.value)


def test_rules_that_undo_each_other_are_named():
    @rule(arith.add)
    def to_difference(new, op):
        return new[op.operands[0]] - 1

    @rule(arith.sub)
    def to_sum(new, op):
        return new[op.operands[0]] + 1

    rules = [to_difference, to_sum]
    phase = Phase("toy.spin", "", apply_rules_until_settled, rules, looks_at=["arith"])
    with pytest.raises(
        PluginError, match=r"toy\.spin: a rewrite never settles: to_difference and to_sum"
    ):
        lower_with(phase)
    lower_with(Phase("toy.once", "", apply_rules_until_settled, rules[:1], looks_at=["arith"]))


def test_a_normalizer_that_never_declines_is_named():
    @axiom("toy.pair")
    def pair(x, y):
        return x

    @pair.normalizer
    def swap(op):
        return pair(*op.operands[::-1])

    with pytest.raises(PluginError, match=r"never settles: swap of toy\.pair"):
        testing.module_of([I64, I64], pair)
