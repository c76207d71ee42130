"""Suits a program to where the DRAM's banks are: which core does which part, and which network each page takes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.machine.routing import routes
from tilewright.mesh.assignment import Assignment
from tilewright.mesh.balance import balanced
from tilewright.mesh.plan import Placement
from tilewright.mesh.tasks import graph as t

_SAMPLES = 16
"""Places along a core's share at which to see which banks it uses."""


class Banks:
    """Cores are numbered along the rows of the program's rectangle. A *part* is what one would do if none had moved."""

    def __init__(self, assignment: Assignment, machine: Mesh) -> None:
        self._assignment, self._routes, self._count = assignment, routes(machine), len(machine.dram.banks)
        self.y, self.x = np.indices(assignment.cores[::-1]).reshape(2, -1)
        self._endpoints = self.y * machine.grid[0] + self.x
        self.parts: Array | None = None
        """For each core, if any has moved."""
        if assignment.plan.placement is Placement.NEAR_BANKS and (task := assignment.graph.largest_sharded):
            from scipy.optimize import linear_sum_assignment  # It is slow to import.

            hops = self._routes.hops[0, machine.cores :][:, self._endpoints]
            self.parts = linear_sum_assignment(hops.T**2 @ self._demand(task).T)[1]

    def _demand(self, task: t.Transfer) -> Array:
        """The share of each part's pages that lies on each bank."""
        tensor = task.tensor
        if tensor.shard is None:
            return np.full((len(self.x), self._count), 1 / self._count)
        along, places = (np.arange(_SAMPLES)[:, None] + 0.5) / _SAMPLES, defaultdict[str, Any](int)
        for axis, cut in self._assignment.cuts.items():
            place = self.x // cut.x.weight % cut.x.size + self.y // cut.y.weight % cut.y.size * cut.x.size
            places[axis] = ((place + along) * cut.trips * cut.block).astype(int)
        *leading, row, column = (coordinate.evaluate(places) for coordinate in task.coordinates)
        row, column = tensor.page_row((*leading, row // TILE)), column // TILE
        homes = np.broadcast_to(row // tensor.shard[0] + column // tensor.shard[1], (_SAMPLES, len(self.x)))
        shares: Array = (homes[..., None] == np.arange(self._count)).mean(axis=0)
        return shares

    def crossings(self, task: t.Transfer, active: Array, on_last: bool) -> tuple[int, ...]:
        """As `Transfer.crossings`, if the active cores move blocks at once. `on_last` is their own network."""
        demand, wanted = np.zeros((self._routes.cores, self._count)), self._demand(task)
        demand[self._endpoints] = (wanted if self.parts is None else wanted[self.parts]) * active[:, None]
        choices = balanced(self._routes, demand, isinstance(task, t.Store))[self._endpoints]
        return tuple((choices ^ ((1 << self._count) - 1) * on_last).tolist())
