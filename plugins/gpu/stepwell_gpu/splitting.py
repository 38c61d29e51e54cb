"""Split a lowered module into code for the device, and code that the `llvm` backend takes.

On the host, each op of this plugin becomes a call to the method of `runtime.Call` of its name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stepwell import Function, Module, Op, Region, Replacement, Rewriter, Rule, Type, Value, rule
from stepwell.convention import ports, spread
from stepwell.structure import CALLS
from stepwell_arith.axioms import constant
from stepwell_arith.types import I64, size_of
from stepwell_gpu import axioms as gpu
from stepwell_gpu import host_calls
from stepwell_gpu.axioms import STREAM
from stepwell_gpu.host_calls import as_word, launch, serve
from stepwell_llvm import axioms as machine
from stepwell_llvm.record import WORD
from stepwell_llvm.words import Word


class Halves(NamedTuple):
    host: Module
    device: Module
    kernels: list[tuple[str, int]]
    """The name and the group size of each."""


class _WithoutTokens(Rewriter):
    """From here on, the order of the ops is all the order that is needed."""

    def convert(self, type: Type) -> Sequence[Type]:
        return () if type.erased else (I64 if type is STREAM else type,)


def _reached(module: Module, names: Iterable[str]) -> list[Function]:
    """The named functions, then those that they call, on the same side."""
    functions = {function.name: function for function in module.functions}
    found = list(dict.fromkeys(names))
    for name in found:
        calls = (op for op in functions[name].body.walk() if op.axiom in CALLS)
        callees = {op.attrs["callee"]: None for op in calls if op.axiom is not gpu.start}
        found += [callee for callee in callees if callee not in found]
    return [functions[name] for name in found]


def _operands(new: Rewriter, op: Op) -> tuple[Sequence[Value], Word]:
    """The operands but for the stream, and the stream."""
    streams = [new[value] for value in op.operands if value.type is STREAM]
    return new.all(v for v in op.operands if v.type is not STREAM), streams[0] if streams else 0


def _bytes(pointer: Value, count: Value) -> Value:
    return count * size_of(pointer.type.element)


@rule(gpu.stream)
def serve_stream(new: Rewriter, op: Op) -> Replacement:
    return serve("stream")


@rule(gpu.synchronize, gpu.free)
def serve_plainly(new: Rewriter, op: Op) -> Replacement:
    operands, stream = _operands(new, op)
    serve(op.axiom.name.removeprefix("gpu."), *operands, stream)
    return ()


@rule(gpu.alloc, gpu.alloc_copy, gpu.mirror)
def serve_allocation(new: Rewriter, op: Op) -> Replacement:
    ((*source, count), last), type = _operands(new, op), op.result.type
    size = [*source, _bytes(op.result, count)] if source else [count, size_of(type.element)]
    last = int(op.attrs.get("written", False)) if op.axiom is gpu.mirror else last
    return gpu.pointer(serve(op.axiom.name.removeprefix("gpu."), *size, last), type=type)


@rule(gpu.copy_to_device, gpu.copy_to_host)
def serve_copy(new: Rewriter, op: Op) -> Replacement:
    (target, source, count), stream = _operands(new, op)
    name = "copy_result" if op.attrs.get("result") else op.axiom.name.removeprefix("gpu.")
    name = "copy_on_device" if target.type is source.type else name
    serve(name, target, source, _bytes(source, count), stream)
    return ()


def _serve_start(numbers: dict[str, int], new: _ForHost, op: Op) -> Replacement:
    """The table lists where each argument lies, as `cuLaunchKernel` wants. They follow it."""
    (groups, *args), stream = _operands(new, op)
    table = machine.scratch(words=2 * len(args))
    for at, arg in enumerate(args):
        place = table + (len(args) + at) * WORD
        machine.poke.emit(table + at * WORD, place)
        machine.poke.emit(place, as_word(arg))
    launch(new.launcher, numbers[op.attrs["callee"]], groups, op.attrs["items"], table, stream)
    return ()


class _ForHost(_WithoutTokens):
    def __init__(self, rules: Iterable[Rule], function: Function, main: Function) -> None:
        super().__init__(rules)
        self.main, self.top = main, function.body

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        if region is self.top and gpu.start in region.axioms:
            self.launcher = serve("launcher")
        if region is self.main.body:
            self.bind(region.params, args)
            self._announce_arguments()
        return super().inline(region, *args)

    def _announce_arguments(self) -> None:
        """An argument that host code uses as it is may turn out to be on the device."""
        body, takes = self.main.body, ports(self.main)[0]
        used = {v for op in body.walk() if op.axiom is not gpu.mirror for v in op.operands}
        used.update(body.yields, *(region.yields for op in body.walk() for region in op.regions))
        for (_, shape), at in zip(takes, spread(takes, body.params), strict=True):
            pointer, *extents = body.params[at]
            if shape is not None and pointer in used:
                count, rest = constant(1, I64), iter(self.all(extents))
                for extent in shape:
                    count *= next(rest) if extent is None else extent
                serve("use_on_host", self[pointer], _bytes(pointer, count))


def device_half(module: Module) -> tuple[Module, list[tuple[str, int]]]:
    starts = (op for op in module.walk() if op.axiom is gpu.start)
    kernels = {op.attrs["callee"]: op.attrs["items"] for op in starts}
    functions = (_WithoutTokens().function(function) for function in _reached(module, kernels))
    return Module(tuple(functions)), list(kernels.items())


def halves(module: Module) -> Halves:
    device, kernels = device_half(module)
    numbers = {name: number for number, (name, _) in enumerate(kernels)}
    start = Rule((gpu.start,), lambda new, op: _serve_start(numbers, new, op))
    rules = [serve_stream, serve_plainly, serve_allocation, serve_copy, start]
    host = [
        _ForHost(rules, function, module.main).function(function)
        for function in _reached(module, [module.main.name])
    ]
    return Halves(Module((*host, *host_calls.functions())), device, kernels)
