"""The search of one band's schedules, for the front of the array's cycles against the DMA engine's.

As Adora's does, it grows the unrolling a step at a time from the points that nothing dominates, in place of breeding a
population. Unlike Adora's, it takes the tiles that fit from the model, so they add no dimension.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilewright.cgra.features import Feature, Features
from tilewright.cgra.transform.model import Estimate, Model

_MOST_COPIES = 16
_MOST_WASTE = 0.13
_MARGIN = 1.15
_BEAM = 2
_REACH = 2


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
    least = {-(-exact // n): n for n in range(min(exact, _MOST_COPIES), 0, -1)}
    return sorted(n for trips, n in least.items() if trips * n <= exact * (1 + _MOST_WASTE))


def orders_of(model: Model, features: Features) -> list[tuple[int, ...]]:
    return list(model.band.orders())[: None if Feature.INTERCHANGE in features else 1]


def explore(model: Model, features: Features) -> list[Estimate]:
    """Every schedule that was looked at."""
    count = len(model.band.loops)
    choices = [factors_of(model, n) if Feature.UNROLLING in features else [1] for n in range(count)]
    seen: dict[tuple[tuple[int, ...], tuple[int, ...]], Estimate | None] = {}

    def steps(factors: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        for loop, factor in enumerate(factors):
            larger = [n for n in choices[loop] if n > factor]
            exact = [n for n in larger if (model.constant[loop] or 1) % n == 0]
            for n in dict.fromkeys([*larger[:_REACH], *exact[:_REACH]]):
                yield (*factors[:loop], n, *factors[loop + 1 :])

    def visit(order: tuple[int, ...], candidates: Iterable[tuple[int, ...]]) -> list[Estimate]:
        new = [factors for factors in dict.fromkeys(candidates) if (order, factors) not in seen]
        for factors in new:
            seen[order, factors] = model.estimate(order, factors)
        return [each for factors in new if (each := seen[order, factors])]

    for order in orders_of(model, features):
        growing, best, idle = visit(order, [(1,) * count]), float("inf"), 0
        while growing and idle < 2:
            quickest = sorted(growing, key=lambda each: (each.array_cycles, each.nodes))
            parents = list(dict.fromkeys(each.schedule.factors for each in quickest))[:_BEAM]
            parents += [front(growing)[-1].schedule.factors]
            best, idle = min(best, quickest[0].array_cycles), (idle + 1) * (quickest[0].array_cycles >= best)
            growing = visit(order, (each for factors in parents for each in steps(factors)))
    return [each for each in seen.values() if each]
