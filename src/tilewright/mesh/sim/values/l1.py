"""The contents of the cores' circular buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.machine.formats import TILE
from tilewright.mesh.tile_ops import Buffer

POISON_BITS = 0x7FED_0000
"""What garbage holds: a NaN that every float format keeps, and a wild integer."""
POISON = np.uint32(POISON_BITS).view(np.float32)

Variables = Mapping[str, int]
Action = Callable[[int, Variables], None]
"""What a statement does to the data, given its core and its variables."""


def block_of(tiles: Array, first: int, shape: Sequence[int], pitches: Sequence[int]) -> Array:
    """A view of a run of tiles as a block of them. NumPy refuses one that leaves the run."""
    step, *within = tiles.strides
    strides = [pitch * step for pitch in pitches] + within
    return np.ndarray((*shape, TILE, TILE), tiles.dtype, tiles, first * step, strides)


class Operand(NamedTuple):
    """A block, ready for the matrix unit."""

    factors: list[Array]
    edge: Array
    """The bits of its last 32 terms, one to a row."""


class Slot:
    """A slot's tiles. A multicast gives its receivers the sender's own slot, which is copied if anyone then writes."""

    __slots__ = ("operands", "shared", "tiles")

    def __init__(self, tiles: Array) -> None:
        self.tiles = tiles
        self.shared = False
        self.operands: dict[Hashable, Operand] = {}


class Ring:
    """One buffer, on every core. A slot has memory only from its first use until it is popped."""

    def __init__(self, buffer: Buffer, cores: int) -> None:
        self._retained = buffer.retained
        self._count = 1 if buffer.scratch else buffer.slots
        self._size = buffer.slots * buffer.tiles // self._count
        self._slots: list[list[Slot | None]] = [[None] * self._count for _ in range(cores)]
        self._front, self._back = [0] * cores, [0] * cores

    def push(self, core: int, _: Variables) -> None:
        self._back[core] = (self._back[core] + 1) % self._count

    def pop(self, core: int, _: Variables) -> None:
        if not self._retained:
            self._slots[core][self._front[core]] = None
        self._front[core] = (self._front[core] + 1) % self._count

    def front(self, core: int) -> Slot:
        """The slot that the consumer reads."""
        return self._slot(core, self._front[core])

    def reserved(self, core: int) -> Array:
        """The tiles that the producer writes."""
        return self._writable(core, self._back[core])

    def multicast(self, core: int, receivers: Sequence[int], source: Ring | None) -> None:
        place = self._back[core]
        slot = source.front(core) if source else self._slot(core, place)
        slot.shared = True
        for receiver in receivers:
            self._slots[receiver][place] = slot

    def receive(self, core: int, tile: int, tiles: Array) -> None:
        """Write tiles from a place in the whole buffer on."""
        place, first = divmod(tile, self._size)
        self._writable(core, place)[first : first + len(tiles)] = tiles

    def _slot(self, core: int, place: int) -> Slot:
        slot = self._slots[core][place]
        if slot is None:
            slot = self._slots[core][place] = Slot(np.full((self._size, TILE, TILE), POISON))
        return slot

    def _writable(self, core: int, place: int) -> Array:
        slot = self._slot(core, place)
        if slot.shared:
            slot = self._slots[core][place] = Slot(slot.tiles.copy())
        slot.operands.clear()
        return slot.tiles


Rings = Mapping[int, Ring]
"""By `Buffer.index`."""
