"""The quick dataclasses behave as the usual ones do."""

from dataclasses import FrozenInstanceError, field, replace

import pytest

from stepwell.records import entity, record
from stepwell_arith.types import I64


@record
class Pair:
    first: int
    second: int = field(default=0, compare=False)


@entity
class Thing:
    name: str


def test_a_record_is_known_by_its_class_and_its_compared_fields():
    assert {Pair(1, 2), Pair(1, 3), replace(Pair(1), first=2)} == {Pair(1), Pair(2)}
    assert Pair(1) != (1,) and Pair(1) != type("Other", (Pair,), {})(1)
    assert repr(Pair(1, 2)) == "Pair(first=1, second=2)"


def test_an_entity_equals_only_itself():
    assert len({Thing("a"), Thing("a")}) == 2


def test_a_type_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        I64.bits = 32
