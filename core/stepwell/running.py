"""`stepwell run`: arguments from text, a call that may crash, and results as text."""

import ast
import multiprocessing
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell.compiler import Compiler
from stepwell.convention import ports
from stepwell.errors import StepwellError
from stepwell.ir import Module
from stepwell.types import Port, fits_shape, format_literal


def run(compiler: Compiler, module: Module, texts: Sequence[str]) -> list[str]:
    """The results of the module's first function."""
    takes, _ = ports(module.main)
    if len(takes) != len(texts):
        raise StepwellError(f"@{module.main.name} takes {len(takes)} arguments, not {len(texts)}")
    args = [_read_argument(text, port) for text, port in zip(texts, takes, strict=True)]

    def call() -> list[str]:
        function = compiler.compile(module)
        try:
            results = function(*args)
        except BaseException as error:  # whatever the program's checks name
            raise StepwellError(f"the program raised {type(error).__name__}: {error}") from None
        results = results if isinstance(results, tuple) else [results]
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            return [str(result) for result in results if result is not None]

    return _in_child_process(call)


def _in_child_process(call: Callable[[], list[str]]) -> list[str]:
    """Native code can follow a wild pointer, which must not end the command without a word."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def serve() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            sender.send(call())
        except StepwellError as error:
            sender.send(error)

    child = context.Process(target=serve)
    with receiver:
        with sender:
            child.start()
        try:
            outcome: list[str] | StepwellError = receiver.recv()
        except EOFError:
            child.join()
            code = child.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            hint = "--backend interp checks every memory access"
            outcome = StepwellError(f"the program ended without a result ({how})", hint=hint)
        except KeyboardInterrupt:
            child.kill()
            raise
        finally:
            child.join()
    if isinstance(outcome, StepwellError):
        raise outcome
    return outcome


class _Words(ast.NodeTransformer):
    """Lets a Python literal hold the words of IR text."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"inf": np.inf, "nan": np.nan, "true": True, "false": False}[node.id])


def _read_array(text: str) -> np.ndarray[Any, Any]:
    try:
        if text.endswith(".npy"):
            with open(text, "rb") as file:
                return np.lib.format.read_array(file)
        return np.asarray(ast.literal_eval(_Words().visit(ast.parse(text.strip(), mode="eval"))))
    except Exception as error:  # a damaged header or an odd literal can raise almost anything
        cause = error if text.endswith(".npy") else "expected a number, a list or a .npy file"
        raise StepwellError(f"cannot read the argument {text!r}: {cause}") from None


def _read_argument(text: str, port: Port) -> Any:
    given = _read_array(text)
    shape = port.shape or ()
    if not fits_shape(given.shape, shape):
        found, wanted = format_literal(given.shape), format_literal(shape)
        raise StepwellError(f"the argument {text!r} has shape {found}, not {wanted}")
    value = _converted(given, port.dtype)
    if value is None:
        raise StepwellError(f"the argument {text!r} does not fit {port.dtype}")
    return value[()] if port.shape is None else value


def _converted(given: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any] | None:
    """Floats may round, but nothing may wrap, overflow or lose a part."""
    if given.dtype.kind not in ("biufc" if np.dtype(dtype).kind == "c" else "biuf"):
        return None
    with np.errstate(all="ignore"):
        value = given.astype(dtype, order="C")
    if value.dtype.kind in "fc":
        same = [np.isinf(part(value)) == np.isinf(part(given)) for part in (np.real, np.imag)]
    else:
        same = [value == given]
    return value if np.all(same) else None
