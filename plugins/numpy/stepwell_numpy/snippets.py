"""For tests: compile code that is given as text, in a chosen way, and compare it with NumPy."""

from __future__ import annotations

import ast
import itertools
import linecache
import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

import stepwell
from stepwell.jitted import Jitted
from stepwell_numpy import dispatch, inputs
from stepwell_numpy.testing import assert_matches, copy_arguments

MODES = ("constant", "general", "careful")
"""How a first call is compiled: for its extents, for any that are like them, or for any at all."""

_BATCH = 40
_numbers = itertools.count()


def function_from(parameters: Iterable[str], body: str, **names: Any) -> Callable[..., Any]:
    """A function whose source can be read, like one in a file. It sees `np` and the `names`."""
    text = f"def snippet({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n"
    file = f"<snippet {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"np": np, **names}
    exec(compile(text, file, "exec"), namespace)
    function: Callable[..., Any] = namespace["snippet"]
    return function


def scheduled(function: Callable[..., Any], is_threaded: bool = False, **target: int) -> Jitted:
    """Compiled with the IR verified after each phase, and with these changes to the `Target`.

    With `is_threaded`, every kernel that can use threads does, however small.
    """
    jitted = stepwell.jit(function)
    compiler = jitted.compiler
    compiler.verifies = True
    compiler.backend.target = replace(compiler.backend.target, **target)
    if is_threaded:
        phases = {name: {"grain": 1} for name in ("schedule.decide", "schedule.expand")}
        compiler.settings = replace(compiler.settings, phases=phases)
    return jitted


def modes(*usual: str) -> Sequence[str]:
    """The modes that a test is run in: all of them, if the run is to be thorough."""
    return MODES if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else usual


@contextmanager
def compiling(mode: str) -> Iterator[None]:
    """Compile at once what otherwise takes several calls with changing extents."""
    with (
        mock.patch.object(
            inputs, "MAX_GENERALIZATIONS", inputs.MAX_GENERALIZATIONS * (mode == "constant")
        ),
        mock.patch.object(
            dispatch, "_MOST_SPECULATIONS", dispatch._MOST_SPECULATIONS * (mode != "careful")
        ),
    ):
        yield


def assert_cases_match(
    cases: str | Iterable[str],
    given: Mapping[str, Any],
    mode: str = "constant",
    ulps: float = 0,
    may_refuse: bool = False,
) -> None:
    """Each case does what it does in NumPy, and a failure names all that do not.

    A line holds expressions of the `given` names with commas between them, each a case; or it is
    one case: statements that each end in `;`, and then the result. Expressions that NumPy accepts
    are compiled many at a time. In any `mode` but "constant", every kernel runs on threads.
    """
    listed = cases_in(cases)

    def faults_of(some: Sequence[str]) -> list[str]:
        found = ((case, _fault(case, given, mode, ulps, may_refuse)) for case in some)
        return [f"{case}: {why[:300]}" for case, why in found if why]

    with compiling(mode), warnings.catch_warnings(action="ignore"):
        shared = [case for case in listed if _can_share_a_function(case, given)]
        faults = faults_of([case for case in listed if case not in shared])
        for start in range(0, len(shared), _BATCH):
            batch = shared[start : start + _BATCH]
            if together := faults_of([", ".join(batch)]):
                faults += faults_of(batch) or together
    assert not faults, "\n".join(faults)


def cases_in(cases: str | Iterable[str]) -> list[str]:
    lines = cases.splitlines() if isinstance(cases, str) else cases
    return [case for line in lines if line.strip() for case in _split(line.strip())]


def _split(line: str) -> list[str]:
    tree = None if ";" in line else ast.parse(line, mode="eval").body
    return list(map(ast.unparse, tree.elts)) if isinstance(tree, ast.Tuple) else [line]


def _call_of(case: str, given: Mapping[str, Any]) -> tuple[Callable[..., Any], list[Any]]:
    used = [name for name in given if re.search(rf"(?<![.\w]){name}\b", case)]
    *statements, result = case.split("; ")
    body = "\n".join([*statements, f"return {result}"])
    return function_from(used, body), [given[name] for name in used]


def _can_share_a_function(case: str, given: Mapping[str, Any]) -> bool:
    # One that raises would hide the cases after it.
    return ";" not in case and "out=" not in case and numpy_accepts(case, given)


def numpy_accepts(case: str, given: Mapping[str, Any]) -> bool:
    function, args = _call_of(case, given)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*copy_arguments(args))
    except Exception:  # whichever it is
        return False
    return True


def _fault(case: str, given: Mapping[str, Any], mode: str, ulps: float, may_refuse: bool) -> str:
    function, args = _call_of(case, given)
    compiled = scheduled(function, is_threaded=mode != "constant")
    try:
        assert_matches(compiled, *args, tolerance=ulps * float(np.finfo(np.float32).eps))
        try:
            expected = function(*copy_arguments(args))
        except Exception:  # its class has been compared
            return ""
        _assert_alike(expected, compiled(*copy_arguments(args)), ulps)
    except Exception as error:  # it is reported with the case
        if (
            may_refuse
            and isinstance(error, stepwell.CompileError)
            and "Stepwell failed" not in error.cause
        ):
            return ""
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return ""


def _assert_alike(expected: Any, found: Any, ulps: float) -> None:
    """The same order of axes in memory, and floats that are as close as their own type allows."""
    if isinstance(expected, tuple):
        for pair in zip(expected, found, strict=True):
            _assert_alike(pair[0], pair[1], ulps)
    if isinstance(expected, np.ndarray) and expected.size:
        assert _memory_order(found) == _memory_order(expected), "the memory order differs"
    if ulps and getattr(expected, "dtype", None) in (np.float32, np.float64):
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(found, expected, ulps * limits.eps, ulps * limits.tiny)


def _memory_order(array: Any) -> Sequence[int]:
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1]
    return sorted(moving, key=lambda axis: -abs(array.strides[axis]))
