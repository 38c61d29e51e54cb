"""Emitters for control flow and calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stepwell import CompileError, Op, Region, Value, rule
from stepwell.structure import call, check, const, extern, if_, loop
from stepwell_affine.loops import spawn
from stepwell_llvm.emit_polls import poll
from stepwell_llvm.emitter import Emitter, literal, llvm_type, quoted, real
from stepwell_llvm.work import is_scalar_loop

if TYPE_CHECKING:
    from stepwell_llvm.polling import Stretch

_SELDOM = '!prof !{!"branch_weights", i32 1, i32 2000}'


@rule(const)
def emit_constant(out: Emitter, op: Op) -> Any:
    return literal(op.attrs["value"], op.result.type)


@rule(check)
def emit_check(out: Emitter, op: Op) -> Any:
    condition, *details = real(op.operands)
    out.fail_unless(out[condition], op.attrs["error"], op.attrs.get("message", ""), details)
    return ()


@rule(if_)
def emit_branch(out: Emitter, op: Op) -> Any:
    starts, join = [out.fresh("then"), out.fresh("else")], out.fresh("join")
    if empty := [at for at, region in enumerate(op.regions) if not region.ops]:
        starts[empty[-1]] = join  # a phi tells the sides apart only if one has a block
    out.do(f"br i1 {out[op.operands[0]]}, label %{starts[0]}, label %{starts[1]}")
    before, incoming = out.block, []
    for start, region in zip(starts, op.regions, strict=True):
        if start != join:
            out.begin(start)
        yields, last = out.region(region), before if start == join else out.block
        incoming.append([f"[{out[value]}, %{last}]" for value in yields])
        if start != join:
            out.do(f"br label %{join}")
    out.begin(join)
    merged = zip(real(op.results), *incoming, strict=True)
    return [out.value(f"phi {llvm_type(result.type)} {a}, {b}") for result, a, b in merged]


@rule(loop)
def emit_loop(out: Emitter, op: Op) -> Any:
    polled = out.polls.loops if out.polls else {}
    initial = [out[value] for value in real(op.operands)]
    if stretch := polled.get(op):
        return _emit_in_stretches(out, op.regions[0], initial, stretch)
    return _emit_trips(out, op.regions[0], initial, polls=op in polled)


def _emit_trips(
    out: Emitter,
    region: Region,
    initial: Sequence[str],
    polls: bool = False,
    test: Callable[[], str] | None = None,
) -> list[str]:
    """`test` emits what stands for the region's own condition."""
    names, close = _begin_loop(out, real(region.params), initial)
    out.names.update(zip(real(region.params), names, strict=True))
    again, *yields = out.region(region)
    if polls:
        poll(out)
    condition, done = test() if test else out[again], out.fresh("done")
    following = [out[value] for value in yields]
    # Unrolling a vector loop or an outer loop further would only cost compile time.
    hint = "" if is_scalar_loop(region) else f", !llvm.loop {out.as_it_stands()}"
    out.has_scalar_loops |= not hint
    out.do(f"br i1 {condition}, label %{close(following)}, label %{done}{hint}")
    out.begin(done)
    return following


def _emit_in_stretches(
    out: Emitter, region: Region, initial: Sequence[str], stretch: Stretch
) -> list[str]:
    """do: (do body while i < min(bound, first + span)); poll while i < bound"""
    tested, bound, _ = stretch.counter
    first, close = _begin_loop(out, real(region.params), initial)
    far = out.value(f"add i64 {first[0]}, {stretch.span}")  # if it wraps, each trip polls
    near = out.call("i64", "llvm.smin.i64", f"i64 {far}", out.typed(bound))

    def below(limit: str) -> str:
        return out.value(f"icmp slt {out.typed(tested)}, {limit}")

    following = _emit_trips(out, region, first, test=lambda: below(near))
    pause, done = out.fresh("pause"), out.fresh("done")
    out.do(f"br i1 {below(out[bound])}, label %{pause}, label %{done}, {_SELDOM}")
    out.begin(pause)
    poll(out)
    out.do(f"br label %{close(following)}, !llvm.loop {out.as_it_stands()}")
    out.begin(done)
    return following


def _begin_loop(
    out: Emitter, params: Sequence[Value], initial: Sequence[str]
) -> tuple[list[str], Callable[[Sequence[str]], str]]:
    """The carried values' names, and what takes their next values and gives the loop's label."""
    before, head, names = out.block, out.fresh("loop"), [out.fresh() for _ in params]
    out.do(f"br label %{head}")
    out.begin(head)
    top = len(out.lines)

    def close(following: Sequence[str]) -> str:
        out.lines[top:top] = [
            f"  {name} = phi {llvm_type(param.type)} [{first}, %{before}], [{then}, %{out.block}]"
            for name, param, first, then in zip(names, params, initial, following, strict=True)
        ]
        return head

    return names, close


@rule(call)
def emit_call(out: Emitter, op: Op) -> Any:
    return _call(out, op.attrs["callee"], out.typed(*real(op.operands)))


def _call(out: Emitter, name: str, args: str) -> list[str]:
    callee, symbol = out.functions[name], quoted(out.symbols[name])
    results, returns = real(callee.body.yields), out.return_type(callee)
    if out.is_plain(callee):
        whole = out.invoke(returns, symbol, args)
        if len(results) < 2:
            return [whole] * len(results)
        return [out.value(f"extractvalue {returns} {whole}, {i}") for i in range(len(results))]
    if out.function.attrs.get("c"):
        raise CompileError(f"a C function cannot call @{name}, which may fail")
    # A plain caller has no record. Its callee is the first function, pure, and needs none.
    caller = "ptr null" if out.is_plain(out.function) else "ptr %call"
    record = out.record(results)
    out.pass_on_failure(out.invoke("i64", symbol, f"{caller}, ptr {record}, {args}".rstrip(", ")))
    return out.read_record(record, results)


@rule(extern)
def emit_extern(out: Emitter, op: Op) -> Any:
    returns = out.types(real(op.results)) or "void"
    return out.call(returns, op.attrs["symbol"], *map(out.typed, real(op.operands))) or ()


@rule(spawn)
def emit_spawn(out: Emitter, op: Op) -> Any:
    """The pool calls a small function, which unpacks the arguments and calls the task."""
    count, *args = real(op.operands)
    record, unpacker = out.record(args), out.fresh("@sw.unpack")
    out.write_record(record, args)
    passed = ("ptr %call", f"ptr {unpacker}", f"ptr {record}", out.typed(count))
    out.pass_on_failure(out.call("i64", "stepwell_parallel", *passed))
    with out.aside(unpacker, "ptr %call, ptr noalias %record, i64 %task"):
        loaded = zip(args, out.read_record("%record", args), strict=True)
        typed = ["i64 %task", *(f"{llvm_type(arg.type)} {name}" for arg, name in loaded)]
        _call(out, op.attrs["callee"], ", ".join(typed))
    return ()
