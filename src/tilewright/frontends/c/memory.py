"""The host's memory during one call: the allocations that the function can reach, as buffers and back."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Protocol

import numpy as np

from tilewright.diagnostics import UnsupportedError
from tilewright.frontends.c.code import POINTER, Function, Instruction
from tilewright.frontends.c.layout import Layout, Reach
from tilewright.frontends.c.pointers import NULL, Offsets, PointsTo, Targets
from tilewright.ir.dtypes import Array
from tilewright.ir.index import ceil_div

_SLACK = 1 << 12
"""Unused codes on either side of a space's own, for pointers that stray a little outside it."""
_GAP = 1 << 20
"""Bytes between a space's allocations and the places that stand for its pointers into untracked memory."""
_UNREAD = -1
"""Fills the words of a lane of pointers that no load reaches."""


class Host(Protocol):
    def find(self, address: int) -> tuple[int, int] | None:
        """The start and the size of the allocation that an address lies in, or just after."""

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...


@dataclass
class _Allocation:
    address: int | None
    """None for a local array of the function."""
    size: int
    tracked: bool = True
    """If not, it stands for one address whose allocation the host does not know, and it has no bytes."""
    space: int = 0
    place: int = 0
    """Its offset in the space."""
    data: Array | None = None


class CallMemory:
    def __init__(self, function: Function, host: Host, pointers: Mapping[str, int], locals_: Mapping[str, int]) -> None:
        """`pointers` has the address in each pointer that the caller gives, and `locals_` the size of each local."""
        self._function, self._host = function, host
        self._allocations: list[_Allocation] = []
        self._by_address: dict[int, int] = {}
        self._words: dict[tuple[int, int], tuple[int, Offsets]] = {}
        sources = {name: dict([self._resolve(address)]) for name, address in pointers.items()}
        for name, size in locals_.items():
            sources[name] = {len(self._allocations): Offsets(0)}
            self._allocations.append(_Allocation(None, size))
        points_to = PointsTo(function, sources, self._pointers_at)
        self._spaces = self._group(points_to)
        moved = [each for each in function.instructions() if each.type is POINTER and each.opcode in ("load", "store")]
        names = [*sources, *(each.result for each in moved if each.result)]
        self.sources = {name: self._reach(points_to.targets[name]) for name in names}
        held = {self._reach(points_to.targets[each.result or each.operands[0].name or ""]).space for each in moved}
        self.codes, end = [0] * len(self._spaces), 0
        for index in sorted(space for space in held if space is not None):
            self.codes[index] = end + _SLACK
            end += self._spaces[index][-1].place + self._spaces[index][-1].size + 2 * _SLACK
        self.fences = tuple(
            None if group[-1].tracked else self._size(index) + _GAP // 2 for index, group in enumerate(self._spaces)
        )
        self._lanes: list[tuple[int, Array, Array, bool]] = []

    def _resolve(self, address: int) -> tuple[int, Offsets]:
        if not address:
            return NULL, Offsets(0)
        found = self._host.find(address)
        start, size = found or (address, 0)
        if start not in self._by_address:
            self._by_address[start] = len(self._allocations)
            self._allocations.append(_Allocation(start, size, tracked=found is not None))
        return self._by_address[start], Offsets(address - start)

    def _data(self, allocation: _Allocation) -> Array:
        if allocation.data is None:
            address, size = allocation.address, allocation.size
            allocation.data = np.frombuffer(self._host.read(address, size) if address else bytes(size), np.uint8)
        return allocation.data

    def _pointers_at(self, load: Instruction, target: int, offsets: Offsets) -> Iterator[tuple[int, Offsets]]:
        allocation = self._allocations[target]
        for offset in range(offsets.first, allocation.size - 7, offsets.period or 1 << 62):
            if offset >= 0 and offset % 8 == 0 and allocation.address:
                if (target, offset) not in self._words:
                    self._words[target, offset] = self._resolve(
                        self._data(allocation)[offset : offset + 8].view("u8").item()
                    )
                yield self._words[target, offset]

    def _group(self, points_to: PointsTo) -> list[list[_Allocation]]:
        """Allocations that one pointer may reach share a space, with a gap so that no end is another's start."""
        leaders = list(range(len(self._allocations)))

        def leader(index: int) -> int:
            while leaders[index] != index:
                leaders[index] = leaders[leaders[index]]
                index = leaders[index]
            return index

        for targets in points_to.targets.values():
            found = {leader(target) for target in targets if target != NULL}
            least = min(found, default=0)
            for each in found:
                leaders[each] = least
        groups: dict[int, list[_Allocation]] = {}
        for index, allocation in enumerate(self._allocations):
            groups.setdefault(leader(index), []).append(allocation)
        for space, group in enumerate(groups.values()):
            group.sort(key=lambda allocation: not allocation.tracked)
            # Allocations of one size then lie a whole number of that size apart, which keeps their fields apart.
            unit, place = math.lcm(8, math.gcd(*(each.size for each in group)) or 8), 0
            tracked = sum(allocation.tracked for allocation in group)
            for allocation in group[:tracked]:
                allocation.space, allocation.place = space, place
                place += (allocation.size // unit + 1) * unit
            step = unit if unit * (len(group) - tracked) < 1 << 29 else 8  # Offsets have 32 bits.
            for number, allocation in enumerate(group[tracked:]):
                allocation.space, allocation.place = space, place + ceil_div(_GAP, unit) * unit + number * step
        return list(groups.values())

    def _size(self, space: int) -> int:
        return next((each.place + each.size for each in reversed(self._spaces[space]) if each.tracked), 0)

    def _reach(self, targets: Targets) -> Reach:
        found = [(self._allocations[target], offsets) for target, offsets in targets.items() if target != NULL]
        if not found:
            return Reach(None, Offsets(0), True)
        return Reach(found[0][0].space, reduce(or_, (offsets.moved(a.place) for a, offsets in found)), NULL in targets)

    def buffers(self, layout: Layout) -> dict[str, Array]:
        """An array for each lane. They are copies, until `write_back`."""
        arrays = {}
        for index, space in enumerate(layout.spaces):
            if space.lanes and not self._spaces[index][0].tracked:
                raise UnsupportedError(
                    f"`{next(iter(space.lanes.values()))}` does not point into any live allocation",
                    self._function.location,
                    hint="pass memory from `malloc` or `new`, or the address of a local or a global",
                )
            for kind, name in space.lanes.items():
                if kind is POINTER:
                    array = self._encode(index, layout)
                else:
                    array = self._image(index)[: self._size(index) // kind.size * kind.size].view(kind.dtype.numpy)
                arrays[name] = array.copy()
                self._lanes.append((index, array, arrays[name], kind is POINTER))
        return arrays

    def _image(self, space: int) -> Array:
        image = np.zeros(self._size(space), np.uint8)
        for allocation in self._spaces[space]:
            image[allocation.place : allocation.place + allocation.size] = self._data(allocation)
        return image

    def _encode(self, space: int, layout: Layout) -> Array:
        codes = np.full(self._size(space) // 8, _UNREAD, np.int32)
        for (index, offset), (target, offsets) in self._words.items():
            if (holder := self._allocations[index]).space == space:
                code = 0
                if target != NULL:
                    found = self._allocations[target]
                    code = self.codes[found.space] + (found.place + offsets.first) // layout.spaces[found.space].unit
                codes[(holder.place + offset) // 8] = code
        return codes

    def _decode(self, code: int, layout: Layout) -> int:
        if not code:
            return 0
        space = max((index for index, first in enumerate(self.codes) if 0 < first <= code + _SLACK), default=0)
        offset, group = (code - self.codes[space]) * layout.spaces[space].unit, self._spaces[space]
        allocation = group[max(bisect.bisect(group, offset, key=lambda each: each.place) - 1, 0)]
        return allocation.address + offset - allocation.place if allocation.address else 0

    def write_back(self, layout: Layout) -> None:
        """Give the host each element that changed."""
        images: dict[int, Array] = {}
        for space, before, after, holds_pointers in self._lanes:
            bits = f"u{before.itemsize}"
            if (changed := np.flatnonzero(before.view(bits) != after.view(bits))).size:
                values = after.view(bits)[changed]
                if holds_pointers:
                    values = np.array([self._decode(code, layout) for code in values.tolist()], np.uint64)
                if space not in images:
                    images[space] = self._image(space)
                images[space][: before.size * values.itemsize].view(values.dtype)[changed] = values
        for space, image in images.items():
            for allocation in self._spaces[space]:
                data = image[allocation.place : allocation.place + allocation.size]
                if allocation.address and (changed := np.flatnonzero(data != self._data(allocation))).size:
                    self._host.write(allocation.address + int(changed[0]), data[changed[0] : changed[-1] + 1].tobytes())
