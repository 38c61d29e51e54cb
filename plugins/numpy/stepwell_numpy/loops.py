"""`for` and `while` statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from stepwell import Value
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import within
from stepwell_numpy import runs
from stepwell_numpy.blocks import BREAK, CONTINUE, JUMP, NONE, RESULT, Action, Blocks
from stepwell_numpy.control import Guess, KeysDiffer, counted_loop, either, open_loop
from stepwell_numpy.flow import (
    always_augmented,
    assigned,
    grows_its_list,
    may_leave,
    returns,
    updated_in_place,
)
from stepwell_numpy.iteration import (
    Generator,
    Items,
    fold,
    is_short,
    items_of,
    iterable_of,
    length_of,
    loop_or_unroll,
)
from stepwell_numpy.scalars import as_index, number_of, truth
from stepwell_numpy.trace import current
from stepwell_numpy.values import Array


class Loops(Blocks):
    def _for(self, node: ast.For) -> None:
        iterable = iterable_of(self.evaluate(node.iter))
        self.at(node)
        if isinstance(iterable, Generator):
            self._consuming(node, iterable)
        elif type(iterable) is list and grows_its_list(node):
            self._catching_up(node, iterable)
        else:
            self._over_items(node, iterable)
        self._end_loop(node)

    def _over_items(self, node: ast.For, iterable: Any) -> None:
        items, before = items_of(iterable), dict(self.variables)

        def unroll() -> None:
            self.variables = before
            for i in items.positions():
                trip = partial(self._trip, node, partial(self._take, node, items, i))
                self.unless_jumping(trip, self.flow.needed_around[node])

        def as_loop() -> None:
            versions = dict(current().versions)
            try:
                self._counted(node, items)
            except KeysDiffer:  # the first trip may be the only one that adds keys
                if not current().assumes(items.start + 1, items.stop) or items.length.constant == 1:
                    raise
                self.variables, current().versions = dict(before), versions
                self._trip(node, partial(self._take, node, items, items.start))
                rest = partial(self._counted, node, replace(items, start=items.start + 1))
                self.unless_jumping(rest, self.flow.needed_around[node])

        if self.flow.is_comprehension and is_short(items.length):
            items = replace(items, is_listed=True)
        loop_or_unroll(items, as_loop, unroll)
        if not as_index(self.variables[JUMP]).constant:
            self.at(node)
            items.require_same_lengths()

    def _consuming(self, node: ast.For, generator: Generator) -> None:
        def has_jumped(state: Any) -> Value:
            return as_index(state[0]).ne(NONE)

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(now: Any, item: Callable[[], Any]) -> Any:
                return through(
                    now, partial(self._trip, node, lambda: self.assign(node.target, item()))
                )

            return fold(generator, state, step, has_jumped if self._may_leave(node) else None)

        self._carrying(node, build)

    def _catching_up(self, node: ast.For, items: list[Any]) -> None:
        """A loop over a list that goes on to the items which it appends."""

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(carried: Any) -> tuple[Value, Any]:
                at = as_index(carried[0])
                take = lambda: self.assign(node.target, runs.item_at(runs.run_of(items), at))  # noqa: E731
                after = through(carried[1], partial(self._trip, node, take))
                return as_index(after[0]).eq(NONE) & (at + 1 < length_of(items)), (
                    number_of(at + 1),
                    after,
                )

            return either(truth(items), lambda: open_loop((0, state), step)[1], lambda: state)

        self._carrying(node, build)

    def _may_leave(self, node: ast.For | ast.While) -> bool:
        return may_leave(node, self.may_stop)

    def _carried(self, node: ast.For | ast.While) -> list[str]:
        return [JUMP, RESULT, *sorted(assigned(node) & self.flow.needed_around[node])]

    def _guess(self, node: ast.For | ast.While) -> Guess:
        values, sums = map(self.variables.get, updated_in_place(node)), set(always_augmented(node))
        places = {at for at, name in enumerate(self._carried(node)) if name in sums}
        return Guess([value.base for value in values if isinstance(value, Array)], places)

    def _take(self, node: ast.For, items: Items, i: Value) -> None:
        self.at(node)
        self.assign(node.target, items.item(i))

    def _trip(self, node: ast.For | ast.While, first: Action = lambda: None) -> None:
        first()
        self.block(node.body, self.flow.needed_around[node])
        jump = as_index(self.variables[JUMP])
        self.variables[JUMP] = (
            number_of(choose(jump.eq(CONTINUE), NONE, jump)) if self._may_leave(node) else NONE
        )

    def _carrying(
        self, node: ast.For | ast.While, build: Callable[[Any, Callable[..., Any]], Any]
    ) -> None:
        """`build(state, through)` makes a loop, whose trips call `through(state, action)`."""
        before, names = self.variables, self._carried(node)

        def through(state: Any, action: Action) -> Any:
            self.variables = before | dict(zip(names, state, strict=True)) | {JUMP: NONE}
            action()
            return self._state(names)

        state = build(self._state(names), through)
        self.variables = before | dict(zip(names, state, strict=True))

    def _counted(self, node: ast.For, items: Items) -> None:
        def trip(i: Value) -> None:
            self._trip(node, partial(self._take, node, items, i))

        def plain(state: Any, through: Callable[..., Any]) -> Any:
            step = lambda i, now: through(now, partial(trip, i))  # noqa: E731
            return counted_loop(items.start, items.stop, state, step, self._guess(node))

        def breakable(state: Any, through: Callable[..., Any]) -> Any:
            def step(carried: Any) -> tuple[Value, Any]:
                i = within(as_index(carried[0]), items.start, items.stop - 1)
                after = through(carried[1], partial(trip, i))
                return as_index(after[0]).eq(NONE) & (i + 1 < items.stop), (number_of(i + 1), after)

            def run() -> Any:
                return open_loop((number_of(items.start), state), step)[1]

            has_trips = items.start < items.stop
            is_sure = current().assumes(items.start + 1, items.stop)
            return run() if is_sure else either(has_trips, run, lambda: state)

        self._carrying(node, breakable if self._may_leave(node) else plain)

    def _while(self, node: ast.While) -> None:
        def again() -> Value:
            is_done = as_index(self.variables[JUMP]).ne(NONE)
            return truth(either(is_done, lambda: False, lambda: number_of(self.test(node.test))))

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(now: Any) -> tuple[Value, Any]:
                after = through(now, partial(self._trip, node))
                return again(), after

            run = partial(open_loop, state, step, self._guess(node))
            return either(self.test(node.test), run, lambda: state)

        self._carrying(node, build)
        self._end_loop(node)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        jump, needed = as_index(self.variables[JUMP]), self.flow.needed_after[node]

        def after_break() -> None:
            has_return = any(returns(each, self.may_stop) for each in ast.walk(node))
            left = choose(jump.eq(BREAK), NONE, jump)
            self.variables[JUMP] = number_of(left) if has_return else NONE

        def after_last_trip() -> None:
            self.variables[JUMP] = NONE
            self.block(node.orelse, needed)

        if node.orelse:
            self.branch(jump.eq(NONE), after_last_trip, after_break, needed)
        else:
            after_break()
