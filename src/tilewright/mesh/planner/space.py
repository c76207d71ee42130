"""The plans that are legal for a launch and agree with the pins, each written as a row of genes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np

from tilewright.diagnostics import PlanError, suggest
from tilewright.ir.dtypes import Array
from tilewright.ir.index import ceil_div
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.vectorize import trips_of
from tilewright.mesh.assignment import digits
from tilewright.mesh.options import Options, Technique
from tilewright.mesh.plan import NO_AXIS, Delivery, Factors, Networks, Placement, Plan, Processor, Sender, Share
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.layouts import factorings, rank_layouts
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.tasks import graph as t

_FAN_INS = (2, 3, 4, 8)
_SAMPLES = 64


class Space:
    """`domains` lists the values of each gene but the blocks, with the usual one first."""

    def __init__(self, rates: Rates, options: Options, layouts: int) -> None:
        self.graph, self.machine, self.without = rates.graph, rates.machine, options.without
        self.pins = pins = options.plan
        analysis, nest = self.graph.analysis, self.graph.analysis.nest
        self.axes = nest.axes
        self.variables = (*self.axes, *(loop.counter for loop in self.graph.loops))
        self._numbers = {name: number for number, name in enumerate((None, *self.variables), -1)}
        self.mask = cache(self._mask)
        self.units = {axis: TILE if axis in analysis.vector else 1 for axis in self.axes}
        self.sizes = {axis: ceil_div(trips_of(nest, axis), unit) for axis, unit in self.units.items()}
        self.loads = {task.name: task for task in self.graph.tasks if isinstance(task, t.Load)}
        self.stores = {task.name: task for task in self.graph.tasks if isinstance(task, t.Store)}
        self._shareable = {axis: size for axis, size in self.sizes.items() if self._may_share(axis)}
        self._check_pins()
        self.trips = {loop.counter: _trips(nest, loop) for loop in self.graph.loops}
        splits = Technique.SPLITTING not in self.without
        free = {axis: size for axis, size in self._shareable.items() if splits or axis not in nest.bound}
        ways = [
            factorings(free, side, Technique.FACTORING not in self.without) if pinned is None else [pinned]
            for pinned, side in zip(self._pinned_ways(), self.machine.grid, strict=True)
        ]
        sizes = {**self.sizes, **{counter: mean for counter, (mean, _) in self.trips.items()}}
        self.layouts = rank_layouts((ways[0], ways[1]), sizes, self.graph, rates, layouts)
        self.orders = [pins.waves] if pins.waves is not None else _orders(analysis.parallel)
        self.domains: list[Sequence[int]] = [range(len(self.layouts)), range(len(self.orders))]
        can_share = self.machine.noc.sharing_cycles is not None and len(self.machine.noc.networks) > 1
        balancing = (*self._given(Technique.BALANCING, 1) * can_share, 0)
        self.domains += [_either(pins.fan_in, _FAN_INS), _either(_place(pins.networks, Networks), balancing)]
        placing = (*self._given(Technique.PLACING, 1), 0)
        may_move = self.graph.largest_sharded and not nest.placed
        self.domains.append(_either(_place(pins.placement, Placement), placing) if may_move else (0,))
        staggering = (*self._given(Technique.STAGGERING, 1), 0)
        self.domains.append((0,) if nest.placed else _either(pins.staggered, staggering))
        self.domains += [()] * len(self.axes)
        self.load_genes: dict[t.Task, int] = {}
        self.store_genes: dict[t.Task, int] = {}
        """By the task that fills the store's queue."""
        for name, load in self.loads.items():
            self.load_genes[load] = len(self.domains)
            self.domains += self._deliveries(load, pins.loads.get(name, Delivery()))
        for name, store in self.stores.items():
            self.store_genes[store.source] = len(self.domains)
            self.domains.append(_either(pins.stores.get(name), (2, 1, *self._given(Technique.DEPTHS, 3))))
        self.factors, self.weights = np.ones((2, len(self.layouts), 2, len(self.axes)), np.int64)
        for place in np.ndindex(len(self.layouts), 2):
            for axis, digit in digits(self.layouts[place[0]][place[1]]).items():
                self.factors[place][self.number(axis)], self.weights[place][self.number(axis)] = (
                    digit.size,
                    digit.weight,
                )

    def _mask(self, names: frozenset[str]) -> int:
        return sum(1 << self.number(name) for name in names.intersection(self.variables))

    def number(self, variable: str | None) -> int:
        return self._numbers[variable]

    def _pinned_ways(self) -> Sequence[Factors | None]:
        """Cores that meet are where the kernel put them. They share no loads, since one may be waiting for its turn."""
        nest, pinned = self.graph.analysis.nest, (self.pins.x, self.pins.y)
        if not nest.placed:
            return pinned
        ways = [tuple((axis, nest.extents[axis]) for axis in place.variables) for place in nest.all(n.Meet)[0].core]
        if any(pin is not None and tuple(pin) != way for pin, way in zip(pinned, ways, strict=True)):
            message = "the plan's `x` and `y` differ from the cores that the kernel's clusters take"
            raise PlanError(message, self.graph.location, hint="leave them out of the plan")
        return ways

    def _may_share(self, axis: str) -> bool:
        """A reduction may be split if nothing that it uses has to happen in order, or a set number of times."""
        analysis = self.graph.analysis
        if axis in self.graph.serial or axis in analysis.whole:
            return False
        if axis not in analysis.nest.bound:
            return axis in analysis.parallel
        users = [used for task, used in self.graph.reductions.items() if task.reduction and axis in task.reduction.over]
        is_steering = any(axis in loop.steered_by for loop in self.graph.loops)
        return not is_steering and not any(task.ordered for used in users for task in used)

    def _given(self, technique: Technique, *values: int) -> tuple[int, ...]:
        return () if technique in self.without else values

    def _deliveries(self, load: t.Load, pin: Delivery) -> list[Sequence[int]]:
        stages = self._given(Technique.STAGES, r.X_THEN_Y, r.Y_THEN_X)
        shares = (*self._given(Technique.MULTICAST, r.RECTANGLE, r.ALONG_X, r.ALONG_Y, *stages), r.NONE)
        processors = (*self._given(Technique.RELAYS, r.BY_RELAY), *self._given(Technique.NETWORKS, r.BY_WRITER))
        keeps = [self.number(axis) for axis in self.graph.analysis.parallel if axis not in load.needs]
        kept = None if pin.keep is None else -1 if pin.keep == NO_AXIS else self.number(pin.keep)
        return [
            _either(r.NONE if load.ordered or self.graph.analysis.nest.placed else _place(pin.share, Share), shares),
            _either(_place(pin.sender, Sender), (r.FIRST, r.LAST, *self._given(Technique.SENDERS, r.DIAGONAL))),
            _either(_place(pin.processor, Processor), (r.BY_READER, *processors)),
            _either(pin.depth or self.graph.depths.get(load.location), (2, *self._given(Technique.DEPTHS, 1, 3, 4))),
            _either(kept, (-1, *self._given(Technique.KEEPING, *keeps))),
        ]

    def blocks(self, layout: int, axis: int) -> tuple[int, ...]:
        """The sizes worth trying for an axis's block, from the smallest up."""
        name = self.axes[axis]
        if name in self.graph.analysis.whole or self.units[name] == 1:
            return (self.sizes[name] if self.units[name] > 1 else 1,)
        if name in self.pins.blocks:
            return (min(self.pins.blocks[name] // TILE, self.sizes[name]),)
        most = min(self.sizes[name], self.machine.l1.core_bytes // 1024)
        return _block_sizes(ceil_div(self.sizes[name], int(self.factors[layout, :, axis].prod())), most)

    def described(self) -> Array:
        """The variables, as the cost model reads them."""
        analysis, table = self.graph.analysis, []
        for axis in self.axes:
            kinds = axis in analysis.parallel, axis in analysis.nest.bound
            steering = sum(1 << self.number(other) for other in self.graph.steering(axis).intersection(self.axes))
            ends = (True, *_reach(analysis, axis)) if axis in analysis.limits else (False, False, 1.0, 1.0)
            table.append((self.sizes[axis], self.units[axis], trips_of(analysis.nest, axis), *kinds, steering, *ends))
        for loop in self.graph.loops:
            steering = sum(1 << self.number(axis) for axis in loop.steered_by.intersection(self.axes))
            table.append((1, 1, 1, False, False, steering, False, False, *self.trips[loop.counter]))
        return np.array(table, r.VARIABLE)

    def plan(self, row: Array) -> Plan:
        genes, loads = row.tolist(), {}
        for name, load in self.loads.items():
            share, sender, processor, depth, keep = genes[self.load_genes[load] :][: r.LOAD_GENES]
            loads[name] = Delivery(
                share=list(Share)[share],
                sender=list(Sender)[sender],
                processor=list(Processor)[processor],
                depth=depth,
                keep=self.axes[keep] if keep >= 0 else NO_AXIS,
            )
        blocks = dict(zip(self.axes, genes[r.BLOCKS :], strict=False))
        return Plan(
            kernel=self.graph.name,
            machine=self.machine.name,
            blocks={axis: blocks[axis] * TILE for axis in self.graph.analysis.vector if axis in blocks},
            x=self.layouts[genes[r.LAYOUT]][0],
            y=self.layouts[genes[r.LAYOUT]][1],
            waves=self.orders[genes[r.ORDER]],
            staggered=bool(genes[r.STAGGERED]),
            loads=loads,
            stores={name: genes[self.store_genes[store.source]] for name, store in self.stores.items()},
            placement=list(Placement)[genes[r.PLACED]],
            networks=list(Networks)[genes[r.BALANCED]],
            fan_in=genes[r.FAN_IN],
            online=self.graph.analysis.online,
            subblock=self.pins.subblock,
        )

    def _check_pins(self) -> None:
        pins, analysis = self.pins, self.graph.analysis
        for kind, pinned, own in (
            ("kernel", pins.kernel, self.graph.name),
            ("machine", pins.machine, self.machine.name),
        ):
            if pinned not in (None, own):
                hint = f"remove its `{kind}` to use it here anyway"
                raise PlanError(f"the plan is for the {kind} `{pinned}`, not `{own}`", self.graph.location, hint=hint)
        self._check_names("axis", pins.blocks, self.axes)
        self._check_names("parallel axis", pins.waves or (), analysis.parallel)
        self._check_names("load", pins.loads, self.loads)
        self._check_names("store", pins.stores, self.stores)
        kept = (delivery.keep for delivery in pins.loads.values() if delivery.keep)
        self._check_names("parallel axis", kept, (*analysis.parallel, NO_AXIS))
        for factors, side, name in zip((pins.x, pins.y), self.machine.grid, "xy", strict=True):
            self._check_factors(factors or (), side, name)
        for axis, size in pins.blocks.items():
            if size % self.units[axis] or (self.units[axis] == 1 < size):
                rule = f"a multiple of {TILE}" if self.units[axis] > 1 else "1, since no tile runs along that axis"
                raise PlanError(f"the plan's block of `{axis}` is {size}", self.graph.location, hint=f"make it {rule}")
            if axis in analysis.whole and size < analysis.nest.extents[axis]:
                message = f"the plan cuts `{axis}`, which this kernel needs in one block"
                raise PlanError(message, self.graph.location, hint="leave that block out of the plan")

    def _check_names(self, kind: str, names: Iterable[str], known: Collection[str]) -> None:
        for name in names:
            if name not in known:
                hint = suggest(name, known) if known else "remove it"
                raise PlanError(
                    f"the plan names `{name}`, and the launch has no such {kind}", self.graph.location, hint=hint
                )

    def _check_factors(self, factors: Factors, side: int, name: str) -> None:
        self._check_names("axis", dict(factors), self.axes)
        self._check_names("axis that cores can share", (axis for axis, cores in factors if cores > 1), self._shareable)
        if len(dict(factors)) < len(factors):
            raise PlanError(f"the plan's `{name}` names an axis twice", self.graph.location, hint="multiply the two")
        if (cores := math.prod(size for _, size in factors)) > side:
            message = f"the plan needs {cores} cores along {name}, and {self.machine.name} has {side}"
            raise PlanError(message, self.graph.location, hint=f"make the factors of `{name}` smaller")


def _either(pinned: int | None, choices: Sequence[int]) -> Sequence[int]:
    return choices if pinned is None else (pinned,)


def _place(member: str | None, members: Iterable[str]) -> int | None:
    return None if member is None else list(members).index(member)


def _orders(axes: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Only the two innermost waves reuse much, so the others keep their order."""
    inner = sorted(itertools.permutations(axes, min(len(axes), 2)), key=lambda pair: pair != axes[-2:])
    return [(*(axis for axis in axes if axis not in pair), *pair) for pair in inner]


@cache
def _block_sizes(share: int, most: int) -> tuple[int, ...]:
    """Those that cut a core's share into nearly equal trips, and the same rounded up to suit the sub-blocks."""
    even = {ceil_div(share, trips) for trips in range(1, 9)} | {size for size in range(1, 65) if share % size == 0}
    rounded = {ceil_div(size, step) * step for size in even for step in (2, 4) if size > step}
    usual = {size for size in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256) if size <= share}
    return tuple(sorted(size for size in even | rounded | usual if size <= most))


def _reach(analysis: Analysis, axis: str) -> tuple[bool, float, float]:
    """Whether data decides an axis's limit, and the mean and the most tiles before it, over a sample of places.

    A length that data gives is taken to lie anywhere in the upper three quarters of what seems possible.
    """
    nest, guards, generator = analysis.nest, analysis.limits[axis].guards, np.random.default_rng(0)
    size, names = trips_of(nest, axis), sorted(frozenset[str]().union(*(guard.variables for guard in guards)))
    spans = {name: (0, trips_of(nest, name) - 1) if name in nest.extents else (size // 4, size) for name in names}
    points = {name: generator.permutation(np.linspace(*spans[name], _SAMPLES).round().astype(int)) for name in names}
    ends = np.min([-guard.evaluate({**points, axis: 0}) + np.zeros(_SAMPLES) for guard in guards], axis=0)
    tiles = np.ceil(np.clip(ends, 0, size) / TILE)
    return not nest.extents.keys() >= {*names}, max(float(tiles.mean()), 1.0), max(float(tiles.max()), 1.0)


def _trips(nest: n.Nest, loop: t.Loop) -> tuple[float, float]:
    """The mean and the most, over a sample of the points where the loop starts."""
    if not loop.count.variables <= nest.extents.keys() or nest.extents[loop.counter] > trips_of(nest, loop.counter):
        return (trips_of(nest, loop.counter),) * 2
    generator = np.random.default_rng(0)
    points = {
        name: generator.permutation(np.linspace(0, trips_of(nest, name) - 1, _SAMPLES).round().astype(int))
        for name in sorted(loop.count.variables)
    }
    counts = np.maximum(loop.count.evaluate(points), 0)
    return max(float(np.mean(counts)), 1.0), max(float(np.max(counts)), 1.0)
