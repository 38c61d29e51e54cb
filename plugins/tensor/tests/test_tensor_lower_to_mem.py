"""Which tensors share a buffer, which are copied, and that the values stay right."""

import sys

import numpy as np
import pytest

from stepwell import ConfigError, Module, build_function, testing
from stepwell.structure import branch, call_function
from stepwell.testing import count
from stepwell_affine.axioms import from_int, index, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.axioms import constant
from stepwell_arith.types import F64, I32, I64
from stepwell_buffer.axioms import BufferType
from stepwell_tensor import api as t
from stepwell_tensor import builders, lookups
from stepwell_tensor.axioms import set_

PHASES = ("tensor.decompose", "tensor.fuse", "tensor.lower_to_mem")
VECTOR, MATRIX = t.tensor_type(I64, None), t.tensor_type(I64, None, None)


def lowered(module, *args, gives):
    """The module with buffers. On `interp` after each phase, and natively, it gives these lists."""
    result = testing.assert_keeps_meaning(module, PHASES, *args)
    for backend in ("interp", "llvm"):
        found = testing.run(module, *(arg.copy() for arg in args), backend=backend)
        assert [x.tolist() for x in (found if isinstance(found, tuple) else [found])] == gives
    return result


def in_loops(module, name):
    loops = [op for op in module.walk() if op.axiom.name == "affine.for"]
    assert loops
    return sum(op.axiom.name == name for loop in loops for op in loop.walk())


def put(x, at, value, in_place=False):
    return set_(x, constant(value, I64), index(at), in_place=in_place)


def test_a_tensor_and_two_versions_of_it_have_distinct_buffers():
    def build():
        a = t.literal([0, 0])
        return a, t.set(a, 0, 1), t.set(a, 1, 2)

    module = lowered(testing.module_of([], build), gives=[[0, 0], [1, 0], [0, 2]])
    assert len(set(module.main.body.yields)) == count(module, "buffer.alloc") == 3


def squares(n):
    step = lambda i, x: t.set(x, i, to_int(i * i))  # noqa: E731
    return for_range(0, from_int(n), step, [t.zeros(n, I64)])


def test_a_loop_of_sets_copies_nothing():
    module = lowered(testing.module_of([I64], squares), np.int64(4), gives=[[0, 1, 4, 9]])
    assert count(module, "buffer.copy") == in_loops(module, "buffer.alloc") == 0
    many = testing.run(testing.module_of([I64], squares), np.int64(10**6), backend="llvm")
    assert many[-1] == (10**6 - 1) ** 2


def test_the_other_policy_always_copies():
    def lower(policy):
        options = {"tensor.lower_to_mem": {"policy": policy}}
        return testing.lower(testing.module_of([I64], squares), *PHASES, options=options)

    assert in_loops(lower("always-copy"), "buffer.copy") == 1
    assert testing.run(lower("always-copy"), np.int64(3)).tolist() == [0, 1, 4]
    with pytest.raises(ConfigError, match="did you mean 'in-place'"):
        lower("inplace")


def test_two_paddings_of_one_literal():
    def build():
        return t.pad(t.literal([1, 2, 3]), (2, 1), value=9), t.pad(
            t.literal([1, 2, 3]), (2, 1), "edge"
        )

    module = lowered(testing.module_of([], build), gives=[[9, 9, 1, 2, 3, 9], [1, 1, 1, 2, 3, 3]])
    assert (count(module, "buffer.constant"), count(module, "buffer.map")) == (1, 2)


def test_scatter_keeps_the_last_duplicate_and_checks_before_it_writes():
    def build(indices):
        return t.scatter(t.literal([0, 0, 0]), indices, t.literal([5, 6, 7]))

    module = testing.module_of([t.tensor_type(I64, 3)], build)
    result = lowered(module, np.array([1, 1, 2]), gives=[[0, 6, 7]])
    assert count(result, "check") == 1
    assert in_loops(result, "check") == count(result, "buffer.copy") == 0
    for backend in ("interp", "llvm"):
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
            testing.run(module, np.array([1, 1, 3]), backend=backend)


def test_a_pair_of_scalars_beside_a_tensor_of_two_stays_a_pair():
    def build(a, b, x):
        return branch(a < b, lambda: (b, a, x + a), lambda: (a, b, x))

    module = testing.module_of([I32, I32, t.tensor_type(I32, 2)], build)
    body = lowered(module, *np.int32([1, 2]), np.int32([3, 4]), gives=[2, 1, [4, 5]]).main.body
    for values in (body.params, body.yields):
        assert [value.type for value in values] == [I32, I32, BufferType(I32, (2,))]


def test_a_literal_is_copied_before_it_is_written_or_returned():
    def build():
        return t.literal([1, 2]), put(t.literal([1, 2]), 0, 5, in_place=True)

    module = lowered(testing.module_of([], build), gives=[[1, 2], [5, 2]])
    assert (count(module, "buffer.constant"), count(module, "buffer.copy")) == (1, 2)


@pytest.mark.parametrize(
    ("data", "constants"), [([2.5] * 3, 0), ([np.nan] * 2, 0), ([], 0), ([0.0, -0.0], 1)]
)
def test_a_uniform_literal_is_a_fill(data, constants):
    module = testing.module_of([], lambda: t.literal(data))
    assert count(testing.assert_keeps_meaning(module, PHASES), "buffer.constant") == constants


def test_axes_of_extent_one_cost_no_loop():
    def loops(*shape):
        module = testing.module_of([t.tensor_type(F64, *shape)], lambda x: x * 2)
        phases = (*PHASES, "schedule.decide", "schedule.expand")
        return count(testing.lower(module, *phases), "affine.for")

    assert loops(1, 1000, 1) == loops(1000)


def test_in_place_changes_the_callers_array_and_nothing_else_does():
    module = testing.module_of([VECTOR] * 2, lambda x, y: (put(x, 0, 7, True), put(y, 0, 7)))
    for backend in ("interp", "llvm"):
        x, y = np.arange(2), np.arange(2)
        testing.run(module, x, y, backend=backend)
        assert (x.tolist(), y.tolist()) == ([7, 1], [0, 1])


def test_a_scan_or_scatter_that_changes_nothing_is_still_a_tensor_of_its_own():
    def build(x):
        return t.cumsum(x, 0), t.scatter(x, x[1:], 0), put(x, 0, 7, in_place=True)

    for type in (VECTOR, t.tensor_type(I64, 1)):
        lowered(testing.module_of([type], build), np.array([3]), gives=[[3], [3], [7]])


def test_a_scatter_that_fails_leaves_the_callers_array_alone():
    def build(x, indices):
        lookups.scatter(x, indices, [indices], 0, in_place=True)

    for backend in ("interp", "llvm"):
        x, module = np.zeros(3, np.int64), testing.module_of([VECTOR] * 2, build)
        with pytest.raises(IndexError):
            testing.run(module, x, np.array([1, 2, 3]), backend=backend)
        assert not x.any()


def test_a_branch_writes_in_place_what_dies_in_it():
    def build(x):
        doubled = x * 2
        return branch(x[1] > 0, lambda: put(doubled, 0, 7), lambda: doubled)

    module = lowered(testing.module_of([VECTOR], build), np.arange(2), gives=[[7, 2]])
    assert (count(module, "buffer.alloc"), count(module, "buffer.copy")) == (1, 0)


def test_an_update_may_look_up_its_coordinates_in_its_own_target():
    def invert(x):
        own = x + 0
        return builders.update(own, t.shape(x), lambda i: (to_int(i), [from_int(own[i])]))

    lowered(testing.module_of([VECTOR], invert), np.array([1, 2, 0]), gives=[[2, 0, 1]])


def test_an_update_stages_only_the_row_that_it_would_overwrite():
    def build(x):
        own = x + 1
        return builders.update(own, t.shape(x), lambda i, j: (own[i, j] - own[0, j], [i, j]))

    module = testing.lower(testing.module_of([MATRIX], build), "tensor.lower_to_mem")
    ranks = [len(op.result.type.shape) for op in module.walk() if op.axiom.name == "buffer.alloc"]
    assert ranks == [2, 1]
    assert testing.run(module, np.array([[1, 2], [5, 7]])).tolist() == [[0, 0], [4, 5]]


def calling(callee_body, main_body):
    """Main reaches the callee through a function that only forwards."""
    callee = build_function("callee", [VECTOR], callee_body)
    middle = build_function("middle", [VECTOR], lambda x: call_function(callee, x))
    main = build_function(
        "main", [VECTOR], lambda x: main_body(lambda y: call_function(middle, y), x)
    )
    return Module((main, middle, callee))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_tensor_that_a_callee_changes_can_be_used_afterwards(in_place):
    module = calling(lambda x: put(x, 0, 7, in_place), lambda f, x: (*f(x + 1), x + 1))
    lowered(module, np.arange(2), gives=[[7, 2], [1, 2]])


def test_a_callee_writes_through_to_pythons_array():
    module = calling(lambda x: put(x, 0, 7, True)[1], lambda f, x: f(x))
    assert count(lowered(module, np.arange(2), gives=[1]), "buffer.copy") == 0
    testing.run(module, x := np.arange(2), backend="llvm")
    assert x.tolist() == [7, 1]


def test_each_result_of_a_call_may_be_overwritten():
    def main(f, x):
        return x + 1, *(put(y, 0, at + 7) for at, y in enumerate(f(x + 1)))

    module = calling(lambda x: (x, x * 2, x * 2), main)
    lowered(module, np.arange(2), gives=[[1, 2], [7, 2], [8, 4], [9, 4]])


def test_a_pure_callee_may_hold_tensors_that_its_caller_never_sees():
    callee = build_function("f", [I64], lambda k: t.cumsum(t.full(3, k))[2])
    main = build_function("main", [I64], lambda k: call_function(callee, k))
    assert not main.body.effects
    lowered(Module((main, callee)), np.int64(2), gives=[6])


def test_text_that_no_builder_has_normalized():
    module = testing.parse("""swir 1
    func @main(%x: tensor<i64, [?]>, %c: bool) {
      %n = tensor.dim(%x) [axis=0]
      %twice = tensor.generate(%n) [results=[tensor<i64, [?]>]] { |%i: index|
        %v = tensor.get(%x, %i)
        %w = arith.add(%v, %v)
        yield %w
      }
      %unused = tensor.empty(%n) : tensor<i64, [?]>
      %zero = const [value=0] : index
      %once = const [value=1] : index
      %a, %b = affine.for(%zero, %once, %twice, %twice) {
        |%k: index, %p: tensor<i64, [?]>, %q: tensor<i64, [?]>|
        %m = tensor.dim(%p) [axis=0]
        %reversed = tensor.update(%p, %m) { |%i: index|
          %length = tensor.dim(%p) [axis=0]
          %one = const [value=1] : index
          %last = affine.sub(%length, %one)
          %j = affine.sub(%last, %i)
          %v = tensor.get(%p, %j)
          yield %v, %i
        }
        yield %reversed, %q
      }
      %yes = const [value=true] : bool
      %same = if(%yes) { yield %b } { yield %b }
      %nine = const [value=9] : i64
      %changed = tensor.set(%same, %nine, %zero)
      %u = tensor.literal [data=[4, 5]] : tensor<i64, [2]>
      %v = tensor.literal [data=[4, 5]] : tensor<i64, [2]>
      %w = tensor.set(%u, %nine, %zero)
      return %a, %b, %changed, %v, %w
    }""")
    gives = [[4, 2, 0], [0, 2, 4], [9, 2, 4], [4, 5], [9, 5]]
    assert count(lowered(module, np.arange(3), np.True_, gives=gives), "buffer.constant") == 1
    alone = testing.lower(module, "tensor.lower_to_mem")
    assert [x.tolist() for x in testing.run(alone, np.arange(3), np.True_)] == gives


def test_a_chain_of_concats_does_not_nest_without_end():
    def build(part):
        joined = part
        for _ in range(45):
            joined = t.concat([*[part] * 7, joined])
        return joined

    module = testing.module_of([t.tensor_type(I64, 1)], build)
    assert count(testing.round_trip(testing.lower(module, *PHASES)), "buffer.alloc") > 1


def calls_made(action, *args):
    total = 0

    def note(frame, event, arg):
        nonlocal total
        total += 1

    sys.setprofile(note)
    try:
        action(*args)
    finally:
        sys.setprofile(None)
    return total


LINKS = {
    "maps": lambda x, k: x + k,
    "sets": lambda x, k: put(x, 0, k),
    "branches": lambda x, k: branch(x[0] > k, lambda: put(x, 0, k), lambda: x)[0],
    "sums": lambda x, k: x - t.sum(x),
    "reads in both arms": lambda x, k: t.generate(
        t.shape(x), lambda i: branch(i > k, lambda: x[i] + 1, lambda: x[i] * 2)[0]
    ),
}


def chain(link, length):
    def build(x):
        for k in range(length):
            x = LINKS[link](x, k)
        return x

    return testing.module_of([VECTOR], build)


@pytest.mark.parametrize("link", LINKS)
def test_the_work_grows_linearly_along_a_chain(link):
    short, long = (calls_made(testing.lower, chain(link, n), *PHASES) for n in (50, 200))
    assert long < 4.6 * short


@pytest.mark.parametrize("link", ["maps", "sets"])
def test_nothing_recurses_along_a_chain(link):
    module = testing.lower(chain(link, 1200), *PHASES)
    assert count(module, "buffer.alloc") == 1
    testing.assert_same(
        testing.run(chain(link, 1200), np.arange(2)), testing.run(module, np.arange(2))
    )
