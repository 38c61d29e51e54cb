import numpy as np
import pytest

from stepwell import BOOL, IRError
from stepwell import testing as T
from stepwell_arith.types import F32, F64, I8, I64, U64, dtype_of
from stepwell_mem import axioms as mem
from stepwell_mem.axioms import PointerType
from stepwell_mem.memory import MemoryFault

TABLES = {
    F64: (1.5, -0.0, float("inf"), float("nan")),
    F32: (0.1, 1e300),
    I8: (-128, 34, 92, 0),
    U64: (2**64 - 1, 0),
    BOOL: (True, False),
}


@pytest.mark.parametrize("backend", ["interp", "llvm"])
@pytest.mark.parametrize("element", TABLES)
def test_a_constant_holds_its_values(element, backend):
    values = TABLES[element]

    def build(i):
        table = mem.constant(values=values, type=PointerType(element))
        assert table is mem.constant(values=values, type=PointerType(element))
        return mem.load(mem.lea(table, i), type=element)

    module = T.round_trip(T.module_of([I64], build))
    found = [T.run(module, np.int64(i), backend=backend) for i in range(len(values))]
    with np.errstate(over="ignore"):
        assert np.array(found).tobytes() == np.array(values, dtype_of(element)).tobytes()


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_a_constant_may_have_a_shape_or_be_empty(backend):
    module = T.parse("""swir 1 func @main(%i: i64) {
        %none = mem.constant [values=[]] : ptr<i64>
        %table = mem.constant [values=[1, 2, 3, 4]] : ptr<i64, [2, 2]>
        %zero = const [value=0] : i64  %s = mem.slot : ptr<i64>  mem.memcpy(%s, %none, %zero)
        %p = mem.lea(%table, %i, %zero)  %x = mem.load(%p) : i64  return %x }""")
    assert T.run(module, np.int64(1), backend=backend) == 3


@pytest.mark.parametrize(
    "text",
    [
        "[values=[1, 2]] : ptr<f64>",
        "[values=[1, 300]] : ptr<i8>",
        "[values=[1, 2]] : ptr<i64, [3]>",
        "[values=[1.0]] : ptr<vec<f64, 2>>",
        "[values=1] : ptr<i64>",
    ],
)
def test_values_must_fit_the_type(text):
    with pytest.raises(IRError, match=r"mem\.constant"):
        T.parse(f"swir 1 func @main() {{ %p = mem.constant {text} }}")


def test_the_reference_notices_a_write_to_a_constant():
    def build(x):
        mem.store.emit(mem.constant(values=(1,), type=PointerType(I64)), x)

    with pytest.raises(MemoryFault):
        T.run(T.module_of([I64], build), np.int64(2))
