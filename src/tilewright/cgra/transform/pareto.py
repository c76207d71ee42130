"""The search of one band's schedules, for the front of the array's cycles against the DMA engine's.

Each legal order starts with its loops unrolled a little. From there only the points that nothing dominates, and the
quickest overall, have their neighbours looked at. The tiles that fit come from the model, so they add no dimension.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from math import inf

from tilewright.cgra.features import Feature, Features
from tilewright.cgra.transform.model import Estimate, Model
from tilewright.ir.index import ceil_div

_MOST_COPIES = 16
_MOST_WASTE = 0.13
_MARGIN = 1.15
_BEAM = 3
_SEEDED = 4
_FIRST_STEP = 4

Point = tuple[tuple[int, ...], tuple[int, ...]]
"""An order, and each loop's factor."""


def front(estimates: Iterable[Estimate]) -> list[Estimate]:
    """Those that no other beats in both, from the quickest on the array."""
    kept: list[Estimate] = []
    for each in sorted(estimates, key=lambda e: (e.array_cycles, e.dma_cycles, e.nodes)):
        if not kept or each.dma_cycles < kept[-1].dma_cycles:
            kept.append(each)
    return kept


def near_front(estimates: list[Estimate]) -> list[Estimate]:
    """Those that no other beats in both by more than the model's error."""
    best = front(estimates)
    return [
        each
        for each in estimates
        if not any(
            _MARGIN * e.array_cycles < each.array_cycles and _MARGIN * e.dma_cycles <= each.dma_cycles for e in best
        )
    ]


def factors_of(model: Model, loop: int) -> list[int]:
    """The ways to unroll a loop that waste little on its ragged end."""
    exact, mean = model.constant[loop], model.means[loop]
    if not exact:
        return [n for n in (1, 2, 3, 4, 6, 8, 12, 16) if n == 1 or 2 * n <= mean]
    least = {ceil_div(exact, n): n for n in range(min(exact, _MOST_COPIES), 0, -1)}
    return sorted(n for trips, n in least.items() if trips * n <= exact * (1 + _MOST_WASTE))


def orders_of(model: Model, features: Features) -> list[tuple[int, ...]]:
    return list(model.band.orders())[: None if Feature.INTERCHANGE in features else 1]


def explore(model: Model, features: Features, is_open: Callable[[Estimate], bool] = bool) -> list[Estimate]:
    """The schedules that were looked at. Those that are no longer open only lead to others."""
    count = len(model.band.loops)
    choices = [factors_of(model, n) if Feature.UNROLLING in features else [1] for n in range(count)]
    seen: dict[Point, Estimate | None] = {}
    grown: set[Point] = set()

    def visit(order: tuple[int, ...], factors: tuple[int, ...]) -> float:
        if (order, factors) not in seen:
            seen[order, factors] = model.estimate(order, factors)
        return each.array_cycles if (each := seen[order, factors]) else inf

    def changed(factors: tuple[int, ...], loop: int, factor: int) -> tuple[int, ...]:
        return (*factors[:loop], factor, *factors[loop + 1 :])

    def neighbours(loop: int, factor: int) -> set[int]:
        """The next factor each way, and the next that leaves no ragged end."""
        exact = [n for n in choices[loop] if (model.constant[loop] or 1) % n == 0]
        sides = (
            side
            for some in (choices[loop], exact)
            for side in ([n for n in some if n > factor][:1], [n for n in some if n < factor][-1:])
        )
        return {n for side in sides for n in side}

    for order in orders_of(model, features):
        factors = (1,) * count
        for loop in reversed(order[-_SEEDED:-1]):
            step = min(
                choices[loop], key=lambda n: (abs(n - _FIRST_STEP) + 2 * bool((model.constant[loop] or n) % n), -n)
            )
            factors = min(factors, changed(factors, loop, step), key=partial(visit, order))
        visit(order, factors)
        for loop in order[-3:-1]:
            visit(order, changed(factors, loop, min(choices[loop], key=lambda n: abs(n - 2 * _FIRST_STEP))))
    while True:
        every = sorted((each for each in seen.values() if each), key=lambda each: (each.cycles, each.nodes))
        found = list(filter(is_open, every))
        leading = (*every[:_BEAM], *found[:_BEAM], *front(every))
        points = [(each.schedule.order, each.schedule.factors) for each in leading]
        if not (parents := [point for point in dict.fromkeys(points) if point not in grown]):
            return found
        grown.update(parents)
        for (order, factors), loop in product(parents, range(count)):
            for factor in sorted(neighbours(loop, factors[loop])):
                visit(order, changed(factors, loop, factor))
