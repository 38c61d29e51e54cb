"""The tokens that order effects: one chain for each address space."""

from collections.abc import Iterable, Sequence

from stepwell import Effect, Function, IRError, Op, Region, Type, Value, require
from stepwell.ir import tokens_of, without_tokens
from stepwell.structure import CARRIES, if_
from stepwell_mem.axioms import HOST, PointerType, load, store


class TokenType(Type):
    """The state of an address space. Each token is consumed once on every path."""

    keyword = "M"
    erased = True
    space: str = HOST

    def __post_init__(self) -> None:
        require(isinstance(self.space, str), "the address space must be a string")

    def verify_parameter(self, function: Function) -> None:
        chain, body = _Chain(self), function.body
        for verb, values in (("take", body.params), ("return", body.yields)):
            if len(chain.among(values)) != 1 or chain.among(without_tokens(values)):
                raise IRError(f"@{function.name} must {verb} one {self}, after its other values")
        chain.follow(body, chain.among(body.params))


def has_tokens(function: Function) -> bool:
    return bool(tokens_of(function.body.params))


def spaces_among(values: Iterable[Value]) -> set[str]:
    return {value.type.space for value in values if isinstance(value.type, PointerType)}


def spaces_touched(op: Op) -> set[str] | None:
    """For an op that has effects and no regions. None stands for all of them.

    Calls and error exits concern every space, as does an op that names no pointer.
    """
    if op.axiom is load or op.axiom is store:
        return {op.operands[0].type.space}
    return None if op.effects & Effect.FAIL else spaces_among(op.operands + op.results) or None


class _Chain:
    """Checks the tokens of one type. `live` lists the one that may be consumed next, if any."""

    def __init__(self, type: TokenType) -> None:
        self.type = type

    def among(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if value.type is self.type]

    def follow(self, region: Region, given: list[Value]) -> None:
        live = given
        for op in region.ops:
            try:
                live = self.step(op, live)
            except IRError as error:
                error.location = error.location or op.location
                raise
        if yielded := self.among(region.yields):
            require(yielded == live, f"a region yields an {self.type} that is already consumed")
        else:
            require(live == given, f"the last {self.type} of a region is never consumed")

    def step(self, op: Op, live: list[Value]) -> list[Value]:
        name, taken, made = op.axiom.name, self.among(op.operands), self.among(op.results)
        if taken:
            require(taken == live, f"{name} takes an {self.type} that is consumed more than once")
            require(len(made) == 1, f"{name} must give back the {self.type} that it takes")
        elif op.effects and not op.regions:
            spaces = spaces_touched(op)
            require(spaces and self.type.space not in spaces, f"{name} must take an {self.type}")
        for region in op.regions:
            if op.axiom is if_:
                self.follow(region, live)
            else:
                self.follow(region, self.among(region.params) if op.axiom in CARRIES else [])
        return made or live
