"""Which accesses can touch the same element, and how many iterations apart, by isl.

The answer is exact for affine offsets, bounds and guards. Any other term is taken to have any value in its range.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from tilewright.cgra.loops.linear import Linear, exactly, linear
from tilewright.cgra.loops.nest import Access, Loop, Statement
from tilewright.cgra.loops.values import TRUE, Value, conjuncts
from tilewright.diagnostics import require

_MOST_OPERATIONS = 200_000
_RELATIONS = {-1: "<", 0: "=", 1: ">"}

Direction = tuple[int, ...]
"""For each loop around two accesses, the sign of the second's trip less the first's."""


@dataclass(frozen=True, eq=False)
class Site:
    access: Access
    loops: tuple[Loop, ...]
    """Around it, from the outermost."""


def sites(body: Sequence[Statement], loops: tuple[Loop, ...]) -> Iterator[Site]:
    for statement in body:
        if isinstance(statement, Access):
            yield Site(statement, loops)
        elif isinstance(statement, Loop):
            yield from sites(statement.body, (*loops, statement))


class Meeting:
    """The pairs of runs in which two accesses touch one element. Only the `varying` variables differ."""

    def __init__(self, first: Site, second: Site, varying: Set[Value]) -> None:
        self.varying, self.names = varying, dict[tuple[Value, int], str]()
        self.common = [a for a, b in zip(first.loops, second.loops, strict=False) if a.counter is b.counter]
        self.common = [loop for loop in self.common if loop.counter in varying]
        self.sites = first, second

    @cached_property
    def _facts(self) -> list[str]:
        facts = [" = ".join(self._spell(linear(site.access.offset), side) for side, site in enumerate(self.sites))]
        for side, site in enumerate(self.sites):
            for loop in site.loops:
                if loop.trips:
                    facts.append(self._below(self._name(loop.counter, side), loop.trips, side))
            for guard in (site.access.guard, *(loop.guard for loop in site.loops)):
                facts += [fact for test in conjuncts(guard) if (fact := self._test(test, side))]
        return facts

    @cached_property
    def _is_ruled_out(self) -> bool:
        """Without isl: the offsets always differ modulo some stride, as those of most unrolled accesses do."""
        a, b = (linear(site.access.offset) for site in self.sites)
        gap = (a - b).only(lambda atom: atom.variables.isdisjoint(self.varying))
        moving = (form.only(lambda atom: not atom.variables.isdisjoint(self.varying)) for form in (a, b * -1))
        terms = [(atom, factor) for form in (gap, *moving) for atom, factor in form.terms.items()]
        for stride in {1 << 80, *(abs(factor) for _, factor in terms)}:
            ends = [sorted(factor * end for end in atom.span) for atom, factor in terms if factor % stride]
            low, high = (a.constant - b.constant + sum(pair[side] for pair in ends) for side in (0, 1))
            if high // stride * stride < low:
                return True
        return False

    def _name(self, atom: Value, side: int) -> str:
        key = atom, side * (not atom.variables.isdisjoint(self.varying))
        return self.names.setdefault(key, f"v{len(self.names)}")

    def _spell(self, form: Linear, side: int) -> str:
        return " + ".join([str(form.constant), *(f"{n} * {self._name(atom, side)}" for atom, n in form.terms.items())])

    def _below(self, name: str, bound: Value, side: int) -> str:
        if bound.op == "div" and (divisor := bound.args[1].number or 0) > 0:
            return f"{divisor} * {name} + {divisor} <= {self._spell(exactly(bound.args[0]), side)}"
        if bound.op not in ("min", "max"):
            return f"{name} < {self._spell(exactly(bound), side)}"
        return (
            f"({(' and ' if bound.op == 'min' else ' or ').join(self._below(name, arg, side) for arg in bound.args)})"
        )

    def _test(self, test: Value, side: int) -> str | None:
        negated = test.op == "xor" and test.args[1] is TRUE
        test = test.args[0] if negated else test
        relation = {"lt": ("<", ">="), "eq": ("=", "!=")}.get(test.op)
        return relation and f" {relation[negated]} ".join(self._spell(exactly(arg), side) for arg in test.args)

    def _steps(self) -> list[str]:
        return [f"({self._name(loop.counter, 1)} - {self._name(loop.counter, 0)})" for loop in self.common]

    def _least(self, expression: str, condition: str) -> int | None:
        """The least value of an expression over the pairs that meet a condition, if there are any."""
        if self._is_ruled_out:
            return None
        known = self._facts
        bounds = [f"{atom.span[0]} <= {name} <= {atom.span[1]}" for (atom, _), name in self.names.items()]
        facts = " and ".join([*known, *bounds, f"({condition})", f"d = {expression}"])
        return _least(f"{{ [{', '.join(['d', *self.names.values()])}] : {facts} }}")

    def happens(self) -> bool:
        return self._least("0", "true") is not None

    def happens_across(self) -> bool:
        """In different trips of the outermost loop that varies."""
        return self._least("0", f"{self._steps()[0]} != 0") is not None

    def happens_in_order(self, *, first_is_above: bool) -> bool:
        """With the first access running before the second."""
        condition = "true" if first_is_above else "false"
        for step in reversed(self._steps()):
            condition = f"{step} > 0 or ({step} = 0 and ({condition}))"
        return self._least("0", condition) is not None

    def directions(self, known: Direction = ()) -> Iterator[Direction]:
        """All that begin with `known`."""
        tests = [f"{step} {_RELATIONS[sign]} 0" for step, sign in zip(self._steps(), known, strict=False)]
        if self._least("0", " and ".join(tests) or "true") is None:
            return
        if len(known) == len(self.common):
            yield known
            return
        for sign in _RELATIONS:
            yield from self.directions((*known, sign))

    def least_distance(self, low: int, high: int) -> int | None:
        """In iterations of the loops taken as one. All but the outermost must have constant trip counts."""
        terms, weight = [], 1
        for loop, step in zip(reversed(self.common), reversed(self._steps()), strict=True):
            terms.append(f"{weight} * {step}")
            weight *= loop.trips.span[0] if loop.trips else 1
        distance = self._least(" + ".join(terms), f"{low} <= d <= {high}")
        return None if distance is None else max(distance, low)


@cache
def _context() -> Any:
    context = require("islpy", "cgra").Context()
    context.set_max_operations(_MOST_OPERATIONS)
    return context


@lru_cache(maxsize=1 << 14)
def _least(text: str) -> int | None:
    """The search asks the same questions of each variant of a loop. One that is too hard gets the safe answer, 0."""
    isl, context = require("islpy", "cgra"), _context()
    context.reset_operations()
    try:
        points = isl.Set.read_from_str(context, text)
        return None if points.is_empty() else int(points.dim_min_val(0).to_python())
    except isl.Error:
        # The parser calls a spent budget a syntax error. Only a spent budget makes the least request fail too.
        with suppress(isl.Error):
            isl.Val.zero(context)
            raise AssertionError(text) from None
        return 0
