"""Helpers for testing plugins: run IR, apply phases, and check that they keep the meaning."""

import copy
import difflib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell.builder import Yields, build_function
from stepwell.compiler import Compiler
from stepwell.config import Settings, chosen_plugins
from stepwell.ir import Module
from stepwell.printer import print_module
from stepwell.random_programs import random_arguments as random_arguments
from stepwell.random_programs import random_module as random_module
from stepwell.types import Type


def module_of(types: Sequence[Type], build: Callable[..., Yields]) -> Module:
    """A module of one function, which `build` makes from parameters of these types."""
    return Module((build_function("main", types, build),))


def _reference(**settings: Any) -> Compiler:
    """STEPWELL_PLUGINS limits what this has, so that a test cannot lean on another plugin."""
    return Compiler(Settings(backend="interp", plugins=chosen_plugins(), **settings), verifies=True)


def parse(text: str) -> Module:
    """The module that this IR text holds."""
    return _reference().parse(text)


def lower(module: Module, *phases: str, options: dict[str, Any] | None = None) -> Module:
    """The module after these phases, verified after each. `options` are by phase name."""
    return _reference(pipeline=phases, phases=options or {}).lower(module)


def run(module: Module, *args: Any, backend: str = "interp") -> Any:
    """Call the first function with C-ordered arrays and NumPy scalars, using every plugin."""
    return Compiler(Settings(backend=backend), verifies=True).compile(module)(*args)


def count(module: Module, axiom_name: str) -> int:
    """How many ops of this axiom the module has, at any depth."""
    return sum(op.axiom.name == axiom_name for op in module.walk())


def round_trip(module: Module) -> Module:
    """The module printed, parsed back and verified. It must print the same again."""
    text = print_module(module)
    parsed = parse(text)
    assert print_module(parsed) == text, "printing, parsing and printing changed the text"
    return parsed


def assert_lowers_to(text: str, phases: Sequence[str], expected: str) -> None:
    """The phases turn one text into the other, whatever the values are named."""
    want, found = (
        print_module(m).splitlines() for m in (parse(expected), lower(parse(text), *phases))
    )
    diff = difflib.unified_diff(want, found, "expected", "found", lineterm="")
    assert want == found, "\n".join(diff)


def assert_same(expected: Any, found: Any, tolerance: float = 0.0) -> None:
    """Same types, dtypes, shapes and values. Floats may differ by `tolerance` of their scale."""
    assert type(expected) is type(found), f"expected {type(expected)}, found {type(found)}"
    if isinstance(expected, tuple | list):
        for pair in zip(expected, found, strict=True):
            assert_same(pair[0], pair[1], tolerance)
    elif isinstance(expected, np.ndarray | np.generic | float):
        want = np.asarray(expected)
        if tolerance and want.dtype.kind in "fc":
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(found, want, tolerance, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(found, want, strict=True)
    else:
        assert expected == found, f"expected {expected!r}, found {found!r}"


def assert_keeps_meaning(
    module: Module, phases: Sequence[str], *args: Any, tolerance: float = 0.0
) -> Module:
    """After each phase, the IR survives a round trip and does the same on `interp`.

    Both the results and the arguments afterwards are compared. Returns the last module.
    """

    def outcome(version: Module) -> Any:
        given = copy.deepcopy(args)
        return run(round_trip(version), *given), given

    expected = outcome(module)
    for phase in phases:
        before, module = module, lower(module, phase)
        if module is not before:
            try:
                assert_same(expected, outcome(module), tolerance)
            except AssertionError as error:
                error.add_note(f"after {phase}")
                raise
    return module
