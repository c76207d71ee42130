"""The cost model: it judges candidates in bulk, first by a lower bound and then, if asked, by playing them."""

from __future__ import annotations

from functools import cache, lru_cache, partial

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.jit import entry
from tilewright.machine.routing import Routes, routes
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.costs import cost_items, cut_axes, shorten_queues
from tilewright.mesh.planner.playback import bound, play
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.planner.records import Problem, Tables
from tilewright.mesh.planner.space import Space
from tilewright.mesh.planner.tables import tabulate
from tilewright.mesh.schedule import Shape


class Model:
    def __init__(self, space: Space, rates: Rates, l1_budget: int | None) -> None:
        self.space, self._rates = space, rates
        tables = routes(space.machine)
        known, choices = _memory(tables)
        self.problem = Problem(
            rates=rates.constants(l1_budget),
            variables=space.described(),
            least=np.array([min(domain, default=1) for domain in space.domains]),
            sizes=space.factors,
            weights=space.weights,
            paths=tables.paths,
            hops=tables.hops,
            known=known,
            choices=choices,
            loads=np.zeros((2, tables.links + 1)),
            demand=np.zeros((tables.cores, len(tables.positions))),
        )
        self._tables: dict[Shape, Tables] = {}
        self._shape = cache(self._find_shape)

    def estimate(self, rows: Array, *, played: bool, schedules: int | None = None) -> Array:
        """An `ESTIMATE` for each row. In place, genes that make no difference are reset, and queues are made to fit.

        Schedules are slow to make. Once it has made so many new ones, rows that need another are said not to fit.
        """
        space, estimates = self.space, np.zeros(len(rows), r.ESTIMATE)
        axes = len(space.axes)
        cores, bits = space.factors.prod(axis=1)[rows[:, r.LAYOUT]], 1 << np.arange(axes)
        described = self.problem.variables[:axes]
        looped = (rows[:, r.BLOCKS : r.BLOCKS + axes] * cores < described["size"]) @ bits
        keys = (rows[:, r.ORDER] << axes | (cores > 1) @ (bits * described["is_bound"])) << axes | looped
        order, allowed = np.argsort(keys, kind="stable"), len(self._tables) + (schedules or len(rows))
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []
        for chosen in sorted(groups, key=lambda chosen: int(chosen[0])):
            shape, first_order = self._shape(int(keys[chosen[0]]))
            if shape not in self._tables and len(self._tables) < allowed:
                self._tables[shape] = tabulate(space, self._rates, shape)
            if shape in self._tables:
                rows[chosen, r.ORDER] = first_order
                _judge(self.problem, self._tables[shape], rows, chosen, played, estimates)
        return estimates

    def _find_shape(self, key: int) -> tuple[Shape, int]:
        """With the first wave order that gives the same one."""
        space, count = self.space, len(self.space.axes)
        looped, split = ({axis for bit, axis in enumerate(space.axes) if key >> (at + bit) & 1} for at in (0, count))
        orders = [[axis for axis in order if axis in looped] for order in space.orders]
        order = orders[key >> 2 * count]
        return Shape.of(space.graph, order, looped, split), orders.index(order)


@lru_cache(maxsize=8)
def _memory(tables: Routes) -> tuple[Array, Array]:
    return np.zeros(1 << 15, r.KNOWN), np.zeros((1 << 11, tables.cores + 1), np.int64)


@partial(entry, meanwhile=("tilewright.mesh.warm clock", "tilewright.mesh.warm checker"))
def _judge(problem: Problem, tables: Tables, rows: Array, chosen: Array, played: bool, estimates: Array) -> None:
    for place in chosen:
        estimate = estimates[place]
        is_open = cut_axes(problem, tables.cuts, rows[place])
        while is_open:
            cost_items(problem, tables, rows[place], estimate, played)
            is_open = shorten_queues(problem, tables, rows[place], estimate.l1_bytes)
        if estimate.fits:
            bound(problem, tables, estimate)
        if estimate.fits and played:
            estimate.cycles = max(play(problem, tables, rows[place, r.BALANCED]), estimate.bound)
            estimate.cycles += problem.rates[0].lagging * estimate.moving
