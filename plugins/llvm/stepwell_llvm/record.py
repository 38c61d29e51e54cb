"""The record of one call, which compiled code, the runtime and the entry point all use.

It starts with the details of a failed check. A worker has a record of its own, in which only those,
`OWNER` and `ALARM` count.
"""

from stepwell.structure import MAX_CHECK_DETAILS

WORD = 8

RING = (MAX_CHECK_DETAILS + 4) * WORD
"""Just after a block's header, which heads the ring of the blocks that the call holds."""
RING_LOCK = RING
OWNER = RING + WORD
"""The address of the record of the thread that made the call."""
ALARM = OWNER + WORD
"""The address of a word that is not zero when the code should call `stepwell_poll`."""
CANCELLED = ALARM + WORD
"""Not zero once a signal's handler has raised."""
ARGUMENTS = CANCELLED + WORD
"""The address of the Python objects that were passed."""
CALL_WORDS = ARGUMENTS // WORD + 1

OUT_OF_MEMORY, INTERRUPTED = 1, 2
"""Statuses. 0 is success, and each check has a higher one."""
