"""Compiled code is found again whenever that is right, and never otherwise."""

import io
import os
import signal
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell import Compiler, Phase, fingerprint, registry
from stepwell.cache import RECENT
from stepwell.caching import CodeCache
from stepwell.fingerprint import Sources
from stepwell_numpy.testing import assert_matches

X = np.arange(6.0)

SCRIPT = """
import sys
import numpy as np
import stepwell
from helper import scale

@stepwell.jit
def f(x):
    return scale(x).sum()

print(f(np.ones(1 << 20)), f.cache_hits, "stepwell_llvm.entry" in sys.modules)
"""
COLD, WARM = "2097152.0 0 True", "2097152.0 1 False"


@pytest.fixture(autouse=True)
def _an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "2")
    monkeypatch.delenv("STEPWELL_CACHE")
    monkeypatch.setattr(RECENT, "write", lambda key, data: None)
    monkeypatch.setattr(RECENT, "entries", {})
    Path("script.py").write_text(SCRIPT)
    Path("helper.py").write_text("def scale(x):\n    return x * 2\n")


def start(prelude=""):
    command = [sys.executable, "-B", "-c", f"{prelude}\nimport script"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def said(process):
    return process.communicate(timeout=600)[0].strip()


def entries():
    """Those that hold code. A short one may hold the digest of Stepwell's files."""
    return sorted(path for path in Path("cache").glob("*.swc") if path.stat().st_size > 100)


def test_another_process_finds_the_code_until_a_helper_is_edited():
    assert [said(start()), said(start())] == [COLD, WARM]
    Path("helper.py").write_text("def scale(x):\n    return x * 3\n")
    assert said(start()) == "3145728.0 0 True"


def test_eight_processes_race_on_an_empty_cache():
    outputs = list(map(said, [start() for _ in range(8)]))
    assert {line.split()[0] for line in outputs} == {"2097152.0"}
    assert len(entries()) == 2 and not list(Path("cache").glob("*.part"))
    assert said(start()) == WARM


def test_damaged_files_are_replaced():
    def flipped(data):
        return data[:-200] + bytes([data[-200] ^ 4]) + data[-199:]

    said(start())
    whole = {path: path.read_bytes() for path in entries()}
    for damage in (lambda data: data[: len(data) // 2], flipped):
        for path, data in whole.items():
            path.write_bytes(damage(data))
        Path("cache/stepwell.usage").write_bytes(b"?")
        assert said(start()) == COLD
        assert {path: path.read_bytes() for path in entries()} == whole


def test_a_full_disk_and_a_process_killed_while_writing():
    full = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert said(start(full)) == COLD
    assert not entries() and not list(Path("cache").glob("*.part"))
    no_core = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    killed = start(f"{full}; {no_core}; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)")
    assert (said(killed), killed.returncode) == ("", -signal.SIGXFSZ)
    assert [path.stat().st_size for path in Path("cache").glob("*.part")] == [500]
    assert not entries() and said(start()) == COLD


PLUGIN = """
import os
from stepwell import hookimpl, rule
from stepwell_arith.axioms import mul
from toy_helper import FACTOR

@rule(mul)
def distort(new, op):
    x, y = new.all(op.operands)
    if str(x.type).startswith(("f64", "vec<f64")):
        return x * y * (FACTOR * int(os.environ.get("TOY", 1)) * {own})

@hookimpl
def stepwell_rules(phase):
    return [distort] if phase == "arith.expand_math" else []

@hookimpl
def stepwell_after_phase(phase):
    open("observed", "w").close()

@hookimpl
def stepwell_cache_key():
    return [os.environ.get("TOY", "")]
"""


def test_a_changed_plugin_never_gives_stale_code(monkeypatch):
    def factor(prelude=""):
        total, hits, _ = said(start(prelude)).split()
        Path("observed").unlink()  # which the plugin's hook makes, even if the cache is warm
        return float(total) / 2**21, int(hits)

    Path("toy-1.dist-info").mkdir()
    Path("toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    Path("toy-1.dist-info/entry_points.txt").write_text("[stepwell.plugins]\ntoy = toy\n")
    Path("helper.py").write_text("def scale(x):\n    return abs((x + 1) * x)\n")
    Path("toy.py").write_text(PLUGIN.format(own=1))
    Path("toy_helper.py").write_text("FACTOR = 1")
    assert [factor(), factor()] == [(1, 0), (1, 1)]
    Path("toy.py").write_text(PLUGIN.format(own=2))
    assert factor() == (2, 0)
    # Edited under a running process, which must not file its old code under the new source.
    assert factor("import toy; open('toy_helper.py', 'w').write('FACTOR = 3')") == (2, 0)
    assert factor() == (6, 0)
    monkeypatch.setenv("TOY", "5")
    assert factor() == (30, 0)


def test_stepwell_s_own_files_are_read_again_only_if_they_may_have_changed(monkeypatch):
    def digest_and_reads(seconds_later):
        monkeypatch.setattr(fingerprint, "_IMPORTED_AT", time.time_ns() + seconds_later * 10**9)
        with mock.patch.object(Sources, "_content", autospec=True, side_effect=read) as reading:
            return Sources(["helper"], []).digest, reading.call_count

    monkeypatch.syspath_prepend(".")
    read, file = Sources._content, Path("helper.py")
    (first, _), before = digest_and_reads(0), file.stat()
    assert [digest_and_reads(n) for n in (0, 2, 2)] == [(first, 1), (first, 1), (first, 0)]
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # an edit that keeps the size and the date
        file.write_text(file.read_text().replace("2", "3"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest_and_reads(2)[0] not in (first, None)


def hits(function, *args, change=lambda compiler: None, **options):
    jitted = stepwell.jit(function, **options)
    change(jitted.compiler)
    return assert_matches(jitted, *args).cache_hits


def double(x):
    return x * 2


def test_whatever_changes_the_code_changes_the_key(monkeypatch):
    def setting(**changes):
        return lambda compiler: setattr(compiler, "settings", replace(compiler.settings, **changes))

    def target(**changes):
        return lambda c: setattr(c.backend, "target", replace(c.backend.target, **changes))

    phases = [phase.name for phase in Compiler().pipeline]
    variants = [
        {},
        {"fastmath": True},
        {"pipeline": ["normalize", *phases]},
        {"change": setting(phases={"mem.sroa": {"max-elements": 3}})},
        {"change": target(threads=77)},
        {"change": target(vector_bytes=8)},
    ]
    assert [hits(double, X, **each) for each in variants * 2] == [0] * 6 + [1] * 6
    monkeypatch.setattr(Compiler().backend.machine, "identity", "another LLVM or processor")
    assert hits(double, X) == 0


def test_the_bits_of_a_nan_are_in_the_key():
    for payload in (1, 2):
        bits = 0x7FF8 << 48 | payload
        (nan,) = struct.unpack("d", struct.pack("Q", bits))
        assert stepwell.jit(lambda n: np.full(n, nan))(2).view(np.uint64)[0] == bits  # noqa: B023


def test_cached_code_is_bound_to_the_objects_of_the_new_function():
    def made(tag, error, weights):
        def f(x, *, at):
            if at < 0:
                raise error("negative")
            return tag, np.sort(x)[at] * weights[0]

        return stepwell.jit(f)

    for number, tag in enumerate([object(), object()]):
        error = type("Custom", (Exception,), {})
        f = made(tag, error, X + number)
        assert (f(X, at=2), f.cache_hits) == ((tag, 2 * number), number)
        with pytest.raises(error):
            f(X, at=-1)


def test_a_warm_cache_hides_nothing_from_those_who_watch():
    hits(double, X)
    with stepwell.debug(print_after="tensor.fuse", file=(report := io.StringIO())):
        assert hits(double, X) == 1
    assert "// after tensor.fuse" in report.getvalue()
    assert "test_cache.py" in str(stepwell.jit(double).explain(X))


def test_code_that_is_in_no_plugin_s_files_turns_the_cache_off():
    def add_a_plugin(compiler):
        plugins = {**compiler.registry.plugins, "toy": SimpleNamespace()}
        compiler.registry = compiler.backend.registry = registry.Registry(plugins)

    def add_a_phase(compiler):
        compiler.pipeline.insert(0, Phase("mine", ""))

    assert [hits(double, X, change=each) for each in [add_a_plugin, add_a_phase] * 2] == [0] * 4


def test_each_way_to_turn_it_off(monkeypatch):
    hits(double, X, cache=False)
    Path("pyproject.toml").write_text("[tool.stepwell]\ncache = false\n")
    assert said(start()) == COLD
    monkeypatch.setenv("STEPWELL_CACHE", "0")
    hits(double, X)
    assert not os.path.exists("cache")


def test_an_empty_cache_makes_no_key_before_the_code_is_built():
    cache = CodeCache(Compiler().backend)
    assert cache(["a"], lambda: b"%d" % ("sources" in vars(cache))) == b"0"
    assert CodeCache(Compiler().backend)(["a"], lambda: b"again") == b"0"


POOL_LAST = """
import os
import numpy as np
import stepwell
from stepwell_llvm import runtime

def total(size):
    assert stepwell.jit(lambda x: (x * 2).sum())(np.ones(size)) == 2 * size
    return runtime.PARALLEL in runtime._loaded

found = [total(8), total(1 << 21)]
if not os.fork():
    os._exit(not total(1 << 21))
print(*found, os.wait()[1])
"""


def test_the_pool_is_loaded_with_the_first_code_that_has_threads():
    Path("script.py").write_text(POOL_LAST)
    assert [said(start()) for _ in ("cold", "warm")] == ["False True 0"] * 2
