"""Read IR from text, exactly as written: nothing is normalized, merged or dropped."""

from __future__ import annotations

import bisect
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from stepwell.annotations import annotations_of, require_annotated_forms
from stepwell.axiom import Axiom
from stepwell.errors import IRError, Location, suggest
from stepwell.ir import Function, Module, Op, Region, Value, types_of
from stepwell.printer import FORMAT_VERSION
from stepwell.types import Type
from stepwell.verify import verify

MAX_NESTING = 64
MAX_INTEGER_BITS = 128  # room for the product of two words

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*)*+
    ( %[\w.]+ | "(?:[^"\\\n]|\\.)*" | -?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)? | -?[^\W\d][\w.]*
    | \S | \Z )""",
    re.VERBOSE,
)
_WORDS: dict[str, Any] = {"?": None, "true": True, "false": False}
_WORDS |= {word: float(word) for word in ("inf", "-inf", "nan", "-nan")}
_NUMBER = re.compile("-?[0-9]")


def parse_module(
    text: str,
    axioms: Mapping[str, Axiom],
    types: Mapping[str, Any],
    file: str = "<string>",
    on_unknown: Callable[[str, Location], None] = lambda name, place: None,
) -> Module:
    """A verified module. Any fault is an `IRError` with its line and column."""
    parser = _Parser(text, axioms, types, file)
    parser.on_unknown = on_unknown
    try:
        module = parser.module()
        verify(module, parser.places)
    except IRError as error:
        if error.location:
            error.source_line = text.split("\n")[error.location.line - 1]
        raise
    return module


@contextmanager
def _blaming(name: str, place: Location) -> Iterator[None]:
    """Plugins' checks need not foresee every literal that text can hold."""
    try:
        yield
    except IRError as error:
        if error.location is None:
            error.cause, error.location = f"{name}: {error.cause}", place
        raise
    except Exception as error:
        raise IRError(f"{name} is malformed ({error!r})", place) from error


class _Parser:
    on_unknown: Callable[[str, Location], None]

    def __init__(
        self, text: str, axioms: Mapping[str, Axiom], types: Mapping[str, Any], file: str
    ) -> None:
        self.axioms, self.types, self.file = axioms, types, file
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.matches = _TOKEN.finditer(text)
        self.visible: dict[str, Value] = {}
        self.places: dict[str, Location] = {}
        self.depth = 0
        self.token, self.start = "", 0
        self.advance()

    def advance(self) -> str:
        taken = self.token
        if match := next(self.matches, None):
            # The end of the file is shown just after the last token, on a line that has text.
            self.token, self.start = match[1], match.start(1) if match[1] else match.start()
        return taken

    def here(self) -> Location:
        line = bisect.bisect_right(self.line_starts, self.start)
        return Location(self.file, line, self.start - self.line_starts[line - 1] + 1)

    def fail(self, wanted: str, hint: str = "") -> NoReturn:
        found = repr(self.token[:40]) if self.token else "the end of the file"
        raise IRError(f"expected {wanted}, found {found}", self.here(), hint)

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(repr(token))

    def several[T](self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed[T](self, opener: str, item: Callable[[], T], closer: str) -> list[T]:
        if not self.accept(opener):
            return []
        self.descend()
        items = [] if self.token == closer else self.several(item)
        self.depth -= 1
        self.expect(closer)
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise IRError(f"nested more than {MAX_NESTING} deep", self.here())

    def module(self) -> Module:
        if not self.accept("swir"):
            self.fail(f"the header 'swir {FORMAT_VERSION}'")
        if not self.accept(str(FORMAT_VERSION)):
            self.fail(f"format version {FORMAT_VERSION}", "a later version needs a later Stepwell")
        functions: dict[str, Function] = {}
        while self.token:
            place = self.here()
            function = self.function()
            if functions.setdefault(function.name, function) is not function:
                raise IRError(f"@{function.name} is defined twice", place)
            self.places[function.name] = place
        return Module(tuple(functions.values()))

    def function(self) -> Function:
        self.expect("func")
        self.expect("@")
        name = self.literal() if self.token.startswith('"') else self.word("a function name")
        params = self.params(None, "(", ")")
        attrs = self.attrs()
        self.expect("{")
        return Function(name, self.contents(params, "return"), attrs)

    def params(self, owner: Op | None, opener: str, closer: str) -> dict[str, Value]:
        params: dict[str, Value] = {}

        def param() -> None:
            name = self.new_name(params)
            self.expect(":")
            params[name] = Value(self.type(), owner, len(params), True)

        self.enclosed(opener, param, closer)
        return params

    def contents(self, params: dict[str, Value], terminator: str) -> Region:
        self.descend()
        outer = len(self.visible)
        self.visible.update(params)
        ops = []
        while self.token not in ("}", terminator):
            ops.append(self.op())
        yields = self.several(self.use) if self.accept(terminator) and self.token != "}" else []
        self.expect("}")
        while len(self.visible) > outer:
            self.visible.popitem()
        self.depth -= 1
        return Region(params.values(), ops, yields)

    def op(self) -> Op:
        names: dict[str, None] = {}
        if self.token.startswith("%"):
            self.several(lambda: names.setdefault(self.new_name(names)))
            self.expect("=")
        place = self.here()
        axiom = self.axioms.get(self.token)
        if axiom is None:
            self.on_unknown(self.token, place)
            self.fail("the name of an op", suggest(self.token, self.axioms))
        self.advance()
        operands, attrs = self.enclosed("(", self.use, ")"), self.attrs()
        declared = tuple(self.several(self.type)) if self.accept(":") else None
        if declared and "type" in annotations_of(axiom.type_rule):
            attrs["type"] = declared[0]
        op = Op(axiom, tuple(operands), attrs, place)
        regions = []
        while self.accept("{"):
            regions.append(self.contents(self.params(op, "|", "|"), "yield"))
        with _blaming(axiom.name, place):
            require_annotated_forms(axiom.type_rule, attrs)
            op.seal(tuple(regions), axiom.result_types(op, tuple(regions)))
        found = types_of(op.results)
        if declared not in (None, found):
            raise IRError(f"{axiom.name} gives {list(found)}, not {list(declared or ())}", place)
        if len(names) != len(found):
            raise IRError(f"{axiom.name} has {len(found)} results, not {len(names)}", place)
        self.visible.update(zip(names, op.results, strict=True))
        return op

    def new_name(self, siblings: Mapping[str, object]) -> str:
        if self.token in self.visible or self.token in siblings:
            raise IRError(f"{self.token} is defined twice", self.here())
        if not self.token.startswith("%") or len(self.token) == 1:
            self.fail("the name of a new value")
        return self.advance()

    def use(self) -> Value:
        if self.token not in self.visible:
            self.fail("a value that is defined here")
        return self.visible[self.advance()]

    def word(self, wanted: str) -> str:
        if not self.token.replace(".", "_").isidentifier():
            self.fail(wanted)
        return self.advance()

    def attrs(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}

        def attr() -> None:
            if self.token in attrs or self.token in ("regions", "type"):
                self.fail("an attribute that is not set yet")
            name = self.word("the name of an attribute")
            self.expect("=")
            attrs[name] = self.literal()

        self.enclosed("[", attr, "]")
        return attrs

    def literal(self) -> Any:
        token = self.token
        if token == "[":
            return tuple(self.enclosed("[", self.literal, "]"))
        if token in _WORDS:
            return _WORDS[self.advance()]
        try:
            if token.startswith('"'):
                value = json.loads(token, strict=False)
            elif _NUMBER.match(token):
                value = int(token) if token.lstrip("-").isdigit() else float(token)
            else:
                return self.type("a number, a string, a list or a type")
        except ValueError:
            self.fail("a well-formed string or number")
        if value in (math.inf, -math.inf):
            self.fail("a number that fits 64 bits", "write inf for infinity")
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            self.fail(f"an integer of at most {MAX_INTEGER_BITS} bits")
        self.advance()
        return value

    def type(self, wanted: str = "a type") -> Type:
        place, known = self.here(), self.types.get(self.token)
        if known is None:
            self.on_unknown(self.token, place)
            self.fail(wanted, suggest(self.token, self.types))
        name = self.advance()
        if isinstance(known, Type):
            return known
        parameters = self.enclosed("<", self.literal, ">")
        fields = annotations_of(known)
        with _blaming(f"type {name}", place):
            require_annotated_forms(known, dict(zip(fields, parameters, strict=False)))
            try:
                made: Type = known(*parameters)
            except TypeError:
                raise IRError(f"its parameters are <{', '.join(fields)}>") from None
        return made
