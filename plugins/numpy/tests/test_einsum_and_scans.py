import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, modes

GIVEN = {
    "v": np.arange(5.0),
    "s": np.arange(25, dtype=np.float32).reshape(5, 5),
    "f": np.asfortranarray(np.arange(15, dtype=np.int8).reshape(3, 5)),
    "t": np.arange(30).reshape(2, 5, 3).transpose(2, 0, 1),
    "b": np.arange(5) % 2 == 0,
    "e": np.zeros((0, 5)),
    "z": np.array(2.5),
}


@pytest.mark.parametrize("mode", modes("constant"))
def test_einsum(mode):
    cases = """
    np.einsum('ij,jk->ik', f, s), np.einsum('ij,kj', f, f), np.einsum('ij,jk->ki', s, s)
    np.einsum('ii', s), np.einsum('ii->i', s), np.einsum('ji', f), np.einsum('bA', f)
    np.einsum('ij->', f), np.einsum('ijk->ki', t), np.einsum('i,i', b, b), np.einsum('', z)
    np.einsum('...j,j', t, v), np.einsum('i...j, ...j -> ...i', t, t[0]), np.einsum('i...->...', t)
    np.einsum('ij,ij->i', f, f[:1, :1]), np.einsum('ij,ik', e, e), np.einsum(',i', 2, f[0])
    np.einsum('i,ij,j', v, s, v), np.einsum('ab,bc,cc,xya->yx', f, s, s, t.transpose(1, 2, 0))
    np.einsum('ij,ij->ij', f, f), np.einsum('ij->i', f, dtype=int), np.einsum('i,j', v, b)
    np.einsum('i,i,i->i', v, v, v, optimize=True), np.einsum('i->i', v, dtype='f8')
    np.einsum('ij,ij', f, f, optimize=True), np.einsum('ij->', f, optimize=True)
    np.vecdot(t, v), np.vecdot(f, f, axis=0), np.vecdot(t, t), np.vecdot(v, b)
    np.einsum('ii', f), np.einsum('ij,jk', f, f), np.einsum('i->j', v), np.einsum('i', f)
    np.einsum('...i->i', f), np.einsum('i,i', v, v, dtype=int), np.vecdot(v, v[:1])
    np.einsum('ii->i', s)[:] = 7; s
    np.einsum('ij,jk', s, s, out=s)
    """
    assert_cases_match(cases, GIVEN, mode)


def test_einsum_contracts_the_cheapest_pair_first():
    chain = stepwell.jit(lambda a, b, x: np.einsum("ij,jk,k->i", a, b, x))
    text = chain.ir(np.ones((30, 40)), np.ones((40, 50)), np.ones(50))
    assert "[30, 50]" not in text


@pytest.mark.parametrize("mode", modes("general"))
def test_scans(mode):
    cases = """
    np.cumsum(v / 3), f.cumsum(), f.cumsum(0), np.cumsum(t, -1), np.cumprod(t, 1), b.cumsum()
    np.cumsum(e, 0), np.cumsum(e), np.cumsum(z, 0), np.cumsum([1, 2]), f[:1].cumsum(0)
    f.cumprod(1, np.int8), s.cumsum(1, int), np.maximum.accumulate(v % 3), np.subtract.accumulate(f)
    np.logical_xor.accumulate(v), np.divide.accumulate(f + 1, 1), np.equal.accumulate(b)
    np.cumsum(v, 1), np.subtract.accumulate(b), np.sin.accumulate(v), np.less.accumulate(v)
    np.cumsum(v[::-1], out=v), np.cumsum(v[1:], out=v)
    w = v + 1; c = np.cumsum(w); w[0] = 5; (c, w)
    """
    assert_cases_match(cases, GIVEN, mode)
