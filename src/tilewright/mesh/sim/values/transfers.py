"""What the statements that move whole blocks do to the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.machine.formats import FACE, TILE, Format
from tilewright.mesh.program import Multicast, Pad, Read, Region, Send, Transfer, Write
from tilewright.mesh.sim.precision import encode
from tilewright.mesh.sim.values.l1 import POISON, Action, Rings, Variables, block_of
from tilewright.mesh.sim.values.pages import Pages
from tilewright.mesh.tile_ops import Tiles


@dataclass(frozen=True)
class _Cut:
    """A region that leaves out some of its block. Each edge is its row step, its column step and its bound."""

    rows: int
    columns: int
    edges: tuple[tuple[int, int, int], ...]

    @cached_property
    def tiles(self) -> tuple[Array, ...]:
        """The rows and the columns of the tiles that are not outside."""
        return np.nonzero(np.logical_and.reduce([inside.any(axis=(2, 3)) for inside in self._sides()]))

    @cached_property
    def elements(self) -> Array:
        """Which elements of each tile are in the region."""
        inside: Array = np.logical_and.reduce(self._sides())
        return inside

    def _sides(self) -> list[Array]:
        rows = np.arange(self.rows * TILE).reshape(-1, 1, TILE, 1)
        columns = np.arange(self.columns * TILE).reshape(1, -1, 1, TILE)
        return [down * rows < bound - across * columns for down, across, bound in self.edges]


def _cutter(region: Region) -> Callable[[Variables], _Cut | None]:
    """A function that says how the region cuts its block, or None where it takes all of it."""
    cut = lru_cache(maxsize=128)(_Cut)
    ranges = []
    for edge in region.edges:
        reaches = edge.row_step * (region.rows * TILE - 1), edge.column_step * (region.columns * TILE - 1)
        ranges.append((edge, sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)))

    def cutter(variables: Variables) -> _Cut | None:
        edges = tuple(
            (edge.row_step, edge.column_step, int(max(bound, least)))
            for edge, least, most in ranges
            if (bound := edge.bound.evaluate(variables)) <= most
        )
        return cut(region.rows, region.columns, edges) if edges else None

    return cutter


def _block(slot: Array, tiles: Tiles, region: Region, variables: Variables) -> Array:
    shape, pitches = (region.rows, region.columns), (tiles.row_pitch, tiles.column_pitch)
    return block_of(slot, tiles.base.evaluate(variables), shape, pitches)


def _page_numbers(transfer: Transfer, first: int, rows: Array, columns: Array) -> Array:
    numbers: Array = first + rows * transfer.tensor.page_grid[1] + columns
    assert numbers.min(initial=0) >= 0, f"a transfer starts before `{transfer.tensor.name}`"
    return numbers


def read(statement: Read, rings: Rings, pages: Pages) -> Action:
    ring, region, cutter = rings[statement.tiles.buffer.index], statement.region, _cutter(statement.region)
    pitches = statement.tensor.page_grid[1], 1

    def act(core: int, variables: Variables) -> None:
        block = _block(ring.reserved(core), statement.tiles, region, variables)
        first = statement.page.evaluate(variables)
        if (cut := cutter(variables)) is None:
            block[...] = block_of(pages.tiles, first, block.shape[:2], pitches)
        else:
            block[...] = POISON
            block[cut.tiles] = pages.tiles[_page_numbers(statement, first, *cut.tiles)]

    return act


def write(statement: Write, rings: Rings, pages: Pages) -> Action:
    ring, region, cutter = rings[statement.tiles.buffer.index], statement.region, _cutter(statement.region)
    pitches = statement.tensor.page_grid[1], 1

    def act(core: int, variables: Variables) -> None:
        block = _block(ring.front(core).tiles, statement.tiles, region, variables)
        first = statement.page.evaluate(variables)
        if (cut := cutter(variables)) is None:
            block_of(pages.tiles, first, block.shape[:2], pitches)[...] = block
            block_of(pages.written, first, block.shape[:2], pitches)[...] = True
        else:
            numbers, inside = _page_numbers(statement, first, *cut.tiles), cut.elements[cut.tiles]
            pages.tiles[numbers] = np.where(inside, block[cut.tiles], pages.tiles[numbers])
            pages.written[numbers] |= inside

    return act


def pad(statement: Pad, rings: Rings) -> Action:
    buffer, cutter = statement.tiles.buffer, _cutter(statement.region)
    number = np.int64(statement.value) if buffer.format is Format.INT32 else statement.value
    value = encode(np.full(FACE, number), buffer.format)[0]

    def act(core: int, variables: Variables) -> None:
        if (cut := cutter(variables)) is not None:
            block = _block(rings[buffer.index].reserved(core), statement.tiles, statement.region, variables)
            np.copyto(block, value, where=~cut.elements)

    return act


def multicast(statement: Multicast, rings: Rings, width: int) -> Action:
    ring, cores = rings[statement.buffer.index], statement.cores
    source = rings[statement.source.index] if statement.source else None
    offsets = [y * width + x for y in range(cores.height) for x in range(cores.width)]

    def act(core: int, variables: Variables) -> None:
        corner = cores.y.evaluate(variables) * width + cores.x.evaluate(variables)
        ring.multicast(core, [corner + offset for offset in offsets], source)

    return act


def send(statement: Send, rings: Rings, width: int) -> Action:
    source, target = rings[statement.source.index], rings[statement.target.index]

    def act(core: int, variables: Variables) -> None:
        receiver = statement.y.evaluate(variables) * width + statement.x.evaluate(variables)
        target.receive(receiver, statement.tile.evaluate(variables), source.front(core).tiles)

    return act
