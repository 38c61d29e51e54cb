"""Composite ops as people write them in text, rightly and wrongly."""

import numpy as np
import pytest

from stepwell import IRError, testing

HEADER = """swir 1
func @main(%x: tensor<f64, [2, 3]>, %i: tensor<i64, [4]>, %v: f64, %n: index) {
  %two = const [value=2] : index
  %three = const [value=3] : index
"""
ADD = "{ |%a: f64, %b: f64| %c = arith.add(%a, %b) yield %c }"
ROWS = "{ |%r: index, %k: index| yield %r, %k }"
SUM = "tensor.map_reduce(%two, %three, %x, %v)"


def parse(op):
    return testing.parse(f"{HEADER}  %y = {op}\n  return %y\n}}")


X, PICKS = np.arange(6.0).reshape(2, 3), np.array([1, 0, -1, 0])
RIGHT = {
    f"{SUM} [shape=[?], reduced=1] {ROWS} {ADD}": X.sum(1) + 5,
    "tensor.splat(%v, %two) : tensor<f64, [?]>": np.full(2, 5.0),
    "tensor.broadcast(%x, %n, %two, %three) : tensor<f64, [?, ?, 3]>": X[None],
    'tensor.pad(%x) [widths=[[0, 0], [1, 0]], mode="wrap"]': X[:, [2, 0, 1, 2]],
    "tensor.gather(%x, %i) [axis=1]": X[:, PICKS],
    f"tensor.scan(%x) [axis=1] {ADD}": X.cumsum(1),
}


@pytest.mark.parametrize("op", RIGHT)
def test_values(op):
    args = X, PICKS, np.float64(5), np.int64(1)
    phases = ["tensor.decompose", "tensor.fuse", "tensor.lower_to_mem"]
    module = testing.assert_keeps_meaning(parse(op), phases, *args)
    testing.assert_same(RIGHT[op], testing.run(module, *args))


WRONG = {
    "tensor.literal [data=[1.0]] : tensor<f64, [2]>": "one value for each element",
    "tensor.literal [data=[1.0]] : tensor<f64, [?]>": "constant extents",
    "tensor.splat(%v, %n) : tensor<f64, [2]>": "needs the constant 2",
    "tensor.broadcast(%x, %three) : tensor<f64, [3]>": "cannot stretch",
    'tensor.pad(%x) [widths=[[1, 1]], mode="edge"]': "for each axis",
    'tensor.pad(%x) [widths=[[1, 1], [1, 1]], mode="constant"]': "constant mode",
    "tensor.concat(%x, %i) [axis=0]": "element types differ",
    "tensor.gather(%x, %i, %i) [axis=1]": "no axis 2",
    "tensor.scatter(%x, %x, %i) [axis=0]": "shapes differ",
    "tensor.scan(%x) [axis=0] { |%a: f64| yield %a }": "must take",
    f"{SUM} [shape=[3], reduced=1] {ROWS} {ADD}": "needs the constant 3",
    f"{SUM} [shape=[2], reduced=1, orders=[[1]]] {ROWS} {ADD}": "each parallel dim once",
    f"{SUM} [shape=[2], reduced=1, merge=true] {ADD}": "a region for each input",
    f"{SUM} [shape=[2], reduced=2] {ROWS} {ADD}": "no initial value",
}


@pytest.mark.parametrize("op", WRONG)
def test_faults_have_a_place_and_a_cause(op):
    with pytest.raises(IRError, match=WRONG[op]) as caught:
        parse(op)
    assert caught.value.location.line == 5
