"""Everything in the frontend's tables does what it does in NumPy, for every dtype.

A quick run gives each case one dtype, and a thorough one all. Where NumPy raises, the compiled
function must raise the same class of exception, or be refused.
"""
# ruff: noqa: E501

import ast
import bisect
import cmath
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import os
import time
import warnings
import zlib

import numpy as np
import pytest

from stepwell_numpy import fallbacks, library, table
from stepwell_numpy.snippets import assert_cases_match, cases_in, numpy_accepts

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
NAMES = {"np": np, "la": np.linalg, "fft": np.fft, "tricks": np.lib.stride_tricks} | {
    each.__name__: each
    for each in (bisect, cmath, collections, copy, dataclasses, functools, heapq, itertools, math)
}


@dataclasses.dataclass
class Box:
    held: object

    def __neg__(self):
        return super().__init__()


NAMES |= {"operator": operator, "time": time, "warnings": warnings, "Box": Box}
NAMES["Pair"] = collections.namedtuple("Pair", "first second")

# x and y are long, v is short and sorted, m is square, t has three axes, s is a scalar, i holds
# indices into any of them, k is a mask for x, and n is a Python int.
EXACT = """
    np.array(m), np.asarray(x), np.asanyarray(s), np.ascontiguousarray(m.T), np.copy(m.T), m.copy()
    np.zeros_like(m), np.ones_like(x), np.empty_like(m).shape, np.full_like(m, s), np.full(n, s)
    np.zeros(n, x.dtype), np.ones((n, 2), x.dtype), np.empty(n, x.dtype).dtype, np.eye(n, 4, 1, x.dtype)
    np.ndarray(n, x.dtype).shape, np.identity(n, x.dtype), np.tri(n, dtype=x.dtype), np.triu(m, 1)
    np.tril(m), np.arange(2, dtype=x.dtype), np.arange(s), np.indices((n, 2), x.dtype)
    np.astype(x, float), x.astype(bool), v.astype(np.int16), x.view(x.dtype), np.meshgrid(v, v)
    np.fromiter((e for e in v), x.dtype), np.fromfunction(lambda a, b: a * b, (2, n), dtype=x.dtype)
    np.where(k, x, y), np.where(x), np.clip(x, s, 5), x.clip(0, 1), np.select([k, ~k], [x, y], s)
    np.real(x), np.imag(x), x.real, x.imag, x.conj(), x.conjugate(), np.nan_to_num(x), np.fix(x)
    np.isclose(x, y), np.allclose(x, y), np.array_equal(x, y), np.array_equiv(x, y), np.isreal(x)
    np.iscomplex(x), np.isrealobj(x), np.iscomplexobj(x), np.isscalar(s), np.isneginf(x), np.isposinf(x)
    np.shape(m), np.size(m), np.ndim(m), m.shape, m.size, m.ndim, m.dtype, m.itemsize, m.nbytes
    m.T, t.mT, m.strides, m.flat[n], np.matrix_transpose(t), np.transpose(t), np.permute_dims(t, (1, 0, 2))
    np.reshape(t, -1), t.reshape(6, 4), np.ravel(m.T), m.ravel(), m.flatten(), t.transpose(1, 0, 2)
    np.swapaxes(t, 0, 2), t.swapaxes(0, 1), np.moveaxis(t, 0, -1), np.squeeze(t[:1]), t[:1].squeeze()
    np.expand_dims(x, 0), np.broadcast_to(v, (2, 3)), np.broadcast_arrays(v, m), np.flip(t), np.flipud(m)
    np.fliplr(m), np.rot90(m), np.roll(x, n), np.tile(v, 2), np.repeat(v, n), m.repeat(2, 0), np.resize(v, 5)
    np.pad(m, 1), np.pad(x, n, "reflect"), np.atleast_1d(s), np.atleast_2d(v), np.atleast_3d(m)
    np.concatenate([x, y]), np.stack([x, y], 1), np.vstack([m, v]), np.hstack([v, s]), np.dstack([m, m])
    np.column_stack([m, v]), np.append(x, s), np.block([[m], [m]]), np.insert(v, 1, s), np.delete(x, i)
    np.split(v, 3), np.array_split(x, 2), np.vsplit(m, 3), np.hsplit(m, [1]), np.dsplit(t, 2)
    np.diag(v), np.diag(m), np.diagflat(v), np.diagonal(m, 1), m.diagonal(), np.diff(x), np.ediff1d(x)
    tricks.sliding_window_view(x, n), tricks.as_strided(x, (2, 2), x.strides * 2).copy()
    np.take(x, i), m.take(i, 1), np.take_along_axis(x, i, 0), np.nonzero(m), x.nonzero(), np.argwhere(m)
    np.flatnonzero(x), np.compress(k, x), x.compress(k), np.extract(k, x), np.choose(k, [x, y])
    k.choose([x, y]), np.ix_(i, i), np.bincount(v), np.bincount(i + 3, v), x[k], m[i], np.packbits(v)
    np.unpackbits(v), np.unravel_index(v, (9, 9)), np.ravel_multi_index((v, v), (9, 9))
    np.triu_indices(n), np.tril_indices(n), np.triu_indices_from(m), np.tril_indices_from(m)
    np.diag_indices(n), np.diag_indices_from(m), list(np.ndindex(2, n)), list(np.ndenumerate(v))
    np.sum(x), m.sum(0), np.prod(v), m.prod(1), np.min(x), np.max(m, 0), np.amin(m, 1), np.amax(x)
    x.min(), x.max(), np.argmin(x), np.argmax(m, 0), m.argmin(1), x.argmax(), np.ptp(x), np.any(m, 0)
    np.all(x), x.any(), m.all(1), np.count_nonzero(x), np.cumsum(x), m.cumsum(0), np.cumprod(v)
    m.cumprod(1), np.cumulative_sum(x), np.cumulative_prod(v), np.nansum(x), np.nanprod(v), np.nanmin(x)
    np.nanmax(x), np.nanargmin(x), np.nanargmax(x), np.nancumsum(x), np.nancumprod(v), np.trace(m)
    m.trace(), la.trace(m), np.add.reduce(m), np.maximum.accumulate(x), np.add.outer(v, v)
    np.add.reduceat(x, [0, 5]), np.sort(x), np.argsort(x, kind="stable"), v.argsort(), np.sort_complex(v)
    np.partition(x, n), np.argpartition(v, 1), v.argpartition(1), np.searchsorted(v, x), v.searchsorted(s)
    np.lexsort((x, y)), np.digitize(x, v), np.isin(x, v), np.unique(x), np.unique_values(v)
    np.unique_counts(x), np.unique_inverse(x), np.unique_all(x), np.union1d(x, v), np.intersect1d(x, v)
    np.setdiff1d(x, v), np.setxor1d(x, v), np.median(x), np.nanmedian(m, 0), np.percentile(x, 30)
    np.quantile(x, [0.5]), np.nanpercentile(m, 30, 0), np.nanquantile(x, 0.5), np.histogram(x, n)
    np.histogram2d(x, y, 2), np.histogram_bin_edges(x, n), np.interp(x, v, v), np.cov(x, y)
    np.corrcoef(m), np.polyfit(x, y, 1), np.polyadd(v, x), np.polysub(v, x), np.polyder(v), np.polyint(v)
    np.vander(v), np.trapezoid(x), np.unwrap(x), np.i0(v), np.logspace(0, s, n), np.geomspace(1, s, n)
    np.hanning(s), np.hamming(s), np.bartlett(s), np.blackman(s), np.kaiser(n, s)
    la.inv(m), la.det(m), la.slogdet(m), la.solve(m, v), la.cholesky(m), la.eigh(m), la.eigvalsh(m)
    la.svd(m), la.svdvals(m), la.qr(m), la.pinv(m), la.lstsq(m, v), la.cond(m), la.matrix_rank(m)
    la.matrix_power(m, 2), la.multi_dot([m, m, v]), la.matrix_norm(m), la.vector_norm(v), la.cross(v, v)
    la.matmul(m, m), la.outer(v, v), la.tensordot(m, m), np.matvec(m, v), np.vecmat(v, m)
    la.eig(m), la.eigvals(m)
    fft.fft(x), fft.ifft(x), fft.rfft(x), fft.irfft(x), fft.hfft(x), fft.ihfft(x), fft.fft2(m)
    fft.ifft2(m), fft.rfft2(m), fft.irfft2(m), fft.fftn(t), fft.ifftn(t), fft.rfftn(t), fft.irfftn(t)
    fft.fftshift(x), fft.ifftshift(m), fft.fftfreq(n, s), fft.rfftfreq(n, s)
    np.vectorize(lambda e: e * e)(v), np.apply_along_axis(np.flip, 0, m), np.piecewise(x, [k], [np.square, s])
    np.copyto(x, y, where=k); x
    x.fill(s); x
    np.fill_diagonal(m, s); m
    np.put(x, i, v); x.put(0, s); x
    np.putmask(x, k, v); np.place(y, k, v); x, y
    np.put_along_axis(x, i, v, 0); x
    np.add.at(x, i, v); x
    x.sort(); y.partition(n); x, y
    s.item(), m.tolist(), n.bit_length(), bool(s), int(s), float(s), complex(s), abs(s), round(s)
    divmod(s, s), pow(s, 2), len(x), min(v), max(v), sum(v), any(v), all(v), sorted(v), tuple(v), list(v)
    dict(a=s), type(s), isinstance(s, np.integer), callable(s), hasattr(s, "T"), getattr(m, "T")
    x[slice(n)], list(range(s)), list(reversed(v)), list(enumerate(v)), list(zip(v, x)), set(v)
    list(map(abs, v)), list(filter(None, v)), next(e for e in v), str(s), repr(s), ord("abcd"[n]), format(s, "5")
    functools.reduce(max, v), functools.partial(np.add, s)(v), copy.copy(m), copy.deepcopy([m])
    list(itertools.accumulate(v)), list(itertools.chain(v, v)), next(itertools.count(n))
    list(itertools.pairwise(v)), list(itertools.product(v, v)), list(itertools.combinations(v, 2))
    bisect.bisect_left(v, s), bisect.bisect_right(v, s), collections.deque(v, 2), collections.Counter(v).most_common()
    operator.index(s), operator.getitem(v, 0), operator.itemgetter(1)(v), operator.matmul(m, v)
    dataclasses.replace(Box(n), held=s).held, -Box(s), Pair(s, n)._replace(second=s), Pair(s, n)._asdict()
    list(itertools.permutations(v, 2)), list(itertools.combinations_with_replacement(v, 2)), list(itertools.compress(v, k))
    list(itertools.islice(itertools.cycle(v), 1, 7, 2)), list(itertools.repeat(s, n)), list(itertools.starmap(max, [v]))
    list(itertools.takewhile(bool, x)), list(itertools.dropwhile(bool, x)), list(itertools.zip_longest(v, v[1:]))
    list(itertools.chain.from_iterable(m)), list(zip(v, itertools.count())), dict.fromkeys("ab", s), operator.not_(s)
    operator.attrgetter("T")(m), heapq.nlargest(2, v), heapq.nsmallest(2, v), np.rollaxis(t, 2, 1), np.unstack(m)
    np.trim_zeros(v), np.asfortranarray(m), np.polymul(v, v), np.histogramdd(m, 2), np.broadcast_shapes(m.shape, n)
    h = list(v); bisect.insort_left(h, s); bisect.insort_right(h, s); heapq.heappushpop(h, s), h
    np.poly1d(v[1:])(v), float(n).is_integer(), np.array(v, ndmin=2), list(range(n + 4)[1::2]), range(n)[-1]
    np.dot(m, m, out=t[0, :, :3].copy()); np.round(x, out=y); np.testing.assert_equal(x, x); y
    b = Box(n); setattr(b, "held", s); b.held
    d = collections.defaultdict(int); d[s] += 1; d
    h = list(v); heapq.heapify(h); heapq.heappush(h, s); heapq.heappop(h), heapq.heapreplace(h, s), h
    h = [s]; h.append(s); h.extend(v); h.insert(1, s); h.reverse(); h.pop(); h.remove(s); h.sort(); h
    h = list(v); g = h.copy(); h.clear(); g.index(v[1]), g.count(s), (s, n).index(n), (s,).count(s), h
    d = {"a": s}; d.update(b=n); d.setdefault("c", s); d.pop("a"), d.get("b"), [*d.keys(), *d.values()]
    time.time(); time.perf_counter(); time.monotonic(); time.process_time(); print(s); warnings.warn("careful"); list({"a": s}.items())
    math.floor(s), math.ceil(s), math.trunc(s), math.prod(v), math.gcd(s, n), math.lcm(s, n), math.fsum(v)
    math.isqrt(s), math.comb(n, s), math.perm(n, s), math.factorial(s), math.isclose(s, n), math.dist(v, v)
    math.ldexp(s, n), math.nextafter(s, n), math.remainder(s, n), math.frexp(s), math.modf(s), math.ulp(s)
    math.isnan(s), math.isinf(s), math.isfinite(s), math.fabs(s), math.copysign(s, -1), math.fmod(s, n)
    math.fma(s, n, s), math.fmax(s, n), math.fmin(s, n), math.sumprod(v, v), math.signbit(s)
    math.isnormal(s), math.issubnormal(s), operator.is_none(s), operator.is_not_none(s)
    list(itertools.batched(v, 2)), copy.replace(s)
    h = list(v); heapq.heapify_max(h); heapq.heappush_max(h, s); heapq.heappop_max(h), h
    h = list(v); heapq.heapreplace_max(h, s), heapq.heappushpop_max(h, s), h
    math.erfc(s), math.gamma(s), math.lgamma(s), math.sqrt(s)
"""
ROUNDED = """
    np.mean(x), m.mean(0), np.var(x), m.var(1), np.std(m, 0, ddof=1), x.std(), np.nanmean(x), np.nanvar(x)
    np.nanstd(x), np.average(x, weights=abs(y)), la.norm(x), la.norm(m, 1), np.round(x, 1), x.round()
    np.around(x, -1), np.gradient(m), np.sinc(v), np.angle(x), np.polyval(v, v), np.linspace(0, s, n)
    np.dot(m, v), m.dot(m), np.matmul(t, t.mT), np.vdot(v, v), np.inner(m, v), np.outer(v, x), np.kron(v, m)
    np.vecdot(m, v), la.vecdot(m, v), np.tensordot(m, m, 1), np.einsum("ij,j", m, v), np.cross(m, v)
    np.convolve(x, v), np.correlate(x, v), math.pow(s, n), math.atan2(s, n), math.hypot(s, n)
    cmath.exp(s), cmath.log(s), cmath.sqrt(s), cmath.phase(s), math.erf(s)
"""
_MATH = """acos acosh asin asinh atan atanh cbrt cos cosh degrees exp exp2 expm1 log log10 log1p log2
    radians sin sinh tan tanh"""
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor eq ne lt le gt ge"
_SCALAR_TYPES = {each for each in library.FUNCTIONS if each in np.sctypeDict.values()}
_UFUNCS = {each for each in library.FUNCTIONS if isinstance(each, np.ufunc) and not each.signature}
WRITTEN_OUT = [
    *(f"math.{name}(s)" for name in _MATH.split()),
    *(f"operator.{name}({pair})" for name in _BINARY.split() for pair in ("x, y", "s, s")),
    *(f"cmath.{name}(s)" for name in fallbacks.CMATH.split() if name not in ("rect", "isclose")),
    *("cmath.rect(s, n)", "cmath.isclose(s, n)"),
    *(f"operator.{name}(x)" for name in ("neg", "pos", "invert", "abs")),
    *sorted(f"np.{kind.__name__}({given})" for kind in _SCALAR_TYPES for given in "sv"),
    *sorted(
        f"np.{ufunc.__name__}({', '.join('xy'[: ufunc.nin])})"
        for ufunc in _UFUNCS - {np.reciprocal}
    ),
    *("np.power(x, abs(y))", "np.ldexp(x, i[:1])", "np.reciprocal(np.where(x, x, s))"),
]
CASES = {0: cases_in(EXACT), 8: [*cases_in(ROUNDED), *WRITTEN_OUT]}


def given_as(dtype):
    """Small whole numbers, whose sums are exact. 131 of them fill vectors and leave a tail."""
    rng = np.random.default_rng(0)

    def some(values):
        imaginary = np.flip(values) * 1j if np.dtype(dtype).kind == "c" else 0
        return (np.asarray(values) + imaginary).astype(dtype)

    low = 0 if dtype[0] in "u?" else -3
    return NAMES | {
        **{name: some(rng.integers(low, 5, 131)) for name in "xy"},
        "t": some(rng.integers(low, 5, (2, 3, 4))),
        "m": np.array([[4, 1, 0], [1, 3, 0], [0, 0, 2]]).astype(dtype),
        "v": some([0, 2, 3]),
        "s": np.dtype(dtype).type(2),
        "i": np.array([2, -1, 0]),
        "k": rng.random(131) < 0.5,
        "n": 3,
    }


def test_everything_in_the_tables_has_a_case():
    source = "\n".join(case for cases in CASES.values() for case in cases)
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    named = (ast.unparse(node.func) for node in nodes)
    plain = (name for name in named if all(map(str.isidentifier, name.split("."))))
    scope = given_as("f8") | {"h": [], "g": [], "d": {}}
    called = [super, *(eval(name, scope) for name in plain)]
    public = [f for f in library.FUNCTIONS if "stepwell" not in str(getattr(f, "__module__", ""))]
    assert [function for function in public if function not in called] == []
    used = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
    methods = {name for _, name in table.CONTAINER_METHODS}
    assert {*table.METHODS, *table.ATTRIBUTES, *methods} - used == set()


@pytest.mark.parametrize("ulps", CASES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function(dtype, ulps):
    cases, given = CASES[ulps], given_as(dtype)
    if os.environ.get("HYPOTHESIS_PROFILE") != "thorough":
        cases = [c for c in cases if DTYPES[zlib.crc32(c.encode()) % len(DTYPES)] == dtype]
    # NumPy computes many functions of these dtypes in float16.
    slack = ulps * 2**11 if dtype in ("f2", "i1", "u1", "?") else ulps
    accepted = [case for case in cases if numpy_accepts(case, given)]
    assert_cases_match(accepted, given, ulps=slack)
    rejected = [case for case in cases if case not in accepted]
    assert_cases_match(rejected, given, may_refuse=True)
