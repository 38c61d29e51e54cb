"""Kernels that are written with the axioms themselves, and what `gpu.check` makes of them."""

import numpy as np
import pytest

from stepwell import BOOL, Body, Compiler, IRError, Settings, testing
from stepwell.structure import branch, check, repeat
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.axioms import constant
from stepwell_arith.types import F16, F32, F64, I8, I32, I64, U32, VectorType, dtype_of
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType
from stepwell_gpu import axioms as gpu
from stepwell_gpu import threads
from stepwell_gpu.grids import in_shared, launch, on_device
from stepwell_gpu.results import downloaded
from stepwell_gpu.sim.memory import KernelFault
from stepwell_gpu.testing import BACKEND, assemble, watching
from stepwell_mem import axioms as mem

N = 128
simulated = pytest.mark.skipif(BACKEND != "cuda-sim", reason="only the simulator reports it")


def kernel(body, element=I64, groups=2):
    """A module that runs `body(source, target, group, item)` on N elements, in groups of 64."""

    def main(x):
        source, target = gpu.buf_alloc_copy(x), on_device(element, [N])
        launch(groups, lambda *ids: body(source, target, *ids), items=64)
        return downloaded(target)

    return testing.round_trip(testing.module_of([BufferType(element, (N,))], main))


def run(module, x=None):
    with watching():
        return testing.run(module, np.arange(N) if x is None else x, backend=BACKEND)


def ptx_of(module):
    code = Compiler(Settings(backend="cuda"), verifies=True).code(module)
    assemble(code, "sm_80")
    return code


def reversal(has_barrier):
    def body(source, target, group, item):
        tile = in_shared(I64, 64)
        tile[item] = source[group * 64 + item]
        if has_barrier:
            threads.barrier.emit()
        target[group * 64 + item] = tile[63 - item]

    return kernel(body)


def test_a_barrier_orders_shared_memory():
    assert list(run(reversal(True))) == list(np.arange(N).reshape(2, 64)[:, ::-1].flat)


@simulated
def test_a_kernel_that_lacks_a_barrier_is_a_reported_race():
    with pytest.raises(
        KernelFault, match="races: it reads shared memory that thread 63 of group 0"
    ):
        run(reversal(False))


def overwrites_what_was_read(source, target, group, item):
    tile = in_shared(I64, 64)
    tile[item] = to_int(item)
    threads.barrier.emit()
    target[group * 64 + item] = tile[0]
    branch(item.eq(63), lambda: buffer.write.emit(tile, to_int(item), index(0)))


def crosses_groups(source, target, group, item):
    target[group * 64 + item] = to_int(item)
    threads.barrier.emit()
    source[group * 64 + item] = target[127 - group * 64 - item]


def shares_an_element(source, target, group, item):
    target[group * 64 + item // 2] = source[item]


def reads_what_is_updated(source, target, group, item):
    threads.buf_atomic(source, to_int(item), group, operation="add")
    target[group * 64 + item] = source[group]


def reads_too_far(source, target, group, item):
    target[group * 64 + item] = source[group * 64 + item + 1]


def leaves_its_tile(source, target, group, item):
    tile = in_shared(I64, 63)
    branch(group.eq(0), lambda: buffer.write.emit(tile, source[item], item))


def reads_an_unwritten_tile(source, target, group, item):
    target[group * 64 + item] = in_shared(I64, 64)[item]


def adds_to_unwritten_memory(source, target, group, item):
    target[group * 64 + item] += 1


def steers_by_unwritten_memory(source, target, group, item):
    branch(target[item] > 0, lambda: buffer.write.emit(source, to_int(item), group * 64 + item))


def loads_askew(source, target, group, item):
    buffer.store.emit(target, buffer.load(source, item, type=VectorType(I64, 2)), item * 2)


def shuffles_alone(source, target, group, item):
    def odd():
        target[group * 64 + item] = threads.shuffle(source[item], constant(1, I64), mode="xor")

    branch((item % 2).eq(1), odd)


@simulated
@pytest.mark.parametrize(
    ("body", "report"),
    [
        (overwrites_what_was_read, "63 of group 0 races: it writes shared memory that .* reads"),
        (crosses_groups, "of group 0 races: it reads global memory that .* of group 1 writes"),
        (shares_an_element, "races: it writes global memory that .* writes"),
        (reads_what_is_updated, "races: it reads global memory that .* atomically updates"),
        (reads_too_far, "thread 63 of group 1 reads out of bounds"),
        (leaves_its_tile, "thread 63 of group 0 writes out of bounds"),
        (reads_an_unwritten_tile, "reads uninitialized shared memory"),
        (adds_to_unwritten_memory, "stores a value computed from uninitialized memory"),
        (steers_by_unwritten_memory, "branches on a value from uninitialized memory"),
        (loads_askew, "thread 1 of group 0 reads a misaligned"),
        (shuffles_alone, "shuffles while others of its warp do not"),
    ],
)
def test_the_simulator_reports(body, report):
    with watching(), pytest.raises(KernelFault, match=rf"<string>:\d+.*{report}"):
        testing.run(kernel(body), np.arange(N), backend="cuda-sim")


@simulated
def test_a_race_is_found_between_groups_that_are_far_apart():
    def body(source, target, group, item):
        is_writer = item.eq(0) & (group.eq(0) | group.eq(1999))
        branch(is_writer, lambda: buffer.write.emit(target, to_int(group), item))

    with pytest.raises(KernelFault, match=r"group 1999 races.* of group 0 writes"):
        run(kernel(body, groups=2000))


@pytest.mark.parametrize(
    ("mode", "element"),
    [("xor", F64), ("up", I8), ("down", F32), ("index", I64), ("xor", F16), ("up", BOOL)],
)
def test_shuffles(mode, element):
    def body(source, target, group, item):
        at = group * 64 + item
        target[at] = threads.shuffle(source[at], constant(5, I64), mode=mode)

    x, lane = (np.arange(N) % 7 * -3).astype(dtype_of(element)), np.arange(N) % 32
    partner = {"xor": lane ^ 5, "up": lane - 5, "down": lane + 5, "index": lane * 0 + 5}[mode]
    partner = np.where((partner < 0) | (partner > 31), lane, partner)
    assert list(run(kernel(body, element), x)) == list(x[np.arange(N) - lane + partner])
    assert "shfl.sync" in ptx_of(kernel(body, element))


@pytest.mark.parametrize(
    ("operation", "element", "fold"),
    [
        ("add", F32, np.add),
        ("add", I64, np.add),
        ("min", I32, np.minimum),
        ("max", U32, np.maximum),
        ("and", I64, np.bitwise_and),
        ("or", I32, np.bitwise_or),
        ("xor", I64, np.bitwise_xor),
    ],
)
def test_atomics_on_shared_memory(operation, element, fold):
    def body(source, target, group, item):
        cell = in_shared(element, 1)
        branch(item.eq(0), lambda: buffer.write.emit(cell, source[group * 64], index(0)))
        threads.barrier.emit()
        term = source[group * 64 + item]
        branch(
            item > 0,
            lambda: threads.buf_atomic(cell, term, index(0), operation=operation),
            lambda: term,
        )
        threads.barrier.emit()
        target[group * 64 + item] = cell[0]

    x = (np.arange(N) * 6 - 99).astype(dtype_of(element))
    expected = fold.reduce(x.reshape(2, 64), axis=1, dtype=x.dtype).repeat(64)
    assert list(run(kernel(body, element), x)) == list(expected)
    assert ".shared." + operation in ptx_of(kernel(body, element)).replace(".gpu", "")


def test_an_atomic_gives_each_thread_its_own_ticket():
    def body(source, target, group, item):
        ticket = threads.buf_atomic(source, constant(1, I64), index(0), operation="add")
        target[group * 64 + item] = ticket

    assert sorted(run(kernel(body))) == list(range(N))


def constant_table():
    return mem.constant(values=(5, 6, 7, 8), type=mem.PointerType(I64, (), gpu.CONSTANT))


def test_constant_and_local_memory_have_their_own_pointers_and_tokens():
    def body(source, target, group, item):
        own = mem.slot(type=mem.PointerType(I64, (4,), gpu.LOCAL))

        def fill(i):
            mem.store.emit(
                mem.lea(own, to_int(i)),
                mem.load(mem.lea(constant_table(), to_int(i)), type=I64) + source[item],
            )

        for_range(0, 4, fill)
        target[group * 64 + item] = mem.load(mem.lea(own, source[item] % 4), type=I64)

    assert list(run(kernel(body))) == [5 + n % 4 + n for n in range(64)] * 2
    lowered = Compiler(Settings(backend="cuda")).lower(kernel(body), "mem.add_mem")
    tokens = {str(param.type) for param in lowered.functions[1].body.params if param.type.erased}
    assert tokens == {"M", 'M<"constant">', 'M<"global">', 'M<"local">'}
    assert "st.local" in ptx_of(kernel(body))


def test_a_failed_check_stops_its_thread_and_reaches_the_host():
    def body(source, target, group, item):
        x = source[group * 64 + item]
        check.emit(x >= 0, error="ValueError", message="negative")
        check.emit(x < 1000, x, error="OverflowError", message="{} is too large")
        target[group * 64 + item] = x

    assert list(run(kernel(body))) == list(range(N))
    with watching(), pytest.raises(OverflowError, match=f"^{2**62 + 5} is too large"):
        testing.run(kernel(body), np.r_[[0] * 70, 2**62 + 5, -1, [2000] * 56], backend=BACKEND)


def test_scalars_of_every_type_reach_a_kernel():
    types = [BOOL, I8, F16, F32, I32, F64, INDEX]

    def main(*scalars):
        cells = [on_device(I64 if x.type is INDEX else x.type, [1]) for x in scalars]

        def body(group, item):
            for cell, x in zip(cells, scalars, strict=True):
                branch(
                    item.eq(0),
                    lambda c=cell, x=x: buffer.write.emit(
                        c, to_int(x) if x.type is INDEX else x, item
                    ),
                )

        launch(1, body, 32)
        return [downloaded(cell)[0] for cell in cells]

    given = (
        np.True_,
        np.int8(-3),
        np.float16(1.5),
        np.float32(-2.25),
        np.int32(-7),
        np.float64(0.1),
        np.int64(2**40),
    )
    assert testing.run(testing.module_of(types, main), *given, backend=BACKEND) == given


def test_work_on_two_streams():
    def main(x, y):
        streams, results = [gpu.stream(), gpu.stream()], []
        for given, stream in zip((x, y), streams, strict=True):
            data = gpu.buf_alloc_copy(given, stream)

            def double(group, item, data=data):
                data[item] *= 2

            gpu.launch.emit(index(1), stream, regions=[Body((INDEX, INDEX), double)], items=N)
            results += [buffer.allocate(I64, [N]), data]
            gpu.buf_copy_to_host.emit(*results[-2:], stream)
        for stream in streams:
            gpu.synchronize.emit(stream)
        for data in results[1::2]:
            buffer.free.emit(data)
        return results[::2]

    module = testing.round_trip(testing.module_of([BufferType(I64, (N,))] * 2, main))
    with watching():
        found = testing.run(module, np.arange(N), np.ones(N, int), backend=BACKEND)
    assert [list(each) for each in found] == [list(range(0, 2 * N, 2)), [2] * N]


POINTERS = """
swir 1
func @f(%x: ptr<f64>, %y: ptr<f64>, %n: i64) [takes=[["float64", [3]], ["float64", [?]]]] {
  %first = gpu.alloc_copy(%x, %n)
  %second = gpu.alloc(%n) : ptr<f64, [], "global">
  gpu.copy_to_device(%second, %first, %n)
  gpu.copy_to_device(%first, %y, %n)
  gpu.copy_to_host(%x, %first, %n)
  gpu.copy_to_host(%y, %second, %n)
  gpu.free(%first)
  gpu.free(%second)
}
"""


@pytest.mark.parametrize("backend", ["interp", BACKEND])
def test_the_pointer_forms_swap_two_arrays(backend):
    x, y = np.arange(3.0), -np.arange(3.0) - 1
    testing.run(testing.parse(POINTERS), x, y, backend=backend)
    assert list(x) == [-1, -2, -3] and list(y) == [0, 1, 2]


def test_lower_ptr_turns_the_buffer_forms_into_the_pointer_forms():
    def main(x):
        return downloaded(gpu.buf_alloc_copy(x))

    module = testing.module_of([BufferType(F32, (None, 3))], main)
    phases = ["buffer.free", "buffer.lower_ptr", "affine.lower_index", "mem.add_mem"]
    lowered = testing.assert_keeps_meaning(module, phases, np.ones((2, 3), np.float32))
    assert {a.name for a in lowered.axioms if "gpu" in a.name} == {
        "gpu.alloc_copy",
        "gpu.copy_to_host",
    }


def reads_host_memory(source, target, group, item):
    target[item] = buffer.constant(data=(1, 2), type=BufferType(I64, (2,)))[item % 2]


def writes_constant_memory(source, target, group, item):
    mem.store.emit(constant_table(), source[item])


def waits_in_a_branch(source, target, group, item):
    branch(source[item] > 0, threads.barrier.emit)


def waits_in_a_loop(source, target, group, item):
    for_range(0, item, lambda i: threads.barrier.emit())


def waits_until_a_later_trip_differs(source, target, group, item):
    def trip(now, following):
        threads.barrier.emit()
        return [now < 9, following, following + to_int(item)]

    repeat([constant(0, I64), constant(1, I64)], trip)


def allocates(source, target, group, item):
    on_device(I64, [item])[0] = source[item]


def shares_too_much(source, target, group, item):
    in_shared(I64, 8192)[item] = source[item]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (reads_host_memory, "a kernel cannot access host memory"),
        (writes_constant_memory, "constant memory cannot be written"),
        (waits_in_a_branch, "gpu.barrier: whether a thread reaches it depends on the thread"),
        (waits_in_a_loop, "gpu.barrier: whether"),
        (waits_until_a_later_trip_differs, "gpu.barrier: whether"),
        (allocates, "mem.alloc: a kernel cannot do this"),
        (shares_too_much, "it shares 65536 bytes"),
    ],
)
def test_check_rejects_a_kernel_that(body, cause):
    with pytest.raises(IRError, match=rf"<string>:\d+.*{cause}"):
        ptx_of(kernel(body))


def test_check_rejects_device_work_on_the_host_and_reports_every_fault():
    def main(x):
        threads.barrier.emit()
        return gpu.buf_alloc_copy(x)[0]

    with pytest.raises(IRError, match=r"(?s)only inside gpu.launch.*cannot access global memory"):
        ptx_of(testing.module_of([BufferType(I64, (N,))], main))


def test_a_barrier_may_depend_on_the_group():
    def body(source, target, group, item):
        for_range(0, group, lambda i: branch(source[i] >= 0, threads.barrier.emit))
        target[group * 64 + item] = source[item]

    assert list(run(kernel(body))) == list(range(64)) * 2
