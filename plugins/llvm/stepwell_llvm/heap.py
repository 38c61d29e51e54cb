"""The allocator for temporaries and results.

Large blocks are kept for reuse, up to a bound, since fresh pages cost more than most kernels.
Each call from Python lists the blocks that it holds, so a failed check need not unwind.
"""

from __future__ import annotations

import mmap
from typing import Any

from stepwell import Function, Value
from stepwell.structure import branch
from stepwell_arith.axioms import overflows
from stepwell_llvm.record import OWNER, RING, RING_LOCK, WORD
from stepwell_llvm.words import (
    c_function,
    call,
    do,
    either,
    give_up_unless,
    locked,
    read,
    state,
    when,
    while_,
    write,
)

# A block's header lies just before its data.
ALIGNMENT = 64
NEXT, PREVIOUS, RAW, CAPACITY = -4 * WORD, -3 * WORD, -2 * WORD, -WORD

SMALLEST_KEPT = 64 << 10
MOST_KEPT_BYTES = 256 << 20
MOST_KEPT_BLOCKS = 32
SMALLEST_WITH_HUGE_PAGES = 4 << 20  # as in NumPy


def begin_call(record: Value) -> None:
    write(record + (RING + NEXT), record + RING)
    write(record + (RING + PREVIOUS), record + RING)
    write(record + RING_LOCK, 0)
    write(record + OWNER, record)


def fresh_block(size: Value, is_zeroed: bool = False) -> Value:
    padded = size + 2 * ALIGNMENT
    raw = call("calloc", padded, 1) if is_zeroed else call("malloc", padded)
    give_up_unless(raw.ne(0))
    data = (raw + (2 * ALIGNMENT - 1)) & -ALIGNMENT
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        page = raw & -mmap.PAGESIZE
        is_huge = size >= SMALLEST_WITH_HUGE_PAGES
        when(is_huge, lambda: do("madvise", page, data + size - page, advice))
    write(data + RAW, raw)
    write(data + CAPACITY, size)
    return data


def copy_of(record: Value, data: Value, size: Value) -> Value:
    """A new block of the call with these bytes. Without memory, the function gives zero."""
    block = call("stepwell_allocate", record, size, 1)
    give_up_unless(block.ne(0))
    return call("memcpy", block, data, size)


def enlist(record: Value, data: Value) -> None:
    following = read(record + (RING + NEXT))
    write(data + NEXT, following)
    write(data + PREVIOUS, record + RING)
    write(following + PREVIOUS, data)
    write(record + (RING + NEXT), data)


def unlist(data: Value) -> None:
    """Take a block off its call's ring."""
    following, previous = read(data + NEXT), read(data + PREVIOUS)
    write(previous + NEXT, following)
    write(following + PREVIOUS, previous)


class Heap:
    """The process's cache of blocks, most recently used first, and the code that works on it."""

    @property
    def lock(self) -> Value:
        return state("heap", 2 * WORD)

    @property
    def first(self) -> Value:
        return self.lock + WORD

    def functions(self) -> list[Function]:
        plain: Any = (self.take, self.give, self.allocate, self.claim, self.free, self.end_call)
        return [c_function(build) for build in (*plain, self.forget_blocks)]

    def forget_blocks(self) -> None:
        """After a fork, which may have caught another thread in the middle of the list."""
        write(self.first, 0)
        write(self.lock, 0)

    def take(self, size: Value) -> Value:
        give_up_unless((size >= 0) & (size < 1 << 60))
        kept = either(size >= SMALLEST_KEPT, lambda: self._find(size), lambda: 0)
        return either(kept.ne(0), lambda: kept, lambda: fresh_block(size))

    def _find(self, size: Value) -> Value:
        def misfits(link: Value) -> Value:
            def too_small_or_large() -> Value:
                spare = read(block + CAPACITY) - size
                return (spare < 0) | (spare > size >> 2)

            block = read(link)
            return branch(block.ne(0), too_small_or_large, lambda: block.ne(0))[0]

        def search() -> Value:
            (link,) = while_(misfits, lambda link: read(link) + NEXT, self.first)
            block = read(link)
            when(block.ne(0), lambda: write(link, read(block + NEXT)))
            return block

        return locked(self.lock, search)[0]

    def give(self, data: Value) -> None:
        def has_room(link: Value, blocks: Value, size: Value) -> Value:
            block = read(link)
            fits = lambda: size + read(block + CAPACITY) <= MOST_KEPT_BYTES  # noqa: E731
            more = block.ne(0) & (blocks < MOST_KEPT_BLOCKS)
            return branch(more, fits, lambda: more)[0]

        def count(link: Value, blocks: Value, size: Value) -> list[Value]:
            return [read(link) + NEXT, blocks + 1, size + read(read(link) + CAPACITY)]

        def keep() -> Value:
            write(data + NEXT, read(self.first))
            write(self.first, data)
            link, _, _ = while_(has_room, count, self.first, 0, 0)
            surplus = read(link)
            write(link, 0)
            return surplus

        def release(block: Value) -> Value:
            following = read(block + NEXT)
            do("free", read(block + RAW))
            return following

        size = read(data + CAPACITY)
        write(data + NEXT, 0)
        is_kept = (size >= SMALLEST_KEPT) & (size <= MOST_KEPT_BYTES)
        surplus = either(is_kept, lambda: locked(self.lock, keep)[0], lambda: data)
        while_(lambda block: block.ne(0), release, surplus)

    def allocate(self, record: Value, count: Value, size: Value) -> Value:
        record = read(record + OWNER)
        give_up_unless(~overflows(count, size, operation="mul"))
        data = call("stepwell_take", count * size)
        give_up_unless(data.ne(0))
        locked(record + RING_LOCK, lambda: enlist(record, data))
        return data

    def claim(self, record: Value, data: Value, size: Value) -> Value:
        """A block that a result may own: `data` if the call holds it, else a copy."""

        (found,) = while_(
            lambda block: block.ne(record + RING) & block.ne(data),
            lambda block: read(block + NEXT),
            read(record + (RING + NEXT)),
        )
        return either(found.eq(data), lambda: data, lambda: copy_of(record, data, size))

    def free(self, record: Value, data: Value) -> None:
        locked(read(record + OWNER) + RING_LOCK, lambda: unlist(data))
        do("stepwell_give", data)

    def end_call(self, record: Value) -> None:
        first = record + (RING + NEXT)
        while_(
            lambda: read(first).ne(record + RING), lambda: do("stepwell_free", record, read(first))
        )
