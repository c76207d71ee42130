"""Searches the space for the plans that the cost model likes best.

It starts from a spread of block sizes on each promising layout, and improves the best few by changing their genes.
Every candidate gets a lower bound, and only those whose bound could beat the best so far are played.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.diagnostics import PlanError
from tilewright.ir.dtypes import Array
from tilewright.mesh.options import Technique
from tilewright.mesh.plan import Plan
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.model import Model

_Choice = tuple[int, Sequence[int]]
"""A gene, and the values to try for it."""
_HANDICAP = 0.03
_UNHIDDEN = 0.06
"""The share of transfers that a candidate is guessed not to hide, when choosing which to play."""
_SMALL_SEEDS = 16
"""Of the first block sizes on a layout, so many are also tried with no multicast, and with the widest merges.
Small launches prefer those."""
_STEPS = 1200
"""Plays that take more steps than this count for more."""
_SETTLED = 0.998
"""A round that leaves the leaders with more than this share of their time is the last."""
_RISK = 0.05
"""Near-ties go to the plan that a delay hurts less: this much of its DRAM time and exposed reads counts twice."""


@dataclass(frozen=True)
class Effort:
    layouts: int = 16
    """How many get their own first candidates."""
    samples: int = 64
    """Block sizes tried at first on each of those."""
    beam: int = 6
    rounds: int = 6
    plays: int = 400
    """In each round, at most."""
    tasks: int = 220
    """Scheduled in each round, at most."""


@dataclass(frozen=True)
class Candidate:
    """A plan, with the cost model's estimates."""

    plan: Plan
    genes: tuple[int, ...]
    cycles: float
    dram_bytes: float
    l1_bytes: int
    limit: str


class Search:
    def __init__(self, model: Model, effort: Effort, seed: int) -> None:
        self.model, self.space, self.effort = model, model.space, effort
        self._random = np.random.default_rng(seed)
        self._axes = range(len(self.space.axes))
        self._salt = np.random.default_rng(0).integers(1 << 62, size=len(self.space.domains))
        self._seen = np.empty(0, np.int64)
        self._rows = np.empty((0, len(self.space.domains)), np.int64)
        self._estimates = np.empty(0, r.ESTIMATE)
        self.considered = 0

    def run(self) -> None:
        self.consider(np.concatenate([self._smallest()[None], *self._seeds()]))
        self.improve(self.effort)

    def improve(self, effort: Effort) -> None:
        """Change the genes of the best so far, for as long as that helps."""
        self.effort, expanded = effort, set[bytes]()
        for _ in range(self.effort.rounds):
            fresh = [row for row in self._rows[self._leaders(self.effort.beam)] if row.tobytes() not in expanded]
            if not fresh:
                break
            expanded.update(row.tobytes() for row in fresh)
            before = self._estimates["cycles"][self._leaders(self.effort.beam)].sum()
            self.consider(np.concatenate([moved for row in fresh for moved in self._moves(row)]))
            if self._estimates["cycles"][self._leaders(self.effort.beam)].sum() > before * _SETTLED:
                break

    def best(self, count: int) -> list[Candidate]:
        """The favourite, and then the best of other kinds: the model errs alike on plans that are alike."""
        return list(map(self.candidate, *self.ranked(count)))

    def ranked(self, count: int) -> tuple[Array, Array]:
        """The rows and the estimates of the same."""
        places = self._leaders(count)
        return self._rows[places], self._estimates[places]

    @property
    def cycles(self) -> float:
        return float(self._estimates["cycles"].min(initial=math.inf))

    def candidate(self, row: Array, estimate: Array) -> Candidate:
        figures = float(estimate["cycles"]), float(estimate["dram_bytes"]), int(estimate["l1_bytes"])
        return Candidate(self.space.plan(row), tuple(row.tolist()), *figures, r.LIMITS[int(estimate["limit"])])

    def consider(self, rows: Array) -> None:
        self.considered += len(rows)
        schedules = max(self.effort.tasks // max(len(self.space.graph.tasks), 1), 3) * (1 if len(self._rows) else 3)
        bounds = self.model.estimate(rows, played=False, schedules=schedules)
        keys, places = np.unique(rows @ self._salt, return_index=True)
        is_new = (bounds["fits"][places] > 0) & ~np.isin(keys, self._seen)
        fresh = bounds[places[is_new]]
        guesses = self._scores(fresh, "bound") + _UNHIDDEN * fresh["moving"]
        order = np.argsort(guesses, kind="stable")[: self.effort.plays]
        places, keys = places[is_new][order], keys[is_new][order]
        if len(self._rows):
            hopeful = bounds["bound"][places] <= self._estimates["cycles"][self._leaders(self.effort.beam)].max()
            places, keys = places[hopeful], keys[hopeful]
        count = max(
            np.searchsorted(bounds["steps"][places].cumsum(), self.effort.plays * _STEPS), self.effort.plays // 10
        )
        played, keys = rows[places[:count]], keys[:count]
        estimates = np.concatenate([self._estimates, self.model.estimate(played, played=True)])
        order = np.argsort(self._scores(estimates, "cycles"), kind="stable")
        self._rows, self._estimates = np.concatenate([self._rows, played])[order], estimates[order]
        self._seen = np.concatenate([self._seen, keys])

    def _scores(self, estimates: Array, time: str) -> Array:
        machine = self.space.machine
        dram_cycles = estimates["dram_bytes"] / (machine.bank_bytes_per_cycle * len(machine.dram.banks))
        scores: Array = estimates[time] + _RISK * (dram_cycles + estimates["exposed"])
        return scores

    def _leaders(self, count: int) -> Array:
        """The best rows, with a handicap on each that is like a better one in its layout, blocks or use of networks."""
        rows, salt = self._rows, self._salt
        blocks = slice(r.BLOCKS, r.BLOCKS + len(self._axes))
        processors = [r.BALANCED, *(gene + r.PROCESSOR for gene in self.space.load_genes.values())]
        layouts, networks = rows[:, r.LAYOUT] * salt[r.LAYOUT], rows[:, processors] @ salt[processors]
        likeness = np.zeros(len(rows))
        sizes = rows[:, blocks] @ salt[blocks]
        for kinds in (rows[:, r.BALANCED], layouts, networks, sizes, layouts + networks, layouts + networks + sizes):
            likeness += 1
            likeness[np.unique(kinds, return_index=True)[1]] -= 1
        return np.argsort(self._scores(self._estimates, "cycles") * (1 + _HANDICAP * likeness), kind="stable")[:count]

    def _usual(self, layout: int) -> Array:
        row = np.array([domain[0] if len(domain) else 1 for domain in self.space.domains])
        row[r.LAYOUT] = layout
        return row

    def smallest(self) -> Candidate:
        """The candidate that needs the least L1, as far as the pins allow. Even that may not fit."""
        rows = self._smallest()[None]
        estimate = self.model.estimate(rows, played=True)[0]
        if not estimate["l1_bytes"]:
            message = "the plan leaves some core with no part of a reduction that it shares"
            raise PlanError(message, self.space.graph.location, hint="use fewer cores or smaller blocks on that axis")
        return self.candidate(rows[0], estimate)

    def _smallest(self) -> Array:
        space, row = self.space, self._usual(0)
        row[r.BLOCKS : r.BLOCKS + len(self._axes)] = [space.blocks(0, axis)[0] for axis in self._axes]
        for gene in (*(gene + r.DEPTH for gene in space.load_genes.values()), *space.store_genes.values()):
            row[gene] = min(space.domains[gene])
        for gene in space.load_genes.values():
            row[gene + r.SHARE] = min(space.domains[gene + r.SHARE])
        return row

    def _seeds(self) -> Iterator[Array]:
        space, loads = self.space, list(self.space.load_genes.values())
        for layout in range(min(len(space.layouts), self.effort.layouts)):
            row = self._usual(layout)
            rows = _varied(
                row,
                [(r.BLOCKS + axis, space.blocks(layout, axis)) for axis in self._axes],
                self.effort.samples,
                self._random,
            )
            yield rows
            for start in range(min(len(loads), 2)):
                changes = [(gene + r.PROCESSOR, -1) for gene in loads[start::2]] + [(g + r.SENDER, -1) for g in loads]
                yield self._with(rows, changes)
                yield self._with(rows, [*changes, (r.BALANCED, -1)])
                yield self._with(rows[:_SMALL_SEEDS], [*changes, *((gene + r.SHARE, -1) for gene in loads)])
            if Technique.RELAYS not in space.without:
                yield self._with(rows, [change for g in loads for change in ((g + r.PROCESSOR, 1), (g + r.SENDER, -1))])
            for order in space.domains[r.ORDER][:2]:
                yield self._with(rows, [(r.ORDER, order), *((gene + r.KEEP, -1) for gene in loads)])
            yield self._with(rows, [(gene, 1) for gene in space.store_genes.values()])
            yield self._with(rows[:_SMALL_SEEDS], [(r.FAN_IN, -1)])

    def _with(self, rows: Array, changes: Sequence[tuple[int, int]]) -> Array:
        """Each change gives a gene, and a place in its domain."""
        rows = rows.copy()
        for gene, place in changes:
            rows[:, gene] = self.space.domains[gene][place % len(self.space.domains[gene])]
        return rows

    def _moves(self, row: Array) -> Iterator[Array]:
        space, domains = self.space, self.space.domains
        blocks = [(r.BLOCKS + axis, space.blocks(row[r.LAYOUT], axis)) for axis in self._axes]
        free = [choice for choice in blocks if len(choice[1]) > 1]
        near = [(gene, _around(sizes, row[gene])) for gene, sizes in free]
        # Blocks come first, since the moves that need new schedules are served in order.
        groups: list[Sequence[_Choice]] = [near, *itertools.combinations(free, min(len(free), 2))]
        # An axis in one block has no loop, which changes the schedule and leaves less room for the others.
        smaller = {gene: [size for size in sizes if size <= 2 * row[gene]] or sizes for gene, sizes in free}
        groups += [[*(smaller | {gene: sizes[-1:]}).items()] for gene, sizes in free if row[gene] < sizes[-1]]
        groups += [[(gene, domain)] for gene, domain in enumerate(domains) if gene != r.LAYOUT and len(domain) > 1]
        for gene in space.load_genes.values():
            groups.append([(gene + part, domains[gene + part]) for part in (r.SHARE, r.SENDER, r.PROCESSOR)])
            if len(domains[gene + r.KEEP]) > 1:
                groups.append([(r.ORDER, domains[r.ORDER]), (gene + r.KEEP, domains[gene + r.KEEP]), *near])
        groups.append([(gene + r.PROCESSOR, domains[gene + r.PROCESSOR]) for gene in space.load_genes.values()])
        groups += [[(gene, domains[gene]), *near] for gene in space.store_genes.values()]
        groups.append([*((gene + r.DEPTH, domains[gene + r.DEPTH]) for gene in space.load_genes.values()), *near])
        for group in groups:
            yield _varied(row, group, 256, self._random)
        # On another layout, keep the blocks, or else the number of trips.
        rows = np.tile(row, (len(space.layouts), 1))
        rows[:, r.LAYOUT] = np.arange(len(rows))
        cores = space.factors.prod(axis=1)
        for keeps_trips in (False, True):
            for gene, _ in free:
                shares = -(-space.sizes[space.axes[gene - r.BLOCKS]] // cores[:, gene - r.BLOCKS])
                trips = -(-(shares[row[r.LAYOUT]] if keeps_trips else shares) // row[gene])
                rows[:, gene] = -(-shares // trips)
            yield rows.copy()

    def random(self, count: int) -> list[Candidate]:
        """Legal plans that are not chosen to be good, for testing."""
        space, rows = self.space, []
        for layout in self._random.choice(len(space.layouts), 16 * count):
            choices: list[_Choice] = [(r.BLOCKS + axis, space.blocks(layout, axis)) for axis in self._axes]
            choices += [(gene, domain) for gene, domain in enumerate(space.domains) if gene != r.LAYOUT and len(domain)]
            rows.append(_varied(self._usual(layout), choices, 1, self._random))
        table = np.concatenate([*rows, self._smallest()[None]])
        table = table[self.model.estimate(table, played=False)["fits"] > 0][:count]
        return list(map(self.candidate, table, self.model.estimate(table, played=True)))


def _around(sizes: Sequence[int], size: int) -> Sequence[int]:
    """The size, and those nearest to half and twice as much."""
    return sorted({size, *(min(sizes, key=lambda other: abs(math.log(other / size / step))) for step in (0.5, 2))})


def _varied(row: Array, choices: Sequence[_Choice], most: int, random: np.random.Generator) -> Array:
    """Copies of a row with every combination of the values given for some genes, or with a sample of those."""
    counts = [len(values) for _, values in choices]
    is_sampled = math.prod(counts) > most
    places = (
        random.integers(counts, size=(most, len(counts))).T
        if is_sampled
        else np.indices(counts).reshape(len(counts), math.prod(counts))
    )
    rows = np.tile(row, (places.shape[1], 1))
    for (gene, values), place in zip(choices, places, strict=True):
        rows[:, gene] = np.asarray(values)[place]
    return rows
