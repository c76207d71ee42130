"""Which accesses can touch the same element, and how many iterations apart, by isl.

The answer is exact for affine offsets, bounds and guards. Any other term is taken to have any value in its range.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache

from tilewright.cgra.extra import require
from tilewright.cgra.loops.linear import Linear, exactly, linear
from tilewright.cgra.loops.nest import Access, Loop, Statement
from tilewright.cgra.loops.values import TRUE, Value, conjuncts

_MOST_OPERATIONS = 200_000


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
        offsets = [self._spell(linear(site.access.offset), side) for side, site in enumerate((first, second))]
        self.facts = [" = ".join(offsets)]
        for side, site in enumerate((first, second)):
            for loop in site.loops:
                if loop.trips:
                    self.facts.append(self._below(self._name(loop.counter, side), loop.trips, side))
            for guard in (site.access.guard, *(loop.guard for loop in site.loops)):
                self.facts += [fact for test in conjuncts(guard) if (fact := self._test(test, side))]

    def _name(self, atom: Value, side: int) -> str:
        key = atom, side * (not atom.variables.isdisjoint(self.varying))
        return self.names.setdefault(key, f"v{len(self.names)}")

    def _spell(self, form: Linear, side: int) -> str:
        return " + ".join([str(form.constant), *(f"{n} * {self._name(atom, side)}" for atom, n in form.terms.items())])

    def _below(self, name: str, bound: Value, side: int) -> str:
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
        bounds = [f"{atom.span[0]} <= {name} <= {atom.span[1]}" for (atom, _), name in self.names.items()]
        facts = " and ".join([*self.facts, *bounds, f"({condition})", f"d = {expression}"])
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

    def least_distance(self, low: int, high: int) -> int | None:
        """In iterations of the loops taken as one. All but the outermost must have constant trip counts."""
        terms, weight = [], 1
        for loop, step in zip(reversed(self.common), reversed(self._steps()), strict=True):
            terms.append(f"{weight} * {step}")
            weight *= loop.trips.span[0] if loop.trips else 1
        distance = self._least(" + ".join(terms), f"{low} <= d <= {high}")
        return None if distance is None else max(distance, low)


@lru_cache(maxsize=1 << 12)
def _least(text: str) -> int | None:
    """The search asks the same questions of each variant of a loop. One that is too hard gets the safe answer, 0."""
    isl = require("islpy")
    context = isl.Context()
    context.set_max_operations(_MOST_OPERATIONS)
    try:
        points = isl.Set.read_from_str(context, text)
        return None if points.is_empty() else int(points.dim_min_val(0).to_python())
    except isl.Error as error:
        assert "maximal number of operations" in str(error), text
        return 0
