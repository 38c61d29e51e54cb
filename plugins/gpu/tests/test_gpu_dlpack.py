"""Device arrays pass with no copy, and results come back as their kind."""

import ctypes
import gc
import weakref
from collections import namedtuple
from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell.results import capsule_pointer
from stepwell_gpu import dlpack
from stepwell_gpu.testing import BACKEND, device, to_host, watching
from stepwell_gpu.twins import uploaded
from stepwell_numpy.testing import copy_arguments


class Foreign:
    """An array of a library that this module stands for."""

    def __init__(self, layout, ordinal=0, is_old=False):
        self.layout, self.ordinal, self.is_old, self.streams = layout, ordinal, is_old, []

    def __array_namespace__(self):
        return namedtuple("Namespace", "from_dlpack")(lambda x: Foreign(dlpack.imported(x, 1)))

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream, **newer):
        if self.is_old and newer:
            raise TypeError("unexpected keyword argument 'max_version'")
        self.streams.append(stream)
        return dlpack.DeviceArray(self.layout, self.ordinal).__dlpack__(**newer)

    def numpy(self):
        return to_host(dlpack.DeviceArray(self.layout, 0))


def on_device(base, *views, **options):
    """A copy of the base on the device, or else these views of that."""
    memory = uploaded(device(), base)
    layouts = (
        dlpack.Layout.like(view, memory.address + view.ctypes.data - base.ctypes.data, memory.owner)
        for view in views or [base]
    )
    found = [Foreign(layout, **options) for layout in layouts]
    return found if len(found) > 1 else found[0]


def jit(function):
    return stepwell.jit(function, backend=BACKEND)


def test_nothing_crosses_and_the_result_is_freed_with_its_array():
    x = np.arange(300, dtype=np.float32).reshape(20, 15)
    given, compiled = on_device(x), jit(lambda x: (x / x.sum(axis=0), x * 2))
    with watching() as work:
        found = compiled(given)
        assert work.uploads == work.downloads == [] and len(work.held) == 2
        np.testing.assert_allclose(found[0].numpy(), x / x.sum(axis=0), 1e-6, strict=True)
        np.testing.assert_array_equal(found[1].numpy(), x * 2, strict=True)
        del found
    assert given.streams == [device().stream]
    assert ".entry" in compiled.code(given) and "gpu." in repr(compiled.explain(given))


def test_a_library_that_may_convert_a_result_gets_it_complete():
    """JAX narrows 64-bit elements as it takes them, on a stream of its own."""
    library = mock.Mock()

    class Converting(Foreign):
        def __array_namespace__(self):
            return library

    given = Converting(on_device(np.arange(300)).layout)
    with mock.patch.object(device(), "synchronize", wraps=device().synchronize) as synchronize:
        library.from_dlpack.side_effect = lambda x: synchronize.assert_called_with(device().stream)
        jit(lambda x: x * 2)(given)
    library.from_dlpack.assert_called_once()


def in_place(a, b):
    a[1:] += b[:-1]
    return a


def serial(a, b):
    for i in range(1, len(a)):
        a[i] = a[i - 1] // 2 + b[i]
    return a[::-1], b[3:]


def with_sort(a, b):
    return np.sort(-a), (a * b).sum(), np.zeros((2, 0))


def nested(a, b):
    both = a + b
    return {"all": both, "part": [both[2::3], both]}


VIEWS = {
    "apart": lambda x: (x[:100], x[100:200]),
    "misaligned": lambda x: (x[1:101], x[103:203]),
    "strided": lambda x: (x[:200:2], x[200:]),
    "overlapping": lambda x: (x[10:110], x[:100]),
    "same": lambda x: (x[:100], x[:100]),
    "reversed": lambda x: (x[:100][::-1], x[200:]),
    "empty": lambda x: (x[:0], x[5:5]),
}


def as_numpy(value):
    if isinstance(value, dict | tuple | list):
        return [as_numpy(x) for x in (value.values() if isinstance(value, dict) else value)]
    assert type(value) is not np.ndarray, "an array came back on the host"
    return value.numpy() if isinstance(value, Foreign) else value


@pytest.mark.parametrize("function", [in_place, serial, with_sort, nested])
def test_any_layout_gives_numpys_answers(function):
    compiled = jit(function)
    for name, views in VIEWS.items():
        base = np.arange(300, dtype=np.int32) * 7 % 31
        whole, *given = on_device(base, base, *views(base))
        (twin,) = copy_arguments([base])
        expected = function(*views(twin))
        expected = list(expected.values()) if isinstance(expected, dict) else expected
        np.testing.assert_equal(as_numpy(compiled(*given)), expected, name)
        np.testing.assert_equal(whole.numpy(), twin, name)


def test_an_argument_comes_back_as_itself_and_a_view_shares_its_memory():
    given = on_device(np.arange(100.0))
    same, view = jit(lambda x: (x, x[10:20]))(x=given)
    assert same is given and view.layout.address == given.layout.address + 80


def test_host_and_device_arrays_mix_in_nests():
    def layer(x, weights):
        return x @ weights["w"] + weights["b"][0]

    w, b = np.arange(12.0).reshape(4, 3).T, np.arange(4.0)
    found = jit(layer)(np.ones((2, 3)), {"w": on_device(w.T, w), "b": [on_device(b)]})
    np.testing.assert_array_equal(found.numpy(), layer(np.ones((2, 3)), {"w": w, "b": [b]}))


def test_lists_and_dicts_that_the_function_changes_get_device_arrays():
    def step(state, history):
        state["x"] = state["x"] * 2
        history.append(state["x"] + state["host"])
        return state

    first, host = on_device(np.arange(50.0)), np.ones(50)
    state, history = {"x": first, "host": host}, [first]
    jit(step)(state, history)
    assert list(state["x"].numpy()) == list(range(0, 100, 2)) and state["host"] is host
    assert history[0] is first and list(history[1].numpy()) == list(range(1, 101, 2))


def test_an_array_that_is_kept_in_an_attribute_has_its_elements_on_the_host():
    class Layer:
        given = made = None

    def forward(layer, x):
        layer.given, layer.made = x[1:], x * 2
        return layer.made

    compiled, layer = jit(forward), Layer()
    for x in (np.arange(50.0), np.arange(50.0) + 7):
        found = compiled(layer, on_device(x))
        assert list(layer.given) == list(x[1:])
        assert list(layer.made) == list(found.numpy()) == list(2 * x)


def test_lists_and_strings_are_made_of_elements_from_the_device():
    def report(x):
        return f"{x[:3] * 2}", [x[7]] * int(x[90]), [[x[1]] * int(x[80])] * int(x[70])

    x = np.arange(100.0)
    assert jit(report)(on_device(x)) == report(x)


def test_an_array_that_cannot_say_that_it_is_writeable_is_not_written():
    given = on_device(np.arange(100), is_old=True)
    assert list(jit(lambda x: x + 1)(given).numpy()) == list(range(1, 101))
    with pytest.raises(ValueError, match="read-only"):
        jit(in_place)(given, given)
    assert list(given.numpy()) == list(range(100))


def test_writes_before_an_error_stay_and_the_arguments_are_let_go():
    def fails(x, at):
        x += 1
        return x[at]

    given = on_device(np.arange(100))
    owner = weakref.ref(given.layout.owner)
    with watching(), pytest.raises(IndexError):
        jit(fails)(given, np.array([100] * 50))
    assert list(given.numpy()) == list(range(1, 101))
    del given
    gc.collect()
    assert owner() is None


def test_a_list_that_holds_itself_is_refused_as_on_the_cpu():
    endless = [on_device(np.ones(3))]
    endless.append(endless)
    with pytest.raises(stepwell.CompileError, match="contains itself"):
        jit(lambda x: x[0] + 1)(endless)


def test_arrays_on_two_gpus_are_refused():
    x = np.ones(3)
    with pytest.raises(ValueError, match="different GPUs"):
        jit(in_place)(on_device(x), on_device(x, ordinal=1))


class Tensor(ctypes.Structure):
    """`DLTensor`, as dlpack.h declares it."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@pytest.mark.parametrize(
    ("version", "name", "header"), [(None, b"dltensor", 0), ((1, 0), b"dltensor_versioned", 32)]
)
def test_a_capsule_is_what_the_standard_says(version, name, header):
    layout = dlpack.Layout.like(np.empty((2, 3), np.float32, "F"), 0x7F00, None)
    capsule = dlpack.DeviceArray(layout, 3).__dlpack__(stream=1, max_version=version)
    tensor = Tensor.from_address(capsule_pointer(capsule, name) + header)
    assert (tensor.data + tensor.byte_offset, tensor.device[:], tensor.ndim) == (0x7F00, [2, 3], 2)
    assert (tensor.shape[:2], tensor.strides[:2]) == ([2, 3], [1, 2])


@pytest.mark.skipif(BACKEND != "cuda", reason="it needs a GPU")
@pytest.mark.parametrize("name", ["cupy", "torch", "jax"])
def test_a_real_library_whose_work_is_still_queued(name):
    library = pytest.importorskip(name)
    x = np.ones(1 << 24, np.float32)
    if name == "torch":
        if not library.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        given, stream = library.from_numpy(x).cuda(), library.cuda.stream(library.cuda.Stream())
        library.cuda.synchronize()
    elif name == "cupy":
        given, stream = library.asarray(x), library.cuda.Stream(non_blocking=True)
        library.cuda.Device().synchronize()
    else:
        if library.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
        given, stream = library.device_put(x), library.default_device(library.devices()[0])
    compiled = jit(lambda x: x * 2)
    compiled(given)
    with stream:
        for _ in range(200):
            given = given + 1
        found = compiled(given)
        assert type(found) is type(given)
        assert float(found.min()) == float(found.max()) == 402
