"""Chooses how each of a kernel's outermost loops is transformed.

The model ranks each structure (as written, fused, distributed) by the best schedules of its bands. Only finalists from
their Pareto fronts are staged, mapped and tried on the simulator, and the loops stay as written unless one is faster.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, prod

from tilewright.cgra.backend import Backend, Piece
from tilewright.cgra.features import Feature, Features
from tilewright.cgra.loops.nest import Body, Loop, Space, Statement, accesses
from tilewright.cgra.loops.promote import promote
from tilewright.cgra.loops.values import Value
from tilewright.cgra.transform.band import Band, mean_trips
from tilewright.cgra.transform.fuse import fused_pair
from tilewright.cgra.transform.model import Estimate, Model
from tilewright.cgra.transform.pareto import explore, near_front
from tilewright.cgra.transform.structures import bands_in, parts_of, structures_of, transformed
from tilewright.cgra.trials import trial_cycles

_LEAST_ITERATIONS = 200
"""Fewer take less time than a larger configuration takes to load."""
_MOST_ITERATIONS = 1_500_000
"""More are too slow to simulate whole, in each form, for the last word."""
_GAIN = 0.93
"""A schedule must be expected to take less than this share of the time to be worth mapping."""
_NOTABLE = 0.04
_MOST_TRIALS = 4
_MOST_FAILURES = 5
_SECOND_GAIN = 0.7
"""The same for a second structure, once the first has been timed."""
_NEXT_GAIN = 0.82
"""And for a further finalist."""
_SURE = 0.4
"""Below this share of the estimate for the loops as they are written, those need no trial."""


class _Choices:
    """One band's schedules that are still in the running."""

    def __init__(self, model: Model, features: Features) -> None:
        self.band, self._model, self._features = model.band, model, features
        self._tried: list[tuple[Estimate, Callable[[Estimate, Estimate], bool]]] = []
        estimates = explore(model, features)
        self.plain_cycles = model.plain_cycles() + min((each.dma_cycles for each in estimates), default=0)
        self.best = self._best_of(estimates)

    def _best_of(self, estimates: list[Estimate]) -> Estimate | None:
        found = min(near_front(estimates), key=lambda each: (each.cycles, each.nodes), default=None)
        return found if found and found.cycles < _GAIN * self.plain_cycles else None

    @property
    def cycles(self) -> float:
        return self.best.cycles if self.best else self.plain_cycles

    def drop(self, is_like: Callable[[Estimate, Estimate], bool]) -> None:
        """The best has been tried, which also settles those that are like it."""

        def is_open(each: Estimate) -> bool:
            return not any(each is tried or settles(each, tried) for tried, settles in self._tried)

        if self.best:
            self._tried.append((self.best, is_like))
            self.best = self._best_of(explore(self._model, self._features, is_open))


def _has_same_graph(a: Estimate, b: Estimate) -> bool:
    return (a.schedule.order[-1], a.schedule.factors) == (b.schedule.order[-1], b.schedule.factors)


def _has_same_tiles(a: Estimate, b: Estimate) -> bool:
    return a.schedule.tiles == b.schedule.tiles if any(b.schedule.tiles) else _has_same_graph(a, b)


def _is_as_hard(a: Estimate, b: Estimate) -> bool:
    return a.nodes > 0.9 * b.nodes and a.nodes / a.aim.ii > 0.9 * b.nodes / b.aim.ii


@dataclass
class _Part:
    """An outermost loop, with the accesses around it."""

    body: Body
    bands: list[_Choices]

    @property
    def cycles(self) -> float:
        return sum(each.cycles for each in self.bands)


@dataclass
class Tuner:
    backend: Backend
    features: Features
    known: Mapping[Value, Value]
    """What the run-time arguments are in this launch. The program is right for any."""

    def pieces(self, body: Body) -> list[Piece]:
        """The kernel, in parts that are staged one after another. It is one part if nothing gains."""
        flows, groups = Feature.FLOW in self.features, list(self._groups(body))
        whole = Piece(promote(body), flows)
        if not self.features or all(self._iterations(group) < _LEAST_ITERATIONS for group in groups):
            return [whole]
        found: list[Piece] = []
        for place, group in enumerate(groups):
            shared = frozenset(a.space for other in (*groups[:place], *groups[place + 1 :]) for a in accesses(other))
            found += self._group(group, shared)
        joined = _joined(found)
        if self._iterations(body) < _MOST_ITERATIONS:
            forms = [[replace(whole, flows=False)], [whole], joined]
            times = [self._trial(form, (), frozenset(), exact=True) for form in forms]
            if None not in times:
                return forms[times.index(min(filter(None, times)))]
        gains = any(piece.is_transformed for piece in found)
        return joined if gains and not any(each.unmapped for each in self.backend.lower_all(joined)) else [whole]

    def _groups(self, body: Body) -> Iterator[Body]:
        """Each statement, but for loops that could be fused."""
        group: list[Statement] = []
        together: Statement | None = None
        for each in body:
            both = fused_pair(together, each) if together and Feature.FUSION in self.features else None
            if group and not both:
                yield tuple(group)
            group, together = [*group, each] if both else [each], both or each
        yield tuple(group)

    def _iterations(self, body: Sequence[Statement], around: tuple[Loop, ...] = ()) -> float:
        """Those that are known before the run."""
        loops = [each for each in body if isinstance(each, Loop)]
        inner = sum(self._iterations(each.body, (*around, each)) for each in loops)
        return inner if loops else prod(mean_trips(around, self.known) or [0])

    def _group(self, group: Body, shared: frozenset[Space]) -> list[Piece]:
        kept = [carry.result for each in group if isinstance(each, Loop) for carry in each.carries]
        if not isinstance(group[0], Loop):
            return [Piece(group, Feature.FLOW in self.features)]
        plain = Piece(promote(group, kept), Feature.FLOW in self.features)
        if self._iterations(group) < _LEAST_ITERATIONS:
            return [plain]
        structures = [self._parts(each) for each in structures_of(group, self.features)]
        expected = sum(band.plain_cycles for part in structures[0] for band in part.bands)
        ranked = sorted(structures, key=lambda parts: sum(part.cycles for part in parts))
        best, cycles = [plain], expected
        if sum(part.cycles for part in ranked[0]) > _SURE * expected:
            cycles = self._trial([plain], kept, shared) or expected
        for parts, gain in zip(ranked, (_GAIN, _SECOND_GAIN), strict=False):
            if (hoped := sum(part.cycles for part in parts)) >= gain * cycles:
                break
            others = [{a.space for other in parts if other is not part for a in accesses(other.body)} for part in parts]
            outcomes = [
                self._finalist(part, kept, shared | rest, _NOTABLE * hoped)
                for part, rest in zip(parts, others, strict=True)
            ]
            total = sum(time for _, time in outcomes)
            if best == [plain] and total > _SURE * expected:
                cycles = self._trial([plain], kept, shared) or expected
            if total < cycles:
                best, cycles = [piece for piece, _ in outcomes], total
        return best

    def _parts(self, body: Body) -> list[_Part]:
        return [_Part(part, [self._choices(*each) for each in bands_in(part, self.known)]) for part in parts_of(body)]

    def _choices(self, band: Band, means: Sequence[float]) -> _Choices:
        return _Choices(Model(band, means, self.backend.netlist, self.features), self.features)

    def _finalist(
        self, part: _Part, kept: Sequence[Value], shared: frozenset[Space], worth: float
    ) -> tuple[Piece, float]:
        """Try schedules until none is expected to beat the best so far by the cycles that are `worth` it."""
        best: tuple[Piece, float] | None = None
        trials, failures = 0.0, 0
        while trials < _MOST_TRIALS and (best is None or part.cycles < min(_NEXT_GAIN * best[1], best[1] - worth)):
            if failures == _MOST_FAILURES:
                for each in part.bands:
                    each.best = None
            chosen = [each for each in part.bands if each.best]
            results = [carry.result for each in part.body if isinstance(each, Loop) for carry in each.carries]
            needed = [*kept, *results]
            piece = Piece(
                transformed(part.body, {c.band: (c.best.schedule, c.best.aim) for c in chosen if c.best}, needed),
                Feature.FLOW in self.features,
                is_transformed=True,
            )
            if (lowered := self.backend.lower_all([piece], needed, shared)[0]).unmapped:
                failures += 1
                for each in chosen:
                    if each.band.loops[-1].name in lowered.unmapped:
                        each.drop(_is_as_hard if lowered.fits else _has_same_tiles)
                continue
            cycles = self._trial([piece], needed, shared)
            trials += _MOST_TRIALS if not cycles else 1.5 if best and cycles >= best[1] else 1
            best = min(best or (piece, inf), (piece, cycles or part.cycles), key=lambda option: option[1])
            if not chosen:
                break
            for each in chosen:
                each.drop(_has_same_graph)
        assert best is not None
        return best

    def _trial(
        self, pieces: list[Piece], kept: Sequence[Value], shared: frozenset[Space], exact: bool = False
    ) -> float | None:
        return trial_cycles(self.backend, pieces, kept, shared, self.known, exact=exact)


def _joined(pieces: Sequence[Piece]) -> list[Piece]:
    """Neighbours that stay as written share the scratchpad."""
    done: list[Piece] = []
    for piece in pieces:
        if done and not (piece.is_transformed or done[-1].is_transformed):
            piece = replace(piece, body=done.pop().body + piece.body)
        done.append(piece)
    return done
