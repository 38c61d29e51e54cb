"""The thread pool. Workers are native threads that spin briefly for the next job, then sleep.

Each thread has a range of tasks to start on, which keeps its data in its own cache from one job to
the next. It then takes what others have not claimed, so a worker that is late stalls nobody. One
job runs at a time: a caller that finds the pool busy runs its tasks itself.
"""

from __future__ import annotations

import ctypes

from stepwell import Function, Value
from stepwell.structure import MAX_CHECK_DETAILS, boolean, branch, repeat
from stepwell_arith.axioms import minimum
from stepwell_arith.operators import where
from stepwell_arith.types import I64
from stepwell_llvm import axioms as machine
from stepwell_llvm.heap import CALL_WORDS, OWNER
from stepwell_llvm.words import (
    CACHE_LINE,
    WORD,
    Word,
    atomic,
    c_function,
    do,
    each_below,
    either,
    immortal_bytes,
    locked,
    read,
    set_word,
    when,
    while_,
    word,
    write,
)

# The state word counts jobs in its high half, and the workers inside the job in its low bits.
JOB, OPEN, INSIDE = 1 << 32, 1 << 31, (1 << 31) - 1

# Each thread has one cache line for its range of tasks, and one for going to sleep.
CURSOR, END, ASLEEP, BELL = 0, WORD, CACHE_LINE, CACHE_LINE + WORD

SPINS_BEFORE_SLEEP = 10_000  # a pause takes 20 to 40 ns
SPINS_PER_YIELD = 256


def _spin(spins: Value) -> Value:
    """Wait a moment. Yielding now and then lets a thread that shares this core get on."""
    branch(
        (spins % SPINS_PER_YIELD).ne(SPINS_PER_YIELD - 1),
        machine.pause.emit,
        lambda: do("sched_yield"),
    )
    return spins + 1


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.size = 2 * CACHE_LINE * (threads + 1)
        self.state = immortal_bytes(self.size)
        self.task, self.call, self.args, self.team, self.status, self.failed = (
            self.state + WORD * field for field in range(1, 7)
        )
        self.busy, self.failure_lock = self.state + CACHE_LINE, self.state + CACHE_LINE + WORD

    def seat(self, thread: Word) -> Word:
        return (thread + 1) * (2 * CACHE_LINE) + self.state

    def start(self, serve: int) -> None:
        """Start the workers at the address of `serve`: once, and again in a forked child."""
        ctypes.memset(self.state, 0, self.size)
        pointer, api = ctypes.c_void_p, ctypes.pythonapi
        new_lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", api))
        acquire = ctypes.PYFUNCTYPE(None, pointer, ctypes.c_int)(("PyThread_acquire_lock", api))
        spawn = ctypes.PYFUNCTYPE(None, pointer, pointer)(("PyThread_start_new_thread", api))
        for thread in range(1, self.threads):
            seat, bell = self.seat(thread), new_lock()
            assert isinstance(seat, int)
            acquire(bell, 1)
            set_word(seat + BELL, bell)
            spawn(serve, thread)  # if it fails, the others take this thread's share

    def functions(self) -> list[Function]:
        return [c_function(build) for build in (self.parallel, self.work, self.serve)]

    def parallel(self, call: Value, task: Value, args: Value, count: Value) -> Value:
        """Run `task(call, args, i)` for each i below the count. Gives the first failed status."""

        def alone() -> Value:
            def step(i: Value, status: Value) -> list[Value]:
                return [i + 1, machine.invoke(task, call, args, i, results=(I64,))]

            return while_(lambda i, status: (i < count) & status.eq(0), step, 0, 0)[1]

        def together() -> Value:
            team = minimum(count, word(self.threads))
            for field, value in {self.task: task, self.call: call, self.args: args}.items():
                write(field, value)
            write(self.team, team)
            write(self.status, 0)
            each_below(team, lambda thread: self._deal(thread, team, count))
            atomic("add", self.state, JOB + OPEN)
            each_below(team, self._wake, start=1)
            do("stepwell_work", 0)
            atomic("and", self.state, ~OPEN)
            while_(lambda _: (read(self.state, atomic=True) & INSIDE).ne(0), _spin, 0)
            status = read(self.status)
            write(self.busy, 0, release=True)
            return status

        wants_help = (count > 1) & (self.threads > 1)
        refused = either(wants_help, lambda: atomic("xchg", self.busy, 1), lambda: 1)
        return either(refused.eq(0), together, alone)

    def _deal(self, thread: Value, team: Value, count: Value) -> None:
        write(self.seat(thread) + CURSOR, count * thread // team)
        write(self.seat(thread) + END, count * (thread + 1) // team)

    def _wake(self, thread: Value) -> None:
        def ring() -> None:
            was_asleep = atomic("xchg", seat + ASLEEP, 0).ne(0)
            when(was_asleep, lambda: do("PyThread_release_lock", read(seat + BELL)))

        seat = self.seat(thread)
        when(read(seat + ASLEEP, atomic=True).ne(0), ring)

    def work(self, thread: Value) -> None:
        task, call, args, team = map(read, (self.task, self.call, self.args, self.team))

        record = machine.scratch(words=CALL_WORDS)
        write(record + OWNER, read(call + OWNER))

        def run(number: Value) -> None:
            def report() -> None:
                write(self.status, status)
                write(self.failed, number)
                do("memcpy", call, record, MAX_CHECK_DETAILS * WORD)

            def report_if_earliest() -> None:
                when(read(self.status).eq(0) | (number < read(self.failed)), report)

            status = machine.invoke(task, record, args, number, results=(I64,))
            when(status.ne(0), lambda: locked(self.failure_lock, report_if_earliest))

        def drain(owner: Value) -> None:
            def claim() -> None:
                number = atomic("add", seat + CURSOR, 1)
                when(number < end, lambda: run(number))

            seat = self.seat(where(owner < team, owner, owner - team))
            end = read(seat + END)
            while_(lambda: read(seat + CURSOR, atomic=True) < end, claim)

        when(thread < team, lambda: each_below(thread + team, drain, start=thread))

    def serve(self, thread: Value) -> None:
        seat = self.seat(thread)

        def is_new(state: Value, done: Value) -> Value:
            return (state & OPEN).ne(0) & (state & -JOB).ne(done)

        def sleep(done: Value) -> int:
            atomic("xchg", seat + ASLEEP, 1)
            # A job may have come before its caller could see the flag. If the caller has cleared
            # the flag all the same, it rings, and the ring must be heard.
            missed = is_new(read(self.state, atomic=True), done)
            woke = either(missed, lambda: atomic("xchg", seat + ASLEEP, 0), lambda: 0)
            when(woke.eq(0), lambda: do("PyThread_acquire_lock", read(seat + BELL), 1))
            return 0

        def poll(done: Value, spins: Value) -> list[Value]:
            def help_out() -> Value:
                do("stepwell_work", thread)
                atomic("add", self.state, -1)
                return state & -JOB

            def join() -> list[Value]:
                before = machine.compare_and_swap(word(self.state), state, state + 1)
                return [either(before.eq(state), help_out, lambda: done), word(0)]

            def idle() -> list[Value]:
                return [
                    done,
                    either(spins >= SPINS_BEFORE_SLEEP, lambda: sleep(done), lambda: _spin(spins)),
                ]

            state = read(self.state, atomic=True)
            return [boolean(True), *branch(is_new(state, done), join, idle)]

        repeat([word(0), word(0)], poll)
