"""Stepwell: a tensor compiler made of plugins.

NumPy programmers need `jit` and `CompileError`. The rest is for building IR and writing plugins.
"""

from stepwell.axiom import Axiom, Interface, Replacement, axiom, axioms_in
from stepwell.backend import Backend, CachingBackend, Target
from stepwell.builder import Body, Builder, active, build_function
from stepwell.compiler import Compiler
from stepwell.config import Settings
from stepwell.debugging import debug
from stepwell.errors import (
    CompileError,
    ConfigError,
    IRError,
    Location,
    PluginError,
    StepwellError,
    require,
)
from stepwell.hooks import hookimpl, hookspec
from stepwell.ir import Effect, Function, Module, Op, Region, Value, types_of
from stepwell.jitted import jit
from stepwell.phase import Context, Phase
from stepwell.printer import print_module
from stepwell.rewrite import Rewriter, Rule, inline, rule
from stepwell.types import BOOL, Port, Shape, Type
from stepwell.verify import verify

__all__ = [
    "BOOL", "Axiom", "Backend", "Body", "Builder", "CachingBackend", "CompileError", "Compiler",
    "ConfigError", "Context", "Effect", "Function", "IRError", "Interface", "Location", "Module",
    "Op", "Phase", "PluginError", "Port", "Region", "Replacement", "Rewriter", "Rule", "Settings",
    "Shape", "StepwellError", "Target", "Type", "Value", "active", "axiom", "axioms_in",
    "build_function", "debug", "hookimpl", "hookspec", "inline", "jit", "print_module", "require",
    "rule", "types_of", "verify",
]  # fmt: skip
