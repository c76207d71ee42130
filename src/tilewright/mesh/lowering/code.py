"""Builds the three processors' programs side by side.

All three follow one sequential order, each leaving out what is not its own. Since that order could be run by a
single processor with one slot in every queue, the three together cannot deadlock.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import Array
from tilewright.ir.index import Expr, Range, call, less
from tilewright.mesh import program as p
from tilewright.mesh.program import Role, Statement


@dataclass(frozen=True)
class Strips(p.When):
    """Sweeps over separate parts of a block, which need no fence between them. It lasts until fences are placed."""


class Code:
    def __init__(self, cores: tuple[int, int]) -> None:
        self.ranges: dict[str, Range] = {p.CORE_X: (0, cores[0] - 1), p.CORE_Y: (0, cores[1] - 1)}
        # A variable's range never changes once it has one.
        self._simplified = cache(lambda value: Expr.substitute(value, {}, self.ranges))
        self._bodies: dict[Role, list[Statement]] = {role: [] for role in Role}
        self._definitions: list[p.Let] = []

    def add(self, role: Role, *statements: Statement) -> None:
        self._bodies[role] += statements

    def variable(self, name: str, bounds: Range) -> str:
        """A name that is not yet taken."""
        names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(self.ranges) + 2))
        self.ranges[name := next(name for name in names if name not in self.ranges)] = bounds
        return name

    def let(self, name: str, value: Expr) -> Expr:
        value = value.substitute({}, self.ranges)
        if value.is_constant or value == Expr.of(str(value)):
            return value
        return self._define(p.Let(self.variable(name, value.range(self.ranges)), value))

    def look_up(self, name: str, table: tuple[int, ...], index: Expr) -> Expr:
        return self._define(p.Lookup(self.variable(name, (min(table), max(table))), index, table))

    def _define(self, definition: p.Let) -> Expr:
        self._definitions.append(definition)
        for role in Role:
            self.add(role, definition)
        return Expr.of(definition.name)

    def at_first(self, value: Expr, coordinates: Mapping[str, Array]) -> Array:
        """What an expression comes to on each of some cores, in the first trip of every loop."""
        known = defaultdict[str, Any](int, coordinates)
        for definition in self._definitions:
            known[definition.name] = definition.evaluate(known)
        return np.broadcast_to(value.evaluate(known), len(known[p.CORE_X]))

    def all(self, conditions: Iterable[Expr]) -> Expr:
        total = Expr(1)
        for condition in dict.fromkeys(map(self._simplified, conditions)):
            either_known = total.is_constant or condition.is_constant
            total = total * condition if either_known else call("and", total, condition, ranges=self.ranges)
        return total

    def hold(self, guards: Iterable[Expr]) -> Expr:
        return self.all(less(guard, 0, self.ranges) for guard in guards)

    @contextmanager
    def loop(self, name: str, count: Expr, location: Location | None = None) -> Iterator[Expr]:
        counter = self.variable(name, (0, max(min(count.range(self.ranges)[1], 2**31) - 1, 0)))
        with self._nested(lambda body: (p.Loop(counter, count, body, location=location),)):
            yield Expr.of(counter)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        condition = self._simplified(condition)
        with self._nested(
            lambda body: body * condition.constant if condition.is_constant else (p.When(condition, body),)
        ):
            yield

    def strips(self) -> AbstractContextManager[None]:
        return self._nested(lambda body: (Strips(Expr(1), body),) if body else ())

    @contextmanager
    def _nested(self, wrap: Callable[[tuple[Statement, ...]], tuple[Statement, ...]]) -> Iterator[None]:
        outer, self._bodies = self._bodies, {role: [] for role in Role}
        yield
        inner, self._bodies = self._bodies, outer
        for role, body in inner.items():
            self.add(role, *wrap(tuple(body)))

    def finish(self) -> dict[Role, tuple[Statement, ...]]:
        return {role: _pruned(body, set()) for role, body in self._bodies.items()}


def _pruned(body: Iterable[Statement], used: set[str]) -> tuple[Statement, ...]:
    """Without the variables that nothing reads, and the loops and branches that are then empty."""
    kept: list[Statement] = []
    for statement in reversed(list(body)):
        if isinstance(statement, p.Loop | p.When):
            statement = replace(statement, body=_pruned(statement.body, used))
            if not statement.body:
                continue
        elif isinstance(statement, p.Let | p.Peek) and statement.name not in used:
            continue
        used.update(statement.variables)
        kept.append(statement)
    return tuple(reversed(kept))
