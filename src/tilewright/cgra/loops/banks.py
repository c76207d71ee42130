"""Gives buffers their banks, so that the accesses of each loop spread over the groups and the banks within them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil

from tilewright.cgra.graph import Banks
from tilewright.cgra.loops.nest import Buffer, Memory
from tilewright.cgra.netlist import Netlist

Demand = Mapping[tuple[int, ...], tuple[float, float]]
"""For each innermost loop, the accesses that it makes in a cycle, and the I/O blocks that they take."""


@dataclass
class Floor:
    """What is taken of the scratchpad at one place in the program."""

    netlist: Netlist
    rows: Counter[tuple[int, int]] = field(default_factory=Counter)
    """The words in use, by group and bank."""
    traffic: dict[tuple[tuple[int, ...], int, int], float] = field(default_factory=dict)
    """By loop, group and bank."""
    blocks: dict[tuple[tuple[int, ...], int], float] = field(default_factory=dict)

    def copy(self) -> Floor:
        return Floor(self.netlist, self.rows.copy(), dict(self.traffic), self.blocks.copy())

    @property
    def free_bytes(self) -> int:
        fabric = self.netlist.fabric
        total = len(self.netlist.blocks) * fabric.scratchpad.reach * fabric.scratchpad.bank_bytes
        return total - self.rows.total() * fabric.word_bytes

    def allocate(self, memory: Memory, size: int, demand: Demand) -> Buffer | None:
        fabric, element = self.netlist.fabric, memory.dtype.numpy.itemsize
        reach, words = fabric.scratchpad.reach, ceil(size * element / fabric.word_bytes)
        options = [
            Banks(group, first, count)
            for count in (1 << power for power in range(reach.bit_length()))
            for group in self.netlist.blocks
            for first in range(0, reach, count)
        ]
        depth = fabric.scratchpad.bank_bytes // fabric.word_bytes
        options = [banks for banks in options if self._top(banks) + ceil(words / banks.count) <= depth]
        if not options:
            return None
        banks = min(options, key=lambda banks: self._cost(banks, demand))
        top = self._top(banks)
        for bank in range(banks.first, banks.first + banks.count):
            self.rows[banks.group, bank] = top + ceil(words / banks.count)
            for loop, (count, _) in demand.items():
                key = loop, banks.group, bank
                self.traffic[key] = self.traffic.get(key, 0) + count / banks.count
        for loop, (_, taken) in demand.items():
            self.blocks[loop, banks.group] = self.blocks.get((loop, banks.group), 0) + taken
        return Buffer(memory, size, banks, top * banks.count * fabric.word_bytes // element)

    def _top(self, banks: Banks) -> int:
        return max(self.rows[banks.group, bank] for bank in range(banks.first, banks.first + banks.count))

    def _cost(self, banks: Banks, demand: Demand) -> tuple[float, ...]:
        blocks = busiest = shared = crowd = 0.0
        for loop, (count, taken) in demand.items():
            others = max(self.traffic.get((loop, banks.group, banks.first + n), 0) for n in range(banks.count))
            share = (self.blocks.get((loop, banks.group), 0) + taken) / self.netlist.blocks[banks.group]
            blocks, crowd, shared = blocks + ceil(share - 1e-9), crowd + share, shared + others
            busiest += max(round(others + count / banks.count, 9), 1)
        return blocks, busiest, shared, banks.count, crowd, self._top(banks)
