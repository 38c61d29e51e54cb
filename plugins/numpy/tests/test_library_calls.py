"""Functions that the compiled code calls as they are: NumPy's, a user's, and random draws."""

import gc
import threading
import traceback

import numpy as np
import pytest

import stepwell
from stepwell import CompileError
from stepwell.testing import assert_same
from stepwell_numpy.contributions import FunctionTable
from stepwell_numpy.library_calls import Row, allow
from stepwell_numpy.testing import assert_matches

BACKENDS = pytest.mark.parametrize("backend", ["llvm", "interp"])


def numbers(*shape, dtype=float):
    return (np.random.default_rng(sum(shape)).random(shape) * 9).astype(dtype)


def definite(*shape):
    a = numbers(*shape)
    return a @ a.mT + np.eye(shape[-1])


def check(function, *calls, **options):
    """Calls with other extents compile it again, for run-time ones. Memory order counts too."""
    jitted = stepwell.jit(function, **options)
    for args in calls:
        assert_matches(jitted, *args)
        assert layouts(jitted(*map(fresh, args))) == layouts(function(*map(fresh, args)))
    return jitted


def fresh(x):
    return x.copy("K") if isinstance(x, np.ndarray) else x


def layouts(x):
    if isinstance(x, tuple | list):
        return [layouts(each) for each in x]
    return (x.flags.c_contiguous, x.flags.f_contiguous) if isinstance(x, np.ndarray) else None


def sorting(a, v, k):
    return (
        (np.sort(a), np.sort(a, axis=0), np.sort(a, None), np.sort(a.T), np.sort(a[::-1, 1::2])),
        (a.argsort(kind="stable"), np.argsort(a, axis=None, stable=True), np.sort([k, 1, 2.5])),
        (np.partition(a, k), np.argpartition(v, [0, k]), np.lexsort((v, v[::-1]))),
        (np.sort(v).searchsorted(a, "right"), np.searchsorted(np.sort(v), k), np.isin(a, v)),
        (np.unique(a), np.unique(a, True, True, True), np.unique(a, return_counts=True, axis=1)),
        (np.unique_counts(v), np.digitize(a, [1, 3, 5]), np.union1d(v, a)),
    )


def statistics(a, v, q, bins):
    return (
        (np.median(a), np.median(a, axis=0), np.median(a.T, 1, keepdims=True), np.nanmedian(v)),
        (np.percentile(a, q), np.percentile(a, [25, q], axis=1), np.quantile(v, q / 100)),
        (np.quantile(a, 0.5, axis=(0, 1), method="lower"), np.interp(a, np.sort(v), v, left=q)),
        (np.histogram(a), np.histogram(v, bins, (q / 99, 8), True), np.histogram(v, [0, 2, q])),
        (np.histogram(a, "sturges"), np.interp(q, (0, 50, 100), v[:3])),
        (np.cov(a), np.cov(a, rowvar=False), np.cov(v), np.cov(v, v[::-1]), np.cov(a[:1])),
        (np.corrcoef(a), np.corrcoef(v), np.corrcoef(v, v[::-1])),
    )


def algebra(s, a, b, n):
    la = np.linalg
    return (
        (la.solve(s, b), la.solve(s, a), la.inv(s), la.det(s), la.slogdet(s), la.pinv(a)),
        (la.cholesky(s), la.cholesky(s, upper=True), la.eigh(s), la.eigvalsh(s), la.cond(s)),
        (la.qr(a), la.qr(a, "complete"), la.qr(a, mode="r"), la.qr(a, "raw")[1], la.svdvals(a)),
        (la.svd(a), la.svd(a, False), la.svd(a, compute_uv=False), la.svd(a).S),
        (la.lstsq(a, b), la.matrix_power(s, n), la.matrix_power(s, 1), la.matrix_rank(a)),
        (np.polyfit(b, a, n), np.polyfit(b, b, 1, cov=True), np.polyfit(b, b, 1, full=True)),
    )


@BACKENDS
def test_sorting(backend):
    check(sorting, *[(numbers(n, 4), numbers(n + 2), n - 2) for n in (3, 5)], backend=backend)


def test_statistics():
    check(statistics, *[(numbers(n, n + 1), numbers(2 * n), 10.0 * n, n) for n in (3, 5)])


def test_linear_algebra():
    check(algebra, *[(definite(n, n), numbers(n, n - 2), numbers(n), n - 3) for n in (5, 6)])


def test_stacks_of_matrices():
    def f(s, b):
        return np.linalg.solve(s, b), np.linalg.slogdet(s), np.linalg.svd(s), np.linalg.inv(s.mT)

    check(f, (definite(2, 3, 3), numbers(4, 1, 3, 2)), (definite(3, 4, 4), numbers(2, 1, 4, 1)))


@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_every_dtype(dtype):
    def f(a):
        return np.sort(a), np.unique(a), np.median(a), np.cov(a), np.searchsorted(a[0], a[0, 1])

    def g(a):
        return np.linalg.det(a), np.linalg.matrix_power(a, -1), np.percentile(a, 30), np.fft.fft(a)

    a = (numbers(3, 3) * np.tri(3) + np.eye(3)).astype(dtype)
    for function in (f, g):
        assert_matches(function, a, backend="llvm" if dtype in "?BefD" else "interp")


def test_fourier_transforms():
    def f(a, n):
        fft = np.fft
        return (
            (fft.fft(a), fft.ifft(a, n, axis=0), fft.rfft(a), fft.irfft(a), fft.irfft(a, n)),
            (fft.fft2(a), fft.ifftn(a.T), fft.rfft2(a), fft.irfftn(fft.rfftn(a), a.shape, (0, 1))),
            (fft.hfft(a), fft.ihfft(a), fft.fftshift(a), fft.ifftshift(a, axes=1)),
            (fft.fftfreq(n, 0.1), fft.rfftfreq(n), fft.ifft(fft.fft(a[0]) * 2).real.copy()),
        )

    check(f, (numbers(4, 6), 5), (numbers(3, 7), 8))


def test_empty_and_single():
    def f(v):
        return np.sort(v), np.unique(v, return_inverse=True), np.median(v), np.histogram(v, 2)

    jitted = stepwell.jit(f)
    for n in (0, 1, 3, 0, 1):
        assert_matches(jitted, numbers(n))


def test_one_variable_at_run_time():
    check(lambda a: np.cov(a), *[(numbers(n, 4),) for n in (2, 3, 1, 4, 1)])


def test_eigenvalues_are_complex_whatever_the_matrix():
    turn = np.array([[0.0, -1], [1, 0]])
    matrices = np.eye(2), turn, numbers(3, 3), np.stack([turn, np.eye(2)]).astype("f4")
    check(lambda a: (np.linalg.eig(a), np.linalg.eigvals(a) * 2), *[(a,) for a in matrices])


def test_bins_come_back_as_they_are():
    check(lambda v, edges: np.histogram(v, bins=edges, weights=v), (numbers(9), np.arange(5.0)))


@BACKENDS
def test_in_place_and_in_order(backend):
    def f(a, v):
        before = a + 1
        a.sort(axis=0)
        v[1:].partition(2)
        first = np.sort(v)
        v[0] = -1
        return before, first, np.sort(v)

    check(f, (numbers(4, 3), numbers(6)), backend=backend)


def test_in_loops_and_branches():
    def f(s, x, n):
        found = np.unique(x)
        for i in range(n):
            x = np.linalg.solve(s, x) if i % 2 else np.sort(x)
            found = np.unique(np.floor(x * i))
        return x, found

    check(f, (definite(4, 4), numbers(4), 3), (definite(5, 5), numbers(5), 6))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.inv(a * 0),
        lambda a: np.linalg.inv(a[0]),
        lambda a: np.linalg.solve(a, a[1:]),
        lambda a: np.sort(a, axis=2),
        lambda a: np.partition(a, 7),
        lambda a: np.percentile(a, 101),
        lambda a: np.histogram(a, -1),
        lambda a: np.fft.fftfreq(2.5),
        lambda a: a.sort(axis=None),
    ],
)
def test_errors_are_numpys_and_come_in_order(call):
    def f(a):
        a[0, 0] = 1
        call(a)
        a[0, 1] = 2

    assert_matches(f, numbers(3, 3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda a: np.roots(a[0]), "depends on the values"),
        (lambda a: np.median(a, overwrite_input=True), "these arguments"),
        (lambda a: np.fft.fft(a, out=a), "these arguments"),
        (lambda a: np.random.default_rng(0).random(out=a), "`out` is not"),
        (lambda a: writes(a), "writes to an argument"),
        (lambda a: views(a), "a view"),
        (lambda a: misdescribed(a), "cannot give shapes"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(CompileError, match=cause):
        stepwell.jit(call)(numbers(3, 3))


writes = allow(lambda a: a.fill(0))
misdescribed = allow(lambda a: a + 1, lambda a: (a.shape[2],))
views = allow(lambda a: a[0])


def test_rows_give_extents_to_later_ops():
    jitted = stepwell.jit(lambda a, b: np.linalg.solve(a, np.sort(b)) + b)
    args = definite(9, 9), numbers(9)
    assert "?" not in jitted.ir(*args)
    line = jitted.__wrapped__.__code__.co_firstlineno
    assert f"{__file__}:{line}: library call to numpy.sort" in str(jitted.explain(*args))


def test_a_users_rows():
    halves = allow(lambda x: np.split(x.copy(), 2)[0], lambda x: (x.shape[0] // 2,))
    positives = allow(lambda x, scale: {"found": x[x > 4] * scale, "count": int((x > 4).sum())})
    longer = allow(lambda x, n: np.resize(x, n + 1), lambda x, n: (n + 1,))
    turned = allow(lambda r: r @ np.ones(3), samples={"r": np.eye(3)})

    def f(x, r):
        found = positives(x, scale=x[0])
        return halves(x) + 1, found["found"] * 2, longer(x, found["count"]), turned(r)

    check(f, (numbers(6), numbers(3, 3)), (numbers(8), numbers(3, 3)))


def test_a_plugins_row():
    table = FunctionTable({"mine": {"numpy.trim_zeros": Row()}})
    assert np.trim_zeros in table and callable(table[np.trim_zeros])


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x[1:] + 1,
        lambda x: x + 1j if x.size > 2 else x + 1,
        lambda x: x.sum() if x.size > 2 else x + 1,
        lambda x: x if x.size > 2 else x + 1,
    ],
)
def test_results_are_checked(wrong):
    allow(wrong, lambda x: x.shape)
    with pytest.raises(RuntimeError, match="unlike when"):
        stepwell.jit(lambda x: wrong(x))(numbers(5))


@BACKENDS
@pytest.mark.parametrize("size", [5, 5_000])
def test_any_exception_passes_and_its_frames_stay_valid(backend, size):
    error = KeyboardInterrupt()

    @allow
    def interrupted(x):
        if x.size > 2:
            raise error

    jitted = stepwell.jit(lambda x, k: interrupted(x + k), backend=backend)
    with pytest.raises(KeyboardInterrupt) as caught:
        jitted(np.zeros(size), 1)
    assert caught.value is error
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    with pytest.raises(KeyboardInterrupt):
        jitted(np.zeros(size), 2)
    assert (frame.f_locals["x"] == 1).all() and not frame.f_locals["x"].flags.writeable


@BACKENDS
def test_an_argument_cannot_be_kept(backend):
    kept = []
    keeps = allow(lambda x: kept.append(x[1:]))
    with pytest.raises(BufferError, match="kept an array"):
        stepwell.jit(lambda x: keeps(x), backend=backend)(np.ones(100_000))
    gc.collect()
    assert (kept[-1] == 1).all()


def test_a_failure_releases_its_memory():
    seen = set()

    @allow
    def fails(x):
        if x.size > 2:
            seen.add(x.ctypes.data)
            raise ValueError

    jitted, x = stepwell.jit(lambda x: fails(x + 1)), np.ones(123_457)
    for _ in range(20):
        try:
            jitted(x)
        except ValueError:
            continue
    assert len(seen) == 1


def test_from_threads_and_back_into_compiled_code():
    inner = stepwell.jit(lambda x: np.sort(x * 2))
    through = allow(lambda x: inner(x), lambda x: x.shape)
    outer, found = stepwell.jit(lambda x: through(x + 1) - 1), {}

    def work(k):
        found[k] = [outer(numbers(300) + k) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for k in range(4):
        assert_same([np.sort((numbers(300) + k + 1) * 2) - 1] * 20, found[k])


def drawing(rng, a, n):
    total = 0.0
    for _ in range(n):
        total += rng.random() * rng.integers(1, 7, dtype=np.int32)
    rng.normal(size=3)
    rng.shuffle(a)
    return (
        (total, rng.normal(a, 2.0), rng.uniform(-1, n, (n, 2)), rng.integers(n, size=a.shape)),
        (rng.standard_normal(n, np.float32), rng.poisson(a[0]), rng.binomial(n, 0.3, 4)),
        (
            rng.choice(n),
            rng.choice(a, 2, replace=False),
            rng.choice([1, 2, 4], n, p=[0.2, 0.3, 0.5]),
        ),
        (rng.permutation(n), rng.permutation(a), rng.permuted(a, axis=1), rng.dirichlet(a[0], 2)),
        rng.multivariate_normal(a[0], np.eye(a.shape[1]), n, method="eigh"),
    )


def test_draws_from_an_argument():
    jitted = stepwell.jit(drawing)
    for seed in range(3):
        ours, theirs, a, b = *map(np.random.default_rng, [seed] * 2), numbers(4, 3), numbers(4, 3)
        assert_same((drawing(theirs, b, seed + 3), b), (jitted(ours, a, seed + 3), a))
        assert ours.random() == theirs.random()
    assert jitted.compile_count == 1


def test_draws_from_a_generator_made_inside():
    check(lambda seed, a: drawing(np.random.default_rng(seed), a, 3), (5, numbers(4, 3)))


def test_the_global_state():
    def f(seed):
        np.random.seed(seed)
        return np.random.rand(2), np.random.normal(0, 2, 3), np.random.random()

    check(f, (4,), (5,))


@BACKENDS
def test_captured_generators_draw_nothing_while_compiling(backend):
    def f(n):
        return rng.normal(size=n), legacy.randn(n, 2), legacy.randint(9)

    jitted = stepwell.jit(f, backend=backend)
    rng, legacy = np.random.default_rng(1), np.random.RandomState(1)
    jitted.ir(3)
    found = [jitted(3), jitted(4)]
    rng, legacy = np.random.default_rng(1), np.random.RandomState(1)
    assert_same([f(3), f(4)], found)


def test_a_large_result_is_taken_over_unless_something_else_holds_it():
    made, kept = [], []

    @allow
    def doubled(x, keeps):
        made.append((result := x * 2).ctypes.data)
        kept.extend([result] * keeps)
        return result

    jitted, x = stepwell.jit(lambda x, keeps: doubled(x, keeps)), np.ones(20_000)
    assert jitted(x, False).ctypes.data == made[-1]
    assert jitted(x, True).ctypes.data != made[-1] and (kept[-1] == 2).all()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_results_that_cannot_all_be_taken_over_do_not_pile_up():
    seen = set()

    @allow
    def with_foreign_memory(x):
        seen.add((own := x + 1).ctypes.data)
        return own, np.frombuffer(bytearray(16))

    def total(x, n):
        return sum(with_foreign_memory(x)[0][i] for i in range(n))

    assert stepwell.jit(total)(np.ones(20_000), 100) == 200
    assert len(seen) < 20


def test_floating_point_events_are_ignored_only_during_the_call():
    inverse = allow(lambda x: 1 / x)
    with np.errstate(all="raise"):
        assert stepwell.jit(lambda x: inverse(x))(np.zeros(1)) == np.inf
        assert np.geterr()["divide"] == "raise"


def single_draws(rng, n, k, x):
    found = np.empty((n, 24))
    for i in range(n):
        whole = (
            rng.integers(k),
            rng.integers(-(2**62), 2**63 - 1),
            rng.poisson(x),
            rng.geometric(0.2),
        )
        found[i] = (
            *whole,
            *(rng.random(), rng.uniform(-1, x), rng.normal(), rng.normal(scale=x, loc=k)),
            *(rng.standard_normal(), rng.standard_exponential(), rng.standard_gamma(x)),
            *(rng.standard_t(k), rng.standard_cauchy(), rng.exponential(x), rng.gamma(x, 2)),
            *(rng.beta(x, k), rng.chisquare(x), rng.f(x, k), rng.wald(x, k), rng.weibull(x)),
            rng.pareto(x) + rng.power(x) + rng.rayleigh(x) + rng.lognormal(0, x),
            rng.gumbel(1, x) + rng.laplace(1, x) + rng.logistic(1, x),
            *(rng.random(dtype=np.float32), rng.integers(k, k + 1)),
        )
    return found, whole


@pytest.mark.parametrize("backend", ["llvm", "interp"])
def test_single_draws_in_a_loop_give_numpys_bits(backend):
    passed = stepwell.jit(single_draws, backend=backend)
    for bits in (np.random.PCG64, np.random.MT19937):
        ours, theirs = (np.random.Generator(bits(1)) for _ in range(2))
        for k, x in [(7, 0.5), (2**40, 30.0)]:
            assert_same(single_draws(theirs, 9, k, x), passed(ours, 9, k, x))
        for k, x in [(0, 1.0), (3, -1.0), (3, np.nan), (3, 0.0)]:
            for function, rng in ((single_draws, theirs), (passed, ours)):
                with pytest.raises(ValueError):
                    function(rng, 9, k, x)
        assert ours.random() == theirs.random()


@BACKENDS
def test_each_trip_may_make_its_own_generators(backend):
    def f(n):
        total = 0.0
        np.random.seed(n)
        for seed in range(n):
            first, second = np.random.default_rng(seed), np.random.RandomState(seed)
            for _ in range(3):
                total += first.normal() + second.rand() * first.permutation(3)[0] + second.randn()
                total += np.random.uniform(1, n) + np.random.random()
        return total

    def outliving(n):
        last, total = np.random.default_rng(99), 0.0
        each = [np.random.default_rng(seed) for seed in range(n)]
        for seed in range(n):
            new = np.random.default_rng(seed)
            try:
                total += last.normal(0, seed - 1) + each[seed].random()
            except ValueError:
                total += new.random()
            last = new
        return total

    assert_matches(f, 12, backend=backend)
    assert_matches(outliving, 18, backend=backend)


def test_threads_that_share_a_generator_get_each_number_once():
    def f(rng, out):
        for i in range(len(out)):
            out[i] = rng.random()

    jitted, rng, found = stepwell.jit(f), np.random.default_rng(2), np.empty((2, 20_000))
    jitted(np.random.default_rng(), found[0])
    (thread := threading.Thread(target=jitted, args=(rng, found[0]))).start()
    for part in found[1].reshape(100, -1):
        rng.random(out=part)
    thread.join()
    assert_same(np.sort(np.random.default_rng(2).random(found.size)), np.sort(found, None))


def test_small_operands_outlive_the_call():
    kept = []
    keeps = allow(lambda *xs: kept.extend(xs))
    stepwell.jit(lambda s, k, x, y: keeps(x, y, x + k))("", 2, np.ones(9)[::2], np.zeros(7))
    np.full((9, 7), 5.0).tolist()
    assert_same([np.ones(5), np.zeros(7), np.full(5, 3.0)], kept[-3:])
