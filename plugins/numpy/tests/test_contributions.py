import sys
from types import SimpleNamespace

import numpy as np
import pytest

import stepwell
from stepwell_arith import axioms as arith
from stepwell_numpy.contributions import FunctionTable


def test_a_dotted_name_counts_once_its_module_is_imported(monkeypatch):
    table = FunctionTable({"toy": {"imported.later.size": abs}})
    assert len not in table
    monkeypatch.setitem(sys.modules, "imported.later", SimpleNamespace(size=len))
    assert len in table and table[len] is abs


def test_an_axiom_stands_for_a_ufunc_only_in_its_own_table():
    def negate(x):
        return np.spacing(x, out=x)

    compiled = stepwell.jit(negate)
    compiled.frontend.table = FunctionTable({"toy": {"numpy.spacing": arith.neg}})
    x = np.ones(3)
    assert compiled(x) is x and x.tolist() == [-1, -1, -1]
    assert stepwell.jit(negate)(np.ones(1)) == 2.0**-52


def test_an_axiom_stands_for_nothing_else():
    with pytest.raises(stepwell.PluginError, match=r"arith\.neg cannot stand for .* no ufunc"):
        FunctionTable({"toy": {len: arith.neg}})


def test_two_plugins_cannot_give_one_function():
    table = FunctionTable({"one": {len: abs}, "other": {"builtins.len": abs}})
    with pytest.raises(stepwell.PluginError, match="plugin one and plugin other both compile len"):
        table.__contains__(len)
