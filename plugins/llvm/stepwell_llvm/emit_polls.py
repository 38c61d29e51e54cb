"""Emit the tests that let long code be interrupted, where `polling.py` has placed them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepwell_llvm.record import ALARM, INTERRUPTED

if TYPE_CHECKING:
    from stepwell_llvm.emitter import Emitter

MOST_STACK_BYTES = 2 << 20

# It touches nothing that the program sees, so loads and stores may move across it.
_POLL = "declare i64 @stepwell_poll(ptr) cold nounwind memory(inaccessiblemem: readwrite)"


def poll(out: Emitter) -> None:
    due, done = out.fresh("due"), out.fresh("polled")
    field = out.value(f"getelementptr i8, ptr %call, i64 {ALARM}")
    alarm = out.value(f"load ptr, ptr {field}, align 8, !invariant.load !{{}}")
    is_quiet = out.value(f"icmp eq i64 {out.value(f'load volatile i64, ptr {alarm}')}, 0")
    out.do(f"br i1 {is_quiet}, label %{done}, label %{due}, !prof !0")
    out.begin(due)
    out.globals["@stepwell_poll"] = _POLL
    stops = out.call("i64", "stepwell_poll", "ptr %call")
    out.exit_unless(out.value(f"icmp eq i64 {stops}, 0"), str(INTERRUPTED))
    out.do(f"br label %{done}")
    out.begin(done)


def guard_recursion(out: Emitter) -> None:
    """Each thread's record lies on its stack, and so marks where the call began."""
    assert out.polls
    top, here = (out.value(f"ptrtoint ptr {at} to i64") for at in ("%call", out.alloca("i8")))
    fits = out.value(f"icmp slt i64 {out.value(f'sub i64 {top}, {here}')}, {MOST_STACK_BYTES}")
    out.fail_unless(fits, "RecursionError", f"calls use over {MOST_STACK_BYTES >> 20} MiB of stack")
    if out.polls.is_interruptible:
        poll(out)
