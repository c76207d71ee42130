"""The cycles that a schedule should take, from counts alone. It ranks schedules; the simulator judges the best few."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, prod

from tilewright.cgra.features import Features
from tilewright.cgra.loops.nest import Aim
from tilewright.cgra.netlist import LEVELS, Netlist
from tilewright.cgra.transform.band import Band, Schedule
from tilewright.cgra.transform.traffic import Traffic
from tilewright.cgra.transform.unroll import is_associative
from tilewright.cgra.transform.work import Loops, Work
from tilewright.ir.index import ceil_div

_DENSEST = 0.56
"""Of the ALUs' slots. The router seldom completes a fuller array."""
_BUSIEST = 0.88
"""Of the I/O blocks' slots."""
MOST_NODES = 150
"""A larger graph takes too long to map."""
_WORDS_PER_NODE = 7
_COMMAND_CYCLES = 9
_FILL_CYCLES = 8
_STALLS = 0.5
"""The share of cycles lost if every access were one that may meet another."""


@dataclass(frozen=True)
class Estimate:
    schedule: Schedule
    aim: Aim
    nodes: int
    array_cycles: float
    """With the host's and the configuration's. The fewer they are, the better the array is used."""
    dma_cycles: float
    """With the largest tiles that fit."""
    cycles: float
    """Of both, as far as they overlap."""


@dataclass(frozen=True)
class _Shape:
    """A schedule, with what follows from it whatever joins the pipeline."""

    factors: Sequence[int]
    kept: Sequence[int]
    trips: Sequence[float]
    counts: Sequence[tuple[int, int, int]]
    operations: Sequence[tuple[Loops, bool, bool, int]]
    recurrence: int
    depth: int
    carried: Loops
    """The loops whose trips depend on one another through memory."""


class Model:
    def __init__(self, band: Band, means: Sequence[float], netlist: Netlist, features: Features) -> None:
        """`means` are the trips of the loops around the band, and then of its own."""
        self.band, self.netlist, self.fabric, self.work = band, netlist, netlist.fabric, Work(band, netlist.fabric)
        self.entries, self.means = prod(means[: len(band.around)]), means[len(band.around) :]
        self.constant = [loop.trips.number if loop.trips else None for loop in band.loops]
        self.lengths = [
            min(loop.counter.span[1] + 1, ceil(4 * mean)) for loop, mean in zip(band.loops, self.means, strict=True)
        ]
        self.tilings = cache(Traffic(band, self.work.streams, self.lengths, netlist, features).tilings)
        self.directions = {each.direction for each in band.dependences}
        self.evaluations, self.estimate = 0, cache(self._estimate)

    def _estimate(self, order: tuple[int, ...], factors: tuple[int, ...]) -> Estimate | None:
        """With the tiles that suit it best. Nothing, if it is illegal or the array cannot hold it."""
        self.evaluations += 1
        if not (self.band.allows(order, factors) and (options := list(self._pipelines(self._shape(order, factors))))):
            return None
        array, nodes, aim, copies = min(options, key=lambda option: option[:2])
        array += _WORDS_PER_NODE * nodes + self.fabric.dma.latency_cycles
        if self.band.around:  # Its data are staged further out, and its neighbours take the array in between.
            whole = Schedule(order, factors, (0,) * len(order))
            return Estimate(whole, aim, nodes, array * self.entries, 0, array * self.entries)
        least = tuple(1 << (n - 1).bit_length() for n in factors)
        # The tiles are seldom as short as the unrolling, so those found without it mostly serve.
        tilings = [
            t
            for t in self.tilings(order, copies, (1,) * len(order))
            if all(not 0 < n < m for n, m in zip(t.tiles, least, strict=True))
        ]
        if not (tilings := tilings or self.tilings(order, copies, least)):
            return None
        best = min(tilings, key=lambda tiling: tiling.cycles(array))
        return Estimate(
            Schedule(order, factors, best.tiles), aim, nodes, array, tilings[0].dma_cycles, best.cycles(array)
        )

    def plain_cycles(self) -> float:
        """Of the array alone, with the loops as they are written."""
        count = len(self.band.loops)
        return self.entries * min(option[0] for option in self._pipelines(self._shape(range(count), (1,) * count)))

    def _shape(self, order: Sequence[int], factors: Sequence[int]) -> _Shape:
        def times(loops: Loops) -> int:
            return prod(factor for n, factor in enumerate(factors) if loops >> n & 1)

        kept = [n for n in order if not self.band.vanishes(n, factors[n])]
        trips = [
            ceil_div(exact, factor) if exact else max(mean / factor + (factor - 1) / factor / 2, 1)
            for exact, mean, factor in zip(self.constant, self.means, factors, strict=True)
        ]
        ragged = sum(1 << n for n, factor in enumerate(factors) if factor > 1 and (self.constant[n] or 1) % factor)
        operations = [(*kind, count * times(kind[0])) for kind, count in self.work.operations.items()]
        operations += [(1 << n, False, False, 2 if self.constant[n] else factors[n]) for n in order if ragged >> n & 1]
        recurrence, depth, inner, every = 1, self.work.depth + _FILL_CYCLES, kept[-1], (1 << len(order)) - 1
        for each in self.work.recurrences:
            chain, guarded = times(each.loops), bool(each.loops & ragged) and not each.distance
            operations += [(every, False, False, times(every))] * guarded
            if not each.loops >> inner & 1:
                depth += (each.cycles + 1 + guarded) * (chain - 1)
            elif chain == 1 or (is_associative(each.op, self.band.loops[inner]) and not guarded):
                recurrence = max(recurrence, ceil(each.cycles / (each.distance or 1)))
                depth += (each.cycles + 1) * (chain - 1).bit_length()
            else:
                recurrence = max(recurrence, ceil((each.cycles + guarded) * chain / (each.distance or 1)))
        carried = 0
        for signs in self.directions:
            leading = [n for n in order if signs[n]]
            carried |= sum(1 << n for place, n in enumerate(leading) if all(factors[m] > 1 for m in leading[:place]))
        counts = [stream.counts(factors) for stream in self.work.streams]
        return _Shape(factors, kept, trips, counts, operations, recurrence, depth, carried)

    def _pipelines(self, shape: _Shape) -> Iterator[tuple[float, int, Aim, tuple[int, ...]]]:
        """For each number of joins: the cycles, the nodes, and the copies of each stream."""
        for levels in range(1, min(LEVELS, len(shape.kept)) + 1):
            if levels > 1 and not self.constant[shape.kept[1 - levels]]:
                return
            inside = sum(1 << n for n in shape.kept[-levels:])
            written = [stream.loops for stream in self.work.streams if stream.is_written]
            leaves = any(not loops & inside for loops in written)
            # A sum that goes on through the loop above returns to the host after each execute.
            passes = any(
                all(self.band.loops[n].carries for n in (above, shape.kept[-levels]))
                or any(not loops & (inside | 1 << above) for loops in written)
                for above in shape.kept[-levels - 1 : -levels]
            )
            for sunk in (False, True)[: 1 + (leaves and not passes)]:
                if option := self._pipeline(shape, levels, sunk, waits=passes or (leaves and not sunk)):
                    yield option

    def _pipeline(
        self, shape: _Shape, levels: int, sunk: bool, waits: bool
    ) -> tuple[float, int, Aim, tuple[int, ...]] | None:
        fabric, blocks = self.fabric, self.netlist.blocks
        inside, above = sum(1 << n for n in shape.kept[-levels:]), shape.kept[-levels - 1 : -levels]
        row, innermost = sum(1 << n for n in above), 1 << shape.kept[-1]
        alus = sparse = ports = results = parameters = 0
        host: float = _COMMAND_CYCLES
        for loops, late, rare, count in shape.operations:
            if loops & inside or (late and sunk):
                alus, sparse = alus + count, sparse + count * rare
            elif loops & row:
                host += count * (fabric.host.divide_cycles if rare else 1.5)
        ii, most, demands = shape.recurrence, min(blocks.values()), []
        for stream, (loads, stores, rows) in zip(self.work.streams, shape.counts, strict=True):
            on_array = stream.loops & inside or (sunk and stream.is_written)
            demands.append((loads + stores) * bool(on_array) / (1 if self.band.around else rows))
            if on_array:
                ports, host = ports + loads + stores, host + 3 * bool(stream.loops & ~inside) * bool(above)
                alus += loads * (not stream.loops & innermost and stream.is_written and not stores)
                if stream.is_tied or self.band.around:
                    ii = max(ii, ceil(demands[-1] / most))
            else:
                parameters, results = parameters + loads, results + stores
                host += (2 * loads + 3 * stores) * bool(stream.loops & row) + loads + 2
        if self.band.around:
            for space in {stream.space for stream in self.work.streams}:
                shared = sum(d for d, stream in zip(demands, self.work.streams, strict=True) if stream.space is space)
                ii = max(ii, ceil(shared / most))
        slots = max(
            ceil(alus / (_DENSEST * fabric.pes)),
            ceil(ports / (_BUSIEST * sum(blocks.values()))),
            ceil(sparse * fabric.pe.sparse_every / (_DENSEST * fabric.pes)),
        )
        plain = max(shape.factors) == 1 and levels == 1 and not sunk
        if not plain and (
            slots > fabric.contexts or alus + ports > MOST_NODES or parameters + 4 > fabric.sequencer.parameters
        ):
            return None
        ii, iterations = max(ii, slots), 1.0
        for loop in reversed(shape.kept[-levels:]):
            if (
                shape.carried >> loop & 1
                and iterations > 1
                and any(s.is_written and s.loops & innermost for s in self.work.streams)
            ):
                ii = max(ii, ceil(shape.depth / iterations))
            iterations *= shape.trips[loop]
        # Neighbours in a row share a buffer, and meet in its banks whenever their rows start out of step.
        moving = (
            counts for stream, counts in zip(self.work.streams, shape.counts, strict=True) if stream.loops & innermost
        )
        crowded = sum(max(loads, stores) - rows for loads, stores, rows in moving)
        iterations *= 1 + _STALLS * crowded / (ii * sum(blocks.values()))
        if waits:
            each = iterations * ii + shape.depth + host + 2 * results
        else:
            each = max(iterations * ii + shape.depth * bool(shape.carried & row), host)
        cycles = each * prod(shape.trips[n] for n in shape.kept[:-levels]) + shape.depth
        copies = tuple(max(ceil(demand / (most * ii)), 1) for demand in demands)
        return cycles, alus + ports, Aim(ii, 2 * (levels - 1) + sunk, prod(shape.factors)), copies
