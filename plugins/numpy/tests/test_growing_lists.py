"""Lists, dicts, generators and objects that change under run-time branches and loops."""

import bisect
import collections
import dataclasses
import functools
import heapq
import itertools
import logging
import math
import random
import types

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import compiling, function_from
from stepwell_numpy.testing import assert_matches

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def history_of_numbers(a, n):
    seen = [0]
    for x in a:
        if x > seen[-1]:
            seen.append(x)
    return seen, np.array(seen), len(seen), seen[1:], seen[::-2], max(seen), 3.0 in seen


@program
def empty_or_integers(a, n):
    found = [i for i, x in enumerate(a) if x > n]
    return np.array(found), a[found], np.array(found, np.int8), found == [], bool(found)


@program
def history_of_arrays(a, n):
    path = [a.copy()]
    for _ in range(n):
        path.append(path[-1] * 2 + 1)
    return np.array(path), np.stack(path, 1), np.hstack(path), path


@program
def ragged(a, n):
    parts = []
    while len(a) > 1:
        a = a[::2] + 1
        parts.append((len(parts), a, "level"))
    return parts, np.concatenate([part for _, part, _ in parts])


@program
def ragged_cannot_stack(a, n):
    return np.stack([a[:i] for i in range(n)])


@program
def stack_and_queue(a, n):
    waiting, done = list(range(n)), []
    while waiting:
        done.append(waiting.pop(0 if a[len(done) % len(a)] > 2 else -1))
        if len(done) == 2:
            waiting.insert(1, -7)
    done.pop(len(done) // 2)
    return done


@program
def table(a, n):
    counts, previous = [0] * 8, [1] * n
    for x in a:
        counts[int(x)] += 1
        row = [0]
        for each in previous[1:]:
            row.append((row[-1] + each) % 1000)
        previous = row
    return counts, previous


@program
def groups(a, n):
    finished, group = [], []
    for x in a:
        group.append(x)
        if x > 3:
            finished.append(group)
            group = []
    return finished, group


@program
def loop_catches_up(a, n):
    queue = [n]
    for k in queue:
        if k > 1:
            queue.extend([k // 2, k - k // 2])
    return queue


@program
def unrolled_for_identity(a, n):
    layers = [a * i for i in range(n)]
    for layer in layers:
        layer += 1
    return layers


@program
def dict_in_a_loop(a, n):
    log, cache = {"sum": [], "count": 0}, {}
    for i in range(n):
        cache["last"] = a * i
        log["sum"].append(cache["last"].sum())
        log["count"] += a[0] > i
    return log, cache


def windows(a, size):
    for start in range(0, len(a), size):
        yield a[start : start + size]


def naturals():
    k = 0
    while True:
        yield k
        k += 1


@program
def generators(a, n):
    for i, window in enumerate(windows(a, 2)):
        window += a.sum() + i
    for k in naturals():
        if k * k > n:
            break
    pairs = sum(i * j for i, j in itertools.combinations(range(n), 2) if i != 1)
    return k, pairs, next((i for i, x in enumerate(a) if x > 30), None)


@program
def cells(a, n):
    calls = 0

    def bump(x):
        nonlocal calls
        calls += 1
        return x + 1

    while (n := n - 2) > 0 and bump(a[0]) > 0:
        a[0] -= 1
    return calls, n


@program
def ordering(a, n):
    heap = [(x, i) for i, x in enumerate(a)]
    heapq.heapify(heap)
    heapq.heappush(heap, (2.5, n))
    least = heapq.heappop(heap)
    order = sorted(range(len(a)), key=lambda i: -a[i])
    return least, heap, order, min(order, key=lambda i: a[i] % 3), bisect.bisect(sorted(a), 3)


@program
def recent(a, n):
    last = collections.deque(maxlen=3)
    means = []
    for x in a.tolist():
        last.append(x)
        means.append(np.mean(last))
    return means, functools.reduce(math.gcd, map(int, a), n), n.bit_length()


@program
def hashed(a, n):
    seen, first = {-1}, {}
    for i, x in enumerate(a):
        seen.add(int(x) * n)
        first.setdefault((x, i % 2), i)
        seen.discard(i)
    return seen, sorted(seen), first, {1: 2}.get(a.sum())


@program
def state_that_starts_as_one_array(a, n):
    h = c = np.zeros(len(a))
    for _ in range(n + 1):
        h, c = h + a, c * 2 + 1
    return h, c, a.sum()[..., None]


@program
def letters(a, n):
    bases = "GATTACA" * 3
    score = sum({"A": 1, "C": 2}.get(x, 0) + (x in "GT") * ord(x) for x in bases)
    return score, [bases[i] for i in range(len(a) // 2) if bases[i] != bases[n % 7]]


@program
def lists_in_a_list(a, n):
    buckets = [[0] for _ in range(n + 7)]
    for i, x in enumerate(a):
        buckets[int(x)].append(i)
        buckets[int(x)][0] += 1
    buckets[0] += buckets.pop()
    buckets[1].insert(1, buckets[0].pop(0))
    return buckets, buckets[1], np.array(buckets[0])


@program
def handlers(a, n):
    found = []
    for i in range(3):
        try:
            a[i] += 1
            found.append(np.linalg.inv(np.diag(a[:i] - 1)).sum() + 6 // n)
        except (ZeroDivisionError, np.linalg.LinAlgError):
            found.append(None)
            continue
        except LookupError:
            return found, i
        else:
            n -= 1
    return found


@functools.cache
def ramp(n):
    return np.arange(n + 1.0)


@program
def chosen_and_then_overwritten(a, n):
    for i in range(n):
        a[:2] = -a[:2] if i % 3 else a[:2] * 1 if i else a[:2]
    made = ramp(2 * n + 1) + 1
    made.shape = (2, -1)
    return made, sorted({1, n} | {2} - {n})


@program
def run_time_places_in_empty_lists(a, n):
    at, first, second, third = int(a.sum()), [], [], []
    first.insert(at, n)
    if n == 1:
        second[at] = 1.5
    if n > 4:
        second.pop(at)
    return first, second[at:], third


@program
def steps_of_either_sign(a, n):
    step = int(a.sum()) % 5 - 2
    span = range(1, n, step) if n > 3 else range(n, -4, step)
    return span, list(span), len(span), a[1:-1:step] + 0, np.arange(n, 2, step)


@program
def lists_of_arrays_in_a_list(a, n):
    groups = []
    while len(groups) < n:
        groups.append([a[:2] + x for x in a if x > len(groups) % 3])
    return [np.sum(group) for group in groups]


@program
def slots_that_start_empty(a, n):
    owner = [None] * 7
    for i, x in enumerate(a):
        owner[int(x)] = i
    return owner, np.linalg.matrix_power(np.tri(2, dtype=int), int(a.sum()) % 4 - 1)


@program
def shuffled(a, n):
    random.seed(n)
    np.random.seed(n)
    order = list(range(n + 1))
    random.shuffle(order)
    np.random.shuffle(order)
    return order, random.choice(order), random.random(), np.diff(a, order[0] % 2 + 1)


@program
def grouped_and_split(a, n):
    places = collections.defaultdict(list)
    for i, x in enumerate(a):
        places[x].append(i)
    parts = np.split(a, np.flatnonzero(a > 4)), np.array_split(a, int(a.sum()) % 4)
    return places, [part.sum() for part in parts[0]], [len(part) for part in parts[1]]


@program
def spliced(a, n):
    order = list(range(len(a)))
    order[int(a.sum()) % 5 : n] = reversed(order[:3])
    return order


@dataclasses.dataclass
class Body:
    place: np.ndarray
    speed: float = 1.0
    trail: list = dataclasses.field(default_factory=list)

    def __add__(self, step):
        return dataclasses.replace(self, place=self.place + step, trail=[])

    def move(self):
        self.place = self.place + self.speed
        self.trail.append(self.place.sum())


class Brake(Body):
    def move(self):
        self.speed /= 2
        super().move()


@program
def objects_made_inside(a, n):
    body, other = Brake(a + 1), Body(a * 2)
    for _ in range(n):
        body.move()
        other = other + 1
    return body, other, types.SimpleNamespace(text=f"{n:3d} steps to {a.sum():.1f}")


@program
def functions_of_functions(a, n):
    halved = np.vectorize(lambda x: x / 2 if x > 2 else 0.0)(a)
    grid = np.fromfunction(lambda i, j: i - j, (3, n + 1))
    return halved, np.apply_along_axis(lambda line: line[:2] * 2, 0, grid), grid.flat[1]


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")  # users still do
@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    jitted = stepwell.jit(function)
    with compiling("careful"):
        for size, n in [(40, 37), (0, 0), (1, 1), (7, 5)]:
            assert_matches(jitted, np.arange(size) * 5.0 % 7, n)


def test_a_loop_that_appends_is_compiled_once():
    jitted = stepwell.jit(history_of_arrays)
    assert [len(jitted(np.ones(2), n)[0]) for n in (3, 30, 100)] == [4, 31, 101]
    assert jitted.compile_count == 1


def train(body, weights, losses, n):
    for _ in range(n):
        body.move()
        weights["w"] = weights["w"] * 0.5
        losses.append(body.speed)
    weights["steps"] = n
    return weights


def test_changes_reach_the_caller():
    assert_matches(train, Brake(np.ones(2)), {"w": np.ones(3)}, [1], 4)
    weights = {"w": np.ones(3)}
    assert stepwell.jit(train)(Body(np.ones(2)), weights, [], 2) is weights


def test_a_list_that_only_grows_needs_no_new_compile():
    body, move = Body(np.ones(2)), stepwell.jit(Body.move)
    for _ in range(20):
        move(body)
    assert body.trail == [2.0 * (k + 2) for k in range(20)]
    assert move.compile_count == 1


def test_one_list_under_two_names_is_refused():
    @stepwell.jit
    def both(first, second):
        first[0] = 2
        return second[0]

    same = [1]
    assert both([1], [1]) == 1
    with pytest.raises(stepwell.CompileError, match="twice"):
        both(same, same)
    assert same == [1]


CALLS = 0


def test_globals_and_cells_change():
    total = 0.0

    @stepwell.jit
    def count(a):
        global CALLS
        nonlocal total
        CALLS, total = CALLS + 1, total + a.sum()

    for _ in range(4):
        count(np.ones(2))
    assert (CALLS, total) == (4, 8.0)


def test_logging(caplog):
    log = logging.getLogger("growing")
    stepwell.jit(lambda a: log.warning("sum %.1f", a.sum()))(np.ones(2))
    assert caplog.messages == ["sum 2.0"]


def test_print_shows_values_as_they_were(capsys):
    def report(a, n):
        for i in range(n):
            line = f"{i}: {a} " + "%.2f" % a[0]  # noqa: UP031
            a += 1
            print(line, a.shape, [a[0]], sep="|")

    report(np.ones(2), 3)
    expected = capsys.readouterr().out
    stepwell.jit(report)(np.ones(2), 3)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    "body",
    [
        "return sorted({1} | [n])",
        "return sorted({1} & (n,))",
        "s = {1}\ns -= range(n)",
        "s = {1}\ns |= {n: 2}",
        "return len({np.zeros(())})",
        "s = t = {1, 2}\ns &= {2: n}.keys()\nreturn sorted(s), sorted(t)",
        "d = collections.Counter([n])\nreturn sorted({1} | d.keys()), list(d.keys())",
    ],
)
def test_the_operators_of_sets_take_only_sets(body):
    assert_matches(function_from("n", f"import collections\n{body}"), 3, backend="interp")


def test_lists_of_ever_more_lengths_are_refused():
    def f(a):
        p, q = [], [1.5, 2]
        d = {"p": q}
        while a[0] > 2:
            d["p"].append(0.5)
            p = [x * 2 for x in a if a[3] > 0]
        for x in a:
            for _ in (0, 2):
                while a[1] > 2:
                    q = p
                    p[1] = x
                for _ in range(2):
                    p = q + q
            while a[2] > x:
                q.insert(0, x)
        for _ in a:
            p.pop()
        return p, q, d

    with pytest.raises(stepwell.CompileError, match="cannot be tracked"):
        stepwell.jit(f).ir(np.arange(5.0))
