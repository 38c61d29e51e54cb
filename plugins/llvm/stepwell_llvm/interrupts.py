"""Let Python's signal handlers run while the main thread is in compiled code.

Long code tests one word, the alarm, now and then. Whoever finds it set has Python run the handlers
that are due, and starts a thread that sets it again a moment later and ends. So nothing runs while
the process is idle, and no signal handler of ours can be displaced.
"""

from stepwell import Function, Value
from stepwell_arith.operators import where
from stepwell_llvm.record import ALARM, CANCELLED, OWNER, WORD
from stepwell_llvm.words import (
    CACHE_LINE,
    address_of,
    atomic,
    c_function,
    call,
    call_for_int,
    do,
    either,
    read,
    state,
    when,
    word,
    write,
)

MICROSECONDS_BETWEEN_POLLS = 100_000
_SET, _NEVER_SET, _MAIN_THREAD, _IS_TICKING = range(0, 4 * WORD, WORD)


def _alarm() -> Value:
    return state("alarm", CACHE_LINE)


def _on_main_thread() -> Value:
    return call("pthread_self").eq(read(_alarm() + _MAIN_THREAD))


def functions() -> list[Function]:
    return [c_function(f) for f in (reset_alarm, listen, tick, poll)]


def reset_alarm(main_thread: Value) -> None:
    """At the start, and in a forked child."""
    write(_alarm() + _MAIN_THREAD, main_thread)
    write(_alarm() + _IS_TICKING, 0)
    write(_alarm() + _SET, 1)


def listen(record: Value) -> None:
    """Python runs handlers on its main thread alone, so a call on another never polls."""
    write(record + ALARM, _alarm() + where(_on_main_thread(), word(_SET), _NEVER_SET))
    write(record + CANCELLED, 0)


def tick(unused: Value) -> None:
    do("usleep", MICROSECONDS_BETWEEN_POLLS)
    atomic("xchg", _alarm() + _IS_TICKING, 0)
    atomic("xchg", _alarm() + _SET, 1)


def poll(record: Value) -> Value:
    """Not zero if the call must stop, in which case its thread has an exception set."""
    cancelled = read(record + OWNER) + CANCELLED

    def start_ticking() -> None:
        has_failed = call("PyThread_start_new_thread", address_of("stepwell_tick"), 0).eq(-1)
        when(has_failed, lambda: write(_alarm() + _IS_TICKING, 0))

    def cancel() -> None:
        atomic("xchg", cancelled, 1)
        atomic("xchg", _alarm() + _SET, 1)  # for the workers to see

    def run_handlers() -> Value:
        atomic("xchg", _alarm() + _SET, 0)
        lock = call("PyGILState_Ensure")
        when(atomic("xchg", _alarm() + _IS_TICKING, 1).eq(0), start_ticking)
        when(call_for_int("PyErr_CheckSignals").ne(0), cancel)
        do("PyGILState_Release", lock)
        return read(cancelled)

    stops = read(cancelled, atomic=True)
    return either(stops.eq(0) & _on_main_thread(), run_handlers, lambda: stops)
