"""How host code reaches the device: through the methods of `runtime.Call`, or the driver itself."""

from __future__ import annotations

from stepwell import Function, Value
from stepwell.structure import check
from stepwell_arith.types import I32, I64
from stepwell_gpu import axioms as gpu
from stepwell_gpu.device import MOST_GROUPS
from stepwell_llvm import axioms as machine
from stepwell_llvm.record import WORD
from stepwell_llvm.words import (
    Word,
    address_of,
    c_function,
    call,
    do,
    either,
    give_up_unless,
    read,
    when,
    word,
)
from stepwell_mem.axioms import PointerType

_MOST_WORDS = 4
_RAISED = -1


def as_word(value: Word) -> Value:
    is_pointer = isinstance(value, Value) and isinstance(value.type, PointerType)
    return gpu.address(word(value)) if is_pointer else word(value)


def serve(name: str, *args: Word) -> Value:
    """Call the method of this name. All share one native function, unlike general callbacks."""
    method, letters = address_of(f"sw.callback.gpu.{name}"), machine.text(value="L" * len(args))
    padding = [0] * (_MOST_WORDS - len(args))
    answer = call("stepwell_gpu_serve", method, letters, *map(as_word, args), *padding)
    check.emit(answer.ne(_RAISED), error="RuntimeError", message="a call to Python failed")
    return answer


def launch(
    launcher: Value, number: int, groups: Value, items: int, table: Value, stream: Word
) -> None:
    """`launcher` is zero, or the address of `cuLaunchKernel`, the default stream and each kernel.

    Python repeats a launch that fails, and then knows what to raise.
    """
    is_done = call("stepwell_gpu_launch", launcher, number, groups, items, table, stream)
    when(is_done.eq(0), lambda: serve("start", number, groups, table, stream))


def gpu_serve(method: Value, letters: Value, a: Value, b: Value, c: Value, d: Value) -> Value:
    state = call("PyGILState_Ensure")
    function = address_of("PyObject_CallFunction")
    found = machine.invoke(function, method, letters, a, b, c, d, results=(I64,), named=2)
    answer = either(found.eq(0), lambda: _RAISED, lambda: call("PyLong_AsLongLong", found))
    do("Py_DecRef", found)
    do("PyGILState_Release", state)
    return answer


def gpu_launch(
    launcher: Value, number: Value, groups: Value, items: Value, table: Value, stream: Value
) -> Value:
    give_up_unless(launcher.ne(0) & (groups > 0) & (groups <= MOST_GROUPS))
    kernel, shared_bytes, extra = read(launcher + (number + 2) * WORD), 0, 0
    stream = either(stream.eq(0), lambda: read(launcher + WORD), lambda: stream)
    args: list[Word] = [kernel, groups, 1, 1, items, 1, 1, shared_bytes, stream, table, extra]
    give_up_unless(machine.invoke(read(launcher), *map(word, args), results=(I32,)).eq(0))
    return word(1)


def functions() -> list[Function]:
    return [c_function(gpu_serve), c_function(gpu_launch)]
