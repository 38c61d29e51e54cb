"""The thread pool. Workers are native threads that spin briefly for the next job, then sleep.

Each thread has a range of tasks to start on, which keeps its data in its own cache from one job to
the next. It then takes what others have not claimed, so a worker that is late stalls nobody. One
job runs at a time: a caller that finds the pool busy runs its tasks itself.

The first job starts the workers, and so does the first in a forked child.
"""

from __future__ import annotations

from collections.abc import Callable

from stepwell import Function, Value
from stepwell.structure import MAX_CHECK_DETAILS, boolean, branch, repeat
from stepwell_arith.axioms import minimum
from stepwell_arith.operators import where
from stepwell_arith.types import I64
from stepwell_llvm import axioms as machine
from stepwell_llvm.cores import AFFINITY_BYTES
from stepwell_llvm.record import ALARM, CALL_WORDS, INTERRUPTED, OWNER, WORD
from stepwell_llvm.words import (
    CACHE_LINE,
    Word,
    address_of,
    atomic,
    c_function,
    call,
    call_for_int,
    do,
    each_below,
    either,
    give_up_unless,
    locked,
    read,
    state,
    when,
    while_,
    word,
    write,
)

# The pool's first cache line describes the job, and its second is for callers alone. The third
# has the last caller's core, which seldom changes.
STATE, TASK, CALL, ARGS, TEAM, STATUS, FAILED, SEATS = range(0, 8 * WORD, WORD)
BUSY, FAILURE_LOCK, THREADS = range(CACHE_LINE, CACHE_LINE + 3 * WORD, WORD)
CORE = 2 * CACHE_LINE
POOL_SIZE = 3 * CACHE_LINE

# The state word counts jobs in its high half, and the workers inside the job in its low bits.
JOB, OPEN, INSIDE = 1 << 32, 1 << 31, (1 << 31) - 1

# Each thread has one cache line for its range of tasks, and one for going to sleep.
CURSOR, END = 0, WORD
ASLEEP, MUTEX, BELL = CACHE_LINE, CACHE_LINE + WORD, CACHE_LINE + 9 * WORD
SEAT_SIZE = 2 * CACHE_LINE

SPINS_BEFORE_SLEEP = 10_000  # a pause takes 20 to 40 ns
SPINS_PER_YIELD = 256
MICROSECONDS_A_NAP = 50


def _at(field: int) -> Value:
    return state("pool", POOL_SIZE) + field


def _seat(thread: Word) -> Value:
    return read(_at(SEATS)) + thread * SEAT_SIZE


def _spin(spins: Value) -> Value:
    """Wait a moment. Yielding now and then lets a thread that shares this core get on."""
    branch(
        (spins % SPINS_PER_YIELD).ne(SPINS_PER_YIELD - 1),
        machine.pause.emit,
        lambda: do("sched_yield"),
    )
    return spins + 1


def _note_core() -> None:
    core = call_for_int("sched_getcpu")
    when(core.ne(read(_at(CORE))), lambda: write(_at(CORE), core))


def _leave_callers_core() -> None:
    """Linux may wake a worker on its caller's core, and leave both there beside an idle one for
    seconds. Barring that core for a moment moves the worker, and pins it nowhere."""

    def move() -> None:
        def with_bits(bits: Value) -> None:
            write(place, bits)
            do("sched_setaffinity", 0, AFFINITY_BYTES, mask)  # refused if no core is left

        place = mask + (core >> 6) * WORD
        allowed = read(place)
        with_bits(allowed & ~(word(1) << (core & 63)))
        with_bits(allowed)

    def leave() -> None:
        when(call_for_int("sched_getaffinity", 0, AFFINITY_BYTES, mask).eq(0), move)

    core, mask = call_for_int("sched_getcpu"), machine.scratch(words=AFFINITY_BYTES // WORD)
    when((core >= 0) & core.eq(read(_at(CORE), atomic=True)), leave)


class Pool:
    """`threads` builds the size of the team, the caller included."""

    def __init__(self, threads: Callable[[], Word], triple: str, is_interruptible: bool) -> None:
        self.threads, self.is_interruptible = threads, is_interruptible
        self.is_linux = "linux" in triple

    def functions(self) -> list[Function]:
        builders = (self.parallel, self.start, self.forget_workers, self.work, self.serve)
        return [c_function(build) for build in builders]

    def start(self) -> Value:
        """Gives the size of the team, or zero for want of memory."""

        def hire(thread: Value, _: Value) -> list[Value]:
            do("pthread_mutex_init", _seat(thread) + MUTEX, 0)
            do("pthread_cond_init", _seat(thread) + BELL, 0)
            refused = call_for_int(
                "pthread_create", handle, 0, address_of("stepwell_serve"), thread
            )
            when(refused.eq(0), lambda: do("pthread_detach", read(handle)))
            return [where(refused.eq(0), thread + 1, thread), refused]

        wanted, handle = word(self.threads()), machine.scratch(words=1)
        seats = call("calloc", wanted + 1, SEAT_SIZE)
        give_up_unless(seats.ne(0))
        write(_at(SEATS), (seats + (CACHE_LINE - 1)) & -CACHE_LINE)
        hired, _ = while_(lambda thread, refused: (thread < wanted) & refused.eq(0), hire, 1, 0)
        write(_at(THREADS), hired)
        return hired

    def forget_workers(self) -> None:
        """In a forked child, which has none."""
        do("memset", _at(STATE), 0, POOL_SIZE)

    def _must_stop(self, record: Value) -> Value:
        if not self.is_interruptible:
            return boolean(False)
        is_due = read(read(record + ALARM), atomic=True).ne(0)
        return either(is_due, lambda: call("stepwell_poll", record), lambda: 0).ne(0)

    def _run(self, task: Value, record: Value, args: Value, number: Value) -> Value:
        return either(
            self._must_stop(record),
            lambda: INTERRUPTED,
            lambda: machine.invoke(task, record, args, number, results=(I64,)),
        )

    def parallel(self, record: Value, task: Value, args: Value, count: Value) -> Value:
        """Run `task(record, args, i)` for each i below the count. Gives the first failed status."""

        def alone() -> Value:
            def step(i: Value, status: Value) -> list[Value]:
                return [i + 1, self._run(task, record, args, i)]

            return while_(lambda i, status: (i < count) & status.eq(0), step, 0, 0)[1]

        def enlist() -> Value:
            started = read(_at(THREADS))
            threads = either(started.ne(0), lambda: started, lambda: call("stepwell_start"))
            when(threads <= 1, lambda: write(_at(BUSY), 0, release=True))
            return minimum(count, threads)

        def together() -> Value:
            for field, value in {TASK: task, CALL: record, ARGS: args, TEAM: team}.items():
                write(_at(field), value)
            write(_at(STATUS), 0)
            if self.is_linux:
                _note_core()
            each_below(team, lambda thread: self._deal(thread, team, count))
            atomic("add", _at(STATE), JOB + OPEN)
            each_below(team, self._wake, start=1)
            do("stepwell_work", 0)
            atomic("and", _at(STATE), ~OPEN)
            stopped = self._wait_for_workers(record)
            status = where(stopped.ne(0), INTERRUPTED, read(_at(STATUS)))
            write(_at(BUSY), 0, release=True)
            return status

        refused = either(count > 1, lambda: atomic("xchg", _at(BUSY), 1), lambda: 1)
        team = either(refused.eq(0), enlist, lambda: 1)
        return either(team > 1, together, alone)

    def _wait_for_workers(self, record: Value) -> Value:
        """Not zero if the call was interrupted meanwhile.

        A worker that takes long has probably lost its core, and can have this one once it is idle.
        """

        def nap() -> int:
            do("usleep", MICROSECONDS_A_NAP)
            return SPINS_BEFORE_SLEEP

        def wait(spins: Value, stopped: Value) -> list[Value]:
            spun = either(spins < SPINS_BEFORE_SLEEP, lambda: _spin(spins), nap)
            return [spun, where(self._must_stop(record), 1, stopped)]

        return while_(lambda *_: (read(_at(STATE), atomic=True) & INSIDE).ne(0), wait, 0, 0)[1]

    def _deal(self, thread: Value, team: Value, count: Value) -> None:
        share, spare = count // team, count % team
        for field, number in ((CURSOR, thread), (END, thread + 1)):
            write(_seat(thread) + field, share * number + spare * number // team)

    def _wake(self, thread: Value) -> None:
        def ring() -> None:
            do("pthread_mutex_lock", seat + MUTEX)
            atomic("xchg", seat + ASLEEP, 0)
            do("pthread_mutex_unlock", seat + MUTEX)
            do("pthread_cond_signal", seat + BELL)

        seat = _seat(thread)
        when(read(seat + ASLEEP, atomic=True).ne(0), ring)

    def work(self, thread: Value) -> None:
        task, caller, args, team = (read(_at(field)) for field in (TASK, CALL, ARGS, TEAM))

        record = machine.scratch(words=CALL_WORDS)
        for field in (OWNER, ALARM):
            write(record + field, read(caller + field))

        def report_if_earliest(number: Value, status: Value) -> None:
            def report() -> None:
                write(_at(STATUS), status)
                write(_at(FAILED), number)
                do("memcpy", caller, record, MAX_CHECK_DETAILS * WORD)

            when(read(_at(STATUS)).eq(0) | (number < read(_at(FAILED))), report)

        def drain(owner: Value) -> None:
            def fail(number: Value, status: Value) -> None:
                atomic("xchg", seat + CURSOR, end)  # the rest of the range comes later
                locked(_at(FAILURE_LOCK), lambda: report_if_earliest(number, status))

            def run(number: Value) -> None:
                status = self._run(task, record, args, number)
                when(status.ne(0), lambda: fail(number, status))

            def claim() -> None:
                number = atomic("add", seat + CURSOR, 1)
                when(number < end, lambda: run(number))

            seat = _seat(where(owner < team, owner, owner - team))
            end = read(seat + END)
            while_(lambda: read(seat + CURSOR, atomic=True) < end, claim)

        when(thread < team, lambda: each_below(thread + team, drain, start=thread))

    def serve(self, thread: Value) -> None:
        seat = _seat(thread)

        def is_new(now: Value, done: Value) -> Value:
            return (now & OPEN).ne(0) & (now & -JOB).ne(done)

        def sleep(done: Value) -> int:
            def doze() -> None:
                do("pthread_cond_wait", seat + BELL, seat + MUTEX)

            do("pthread_mutex_lock", seat + MUTEX)
            atomic("xchg", seat + ASLEEP, 1)
            # A job may have come before its caller could see the flag.
            missed = is_new(read(_at(STATE), atomic=True), done)
            when(missed, lambda: atomic("xchg", seat + ASLEEP, 0))
            while_(lambda: read(seat + ASLEEP, atomic=True).ne(0), doze)
            do("pthread_mutex_unlock", seat + MUTEX)
            return 0

        def look(done: Value, spins: Value) -> list[Value]:
            def help_out() -> Value:
                do("stepwell_work", thread)
                atomic("add", _at(STATE), -1)
                return now & -JOB

            def join() -> list[Value]:
                before = machine.compare_and_swap(_at(STATE), now, now + 1)
                return [either(before.eq(now), help_out, lambda: done), word(0)]

            def idle() -> list[Value]:
                return [
                    done,
                    either(spins >= SPINS_BEFORE_SLEEP, lambda: sleep(done), lambda: _spin(spins)),
                ]

            if self.is_linux:
                is_due = (spins % SPINS_PER_YIELD).eq(0)
                when(is_due, _leave_callers_core)
            now = read(_at(STATE), atomic=True)
            return [boolean(True), *branch(is_new(now, done), join, idle)]

        repeat([word(0), word(0)], look)
