"""A call to Python means the same at every level."""

import numpy as np
import pytest

from stepwell import CompileError, Compiler
from stepwell.config import Settings
from stepwell.convention import Convention
from stepwell.testing import assert_same, lower, parse, round_trip

TEXT = """swir 1
func @main(%x: tensor<f32, [?, 2]>, %flag: bool, %k: i8) {
  %big, %any, %n = tensor.callback(%x, %flag, %k) [callback="pick",
      results=[tensor<f32, [?]>, bool, i8]] : tensor<f32, [?]>, bool, i8
  %twice = tensor.callback(%big) [callback="double", results=[tensor<f32, [?]>]] : tensor<f32, [?]>
  tensor.callback [callback="nothing"]
  return %twice, %any, %n
}
""".replace(",\n      ", ", ")
PHASES = ["tensor.lower_to_mem", "buffer.free", "buffer.lower_ptr", "affine.lower_index"]
PHASES += ["mem.add_mem"]
CALLBACKS = {
    "pick": lambda x, flag, k: (x[x > k], ~flag, -k),
    "double": lambda x: (x[::-1] * 2,),
    "nothing": lambda: (),
}
ARGS = np.arange(6, dtype=np.float32).reshape(3, 2), np.False_, np.int8(2)


def run(module, backend, callbacks):
    plain = Convention.plain(module.main)
    convention = Convention(plain.params, plain.result, callbacks=callbacks)
    compiler = Compiler(Settings(backend=backend), verifies=True)
    return compiler.load(module, convention)(None)(*ARGS)


@pytest.mark.parametrize("backend", ["interp", "llvm"])
@pytest.mark.parametrize("depth", range(len(PHASES) + 1))
def test_every_level(backend, depth):
    module = round_trip(lower(parse(TEXT), *PHASES[:depth]))
    assert_same((np.float32([10, 8, 6]), np.True_, np.int8(-2)), run(module, backend, CALLBACKS))
    with pytest.raises(TypeError, match="double must give float32"):
        run(module, backend, CALLBACKS | {"double": lambda x: (x.astype(int),)})


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_an_unknown_name(backend):
    with pytest.raises(CompileError, match="no callback 'pick'"):
        run(parse(TEXT), backend, {})


def test_not_from_a_parallel_loop():
    text = """swir 1
    func @main(%k: i64) {
      %n = affine.from_int(%k) : index
      affine.parallel(%n) { |%i: index|
        tensor.callback [callback="nothing"]
      }
    }
    """
    with pytest.raises(CompileError, match="a parallel loop cannot call Python"):
        run(parse(text), "llvm", CALLBACKS)
