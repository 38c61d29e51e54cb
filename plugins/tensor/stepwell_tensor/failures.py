"""The ways in which tensor ops fail, stated once for their semantics and for their builders."""

from __future__ import annotations

from typing import Any, NamedTuple

from stepwell import Value
from stepwell.structure import CheckFailed, check
from stepwell_affine.axioms import Index, index


class Failure(NamedTuple):
    error: str
    message: str

    def unless(self, condition: Value, *details: Index) -> None:
        """Build the check."""
        check.emit(condition, *map(index, details), error=self.error, message=self.message)

    def raise_unless(self, condition: Any, *details: int) -> None:
        if not condition:
            raise CheckFailed(self.error, self.message.format(*details))


OUT_OF_BOUNDS = Failure("IndexError", "index {} is out of bounds for axis {} with size {}")
NO_BROADCAST = Failure("ValueError", "cannot broadcast an extent of {} to {}")
MISMATCH = Failure("ValueError", "the extents {} and {} must be equal")
NOTHING_TO_REPEAT = Failure("ValueError", "an empty axis can be padded only with a constant")
