from hypothesis import given
from hypothesis import strategies as st

from stepwell import testing
from stepwell_arith import axioms as arith
from stepwell_arith.types import F32, I8, I64, U32

RECIPES = [
    *(arith.add, arith.sub, arith.mul, arith.div, arith.floordiv, arith.mod, arith.neg),
    *(arith.absolute, arith.and_, arith.xor, arith.not_, arith.shl, arith.shr, arith.select),
    (arith.compare, {"predicate": "lt"}),
    (arith.cast, {"type": F32}),
]


@given(st.randoms(use_true_random=False))
def test_native_code_agrees_with_the_reference(rng):
    module = testing.random_module(rng, RECIPES, [I8, I64, U32, F32], size=20)
    args = testing.random_arguments(rng, module)
    testing.assert_keeps_meaning(module, ["normalize"], *args)
    testing.assert_same(testing.run(module, *args), testing.run(module, *args, backend="llvm"))
