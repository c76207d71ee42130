"""The DMA traffic of a band, for the tiles that fit the scratchpad. It is an estimate of what staging will do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tilewright.cgra.features import Feature, Features
from tilewright.cgra.netlist import Netlist
from tilewright.cgra.transform.band import Band
from tilewright.cgra.transform.work import Stream
from tilewright.ir.index import ceil_div

_FULLEST = 0.7
"""Of the scratchpad. Buffers do not pack perfectly, since busy ones want banks to themselves."""
_TILE_CYCLES = 110
_ROW_CYCLES = 12
_MOST_HALVINGS = 4


@dataclass(frozen=True)
class Tiling:
    tiles: tuple[int, ...]
    dma_cycles: float
    exposed_cycles: float
    """Those that no work can hide."""
    overhead_cycles: float
    """What the array loses at the edges of the tiles."""

    def cycles(self, array_cycles: float) -> float:
        return max(array_cycles + self.overhead_cycles, self.dma_cycles - self.exposed_cycles) + self.exposed_cycles


@dataclass(frozen=True)
class Traffic:
    band: Band
    streams: Sequence[Stream]
    lengths: Sequence[int]
    """The most trips of each loop."""
    netlist: Netlist
    features: Features

    def tilings(self, order: tuple[int, ...], copies: tuple[int, ...], least: tuple[int, ...]) -> list[Tiling]:
        """Tiles that fit, found by halving the loop that adds least; then shorter ones, which expose less."""
        movable = [n for n in order[: None if Feature.TILING in self.features else 1] if self.band.may_tile(order, n)]
        tiles = list(self.lengths)

        def halved(loop: int) -> list[int]:
            return [max(ceil_div(length, 2), least[n]) if n == loop else length for n, length in enumerate(tiles)]

        def price(loop: int) -> float:
            tiling, excess = self._tiling(order, copies, halved(loop))
            return (tiling.dma_cycles + tiling.overhead_cycles) * max(excess, 1)

        while (best := self._tiling(order, copies, tiles))[1] > 1:
            if not (choices := [n for n in movable if tiles[n] > least[n]]):
                return []
            tiles = halved(min(choices, key=price))
        found, fitting = [best[0]], tiles
        for loop in movable[:2] if Feature.FLOW in self.features else ():
            tiles = fitting
            for _ in range(_MOST_HALVINGS):
                if (shorter := halved(loop)) == tiles:
                    break
                tiles = shorter
                tiling, excess = self._tiling(order, copies, tiles)
                if excess <= 1:
                    found.append(tiling)
        return found

    def _tiling(self, order: Sequence[int], copies: Sequence[int], tiles: Sequence[int]) -> tuple[Tiling, float]:
        """With how many times over it fills the scratchpad, or a group of banks."""
        fabric, flows = self.netlist.fabric, Feature.FLOW in self.features
        counts = [ceil_div(length, tile) for length, tile in zip(self.lengths, tiles, strict=True)]
        cut = [n for n in order if counts[n] > 1]
        dma = exposed = total = largest = 0.0
        for stream, times in zip(self.streams, copies, strict=True):
            rows, width = stream.box(tuple(tiles))
            moving = max((place + 1 for place, n in enumerate(cut) if stream.steps[n] or not flows), default=0)
            doubled = flows and 0 < moving == len(cut)
            cycles = rows * (width + fabric.dma.burst_bytes * 0.8) / fabric.dma.bytes_per_cycle * times
            cycles *= prod(counts[n] for n in cut[:moving]) * (stream.is_read + stream.is_written)
            dma, exposed = dma + cycles, exposed + cycles / (counts[cut[-1]] if doubled else 1)
            total, largest = total + rows * width * times * (1 + doubled), max(largest, rows * width * (1 + doubled))
        group = fabric.scratchpad.reach * fabric.scratchpad.bank_bytes
        rows_added = prod(self.lengths) / self.lengths[order[-1]] * (counts[order[-1]] - 1) / 8
        overhead = _TILE_CYCLES * (prod(counts) - 1) + _ROW_CYCLES * rows_added
        chosen = tuple(tile if count > 1 else 0 for tile, count in zip(tiles, counts, strict=True))
        excess = max(total / (_FULLEST * group * len(self.netlist.blocks)), largest / group)
        return Tiling(chosen, dma, exposed, overhead), excess
