"""The ways to share a launch's axes out over the two directions of the mesh, ranked by a coarse estimate."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.machine.mesh import Mesh
from tilewright.mesh.assignment import group_size
from tilewright.mesh.plan import Factors
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.tasks import graph as t

Layout = tuple[Factors, Factors]
_TIE_BREAK = 0.2
"""The weight of the resources that are not the limit: the less they have to do, the easier they are to hide."""


def factorings(sizes: Mapping[str, int], side: int, in_pairs: bool) -> list[Factors]:
    """Along one direction: no axis, one, or two, of those that may be shared out."""
    single = [(axis, cores) for axis, size in sizes.items() for cores in range(2, min(size, side) + 1)]
    pairs = [(a, b) for a, b in itertools.permutations(single, 2) if a[0] != b[0] and a[1] * b[1] <= side]
    return [(), *((factor,) for factor in single), *(pairs if in_pairs else ())]


def rank_layouts(
    ways: tuple[Sequence[Factors], Sequence[Factors]],
    sizes: Mapping[str, float],
    graph: t.TaskGraph,
    rates: Rates,
    count: int,
) -> list[Layout]:
    """The best few, supposing that L1 could hold anything. `sizes` has each axis's tiles and each counter's trips."""
    machine, nest = rates.machine, graph.analysis.nest

    def table(figure: list[list[int]]) -> Array:
        return np.outer(figure[0], figure[1])

    cores = {axis: table([[dict(way).get(axis, 1) for way in side] for side in ways]) for axis in nest.axes}
    everyone = table([[group_size(way, ()) for way in side] for side in ways])
    shares = {axis: np.ceil(sizes[axis] / cores[axis]) for axis in nest.axes}

    def on_one_core(axes: frozenset[str]) -> Array:
        product = np.ones(everyone.shape)
        for axis in axes.intersection(sizes):
            product *= shares.get(axis, sizes[axis])
        return product

    computing, inbound, banked, merging = np.zeros((4, *everyone.shape))
    for axes, cycles in _work(graph, rates).items():
        computing += cycles * on_one_core(axes)
    for task in graph.tasks:
        if isinstance(task, t.Transfer):
            apart = task.needs.union(*map(graph.steering, task.needs))
            group = table([[group_size(way, apart) for way in side] for side in ways])
            size = on_one_core(task.needs) * task.tensor.format.tile_bytes
            inbound += size * np.where(group > 1, 2, 1) / len(machine.noc.networks)
            banked += size * everyone / group if isinstance(task, t.Load) else size * everyone
        elif isinstance(task, t.Compute) and task.reduction:
            sharing = np.prod([cores[axis] for axis in task.reduction.over], axis=0)
            merging += np.log2(sharing) * (_meeting(machine) + on_one_core(task.needs) * rates.merge(task)["per_depth"])
    terms = np.array(
        [
            computing,
            inbound / max(map(machine.link_bytes_per_cycle, (0, -1))),
            banked / machine.bank_bytes_per_cycle / len(machine.dram.banks),
        ]
    )
    scores = terms.max(axis=0) + _TIE_BREAK * terms.sum(axis=0) + merging
    for axis in nest.bound:
        scores[(cores[axis] - 1) * shares[axis] >= sizes[axis]] = np.inf
    # Layouts that differ only by a reflection or by the order of their factors tie. A few of each kind are enough.
    chosen: list[tuple[bool, int, Layout]] = []
    kinds = Counter[float]()
    for place in np.argsort(scores, axis=None, kind="stable")[: 64 * count]:
        x, y = np.unravel_index(place, scores.shape)
        kinds[kind := round(float(scores[x, y]), 3)] += 1
        chosen.append((kinds[kind] > 4, len(chosen), (ways[0][x], ways[1][y])))
    return [layout for *_, layout in sorted(chosen)[:count]]


def _meeting(machine: Mesh) -> float:
    return 2 * (machine.noc.write_cycles + sum(machine.noc.size) * machine.noc.hop_cycles)


def _work(graph: t.TaskGraph, rates: Rates) -> dict[frozenset[str], float]:
    """The cycles for each tile, by the variables over which they are repeated."""
    work: dict[frozenset[str], float] = defaultdict(float)
    for task in graph.tasks:
        if isinstance(task, t.Compute):
            costs = rates.sweep(task, piece=True, first=True, last=True)
            work[task.needs] += max(costs["per_tile"], costs["pack"])
            if task.reduction:
                work[task.needs.union(task.reduction.over)] += costs.get("per_depth", rates.product)
        elif isinstance(task, t.Scalar):
            costs = rates.scalar(task)
            work[task.needs] += (costs["per_tile"] + costs["per_section"] / 16) * 32 ** sum(map(bool, task.span))
    return work
