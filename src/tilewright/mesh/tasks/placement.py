"""Decides how each memory is tilized on the chip, and with that which accesses move as tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import replace

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div
from tilewright.ir.launch import Memory, View
from tilewright.machine.formats import TILE, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.vectorize import size_of
from tilewright.mesh.analysis.views import Shape, Tiling, dense_shape, moves_by_lines, tilings
from tilewright.mesh.options import Storage
from tilewright.mesh.tensors import DeviceTensor, Layout


def by_core(memory: Memory) -> Shape:
    """The dense view of a memory that has a part for each core, in which no two parts share a page."""
    cores, *own = memory.views[0].shape
    sizes = (cores, *[1, 1, *(size for size in own if size > 1)][-max(sum(size > 1 for size in own), 2) :])
    return Shape(0, sizes, tuple(math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))))


class Placement:
    def __init__(
        self, analysis: Analysis, machine: Mesh, storage: Mapping[str, Storage], per_core: Set[str] = frozenset()
    ) -> None:
        self._machine, self._storage, self._per_core = machine, storage, per_core
        self._tensors: dict[tuple[str, Shape], DeviceTensor] = {}
        self._dense: dict[str, Shape] = {}
        self.tilings: dict[n.Access, Tiling] = {}
        """The accesses that move as tiles."""
        nest = analysis.nest
        accesses = sorted(nest.all(n.Access), key=lambda access: -size_of(nest, access))
        for memory in dict.fromkeys(access.memory for access in accesses):
            own = [access for access in accesses if access.memory == memory]
            ways = {access: [*tilings(access, analysis.vector, nest.ranges)] for access in own}
            self._place(memory, ways, {access: size_of(nest, access) for access in own})
        self.fetched = {
            load
            for load in nest.all(n.Load)
            if not load.order and load not in self.tilings
            if not any(moves_by_lines(load, axis, nest.extents[axis]) for axis in analysis.vector)
        }
        """The loads, from memory that nothing writes, that go an element at a time."""

    def _place(self, memory: Memory, ways: dict[n.Access, list[Tiling]], sizes: dict[n.Access, int]) -> None:
        """A memory that is written has one view. One that is only read has as few as will do."""
        shapes = [*dict.fromkeys(way.shape for found in ways.values() for way in found), dense_shape(memory)]
        if memory.name in self._per_core:
            usual = by_core(memory)
            shapes = [*(shape for shape in shapes if shape.sizes[0] == usual.sizes[0] and shape.sizes[2:]), usual]
        dense = [shape for shape in shapes if self._tensor(memory, shape).is_dense]

        def left_out(shape: Shape) -> int:
            return sum(sizes[access] for access, found in ways.items() if all(way.shape != shape for way in found))

        best = min(shapes, key=left_out)
        self._dense[memory.name] = min(dense, key=left_out)
        if memory.written and left_out(best):
            best = self._dense[memory.name]
        for access, found in ways.items():
            usable = [way for way in found if way.shape == best] or ([] if memory.written else found)
            self.tilings.update((access, way) for way in usable[:1])

    @property
    def tensors(self) -> tuple[DeviceTensor, ...]:
        """Those that have been asked for."""
        return tuple(self._tensors.values())

    def tensor(self, access: n.Access, *, dense: bool = False) -> DeviceTensor:
        memory = access.memory
        shape = self._dense[memory.name] if dense else self.tilings[access].shape
        if memory.dtype is DType.I64:
            memory = _in_words(memory)
            shape = Shape(0, (ceil_div(max(memory.size, 1), TILE), TILE), (TILE, 1))
        tensor = self._tensors.setdefault((memory.name, shape), self._tensor(memory, shape))
        if memory.dtype is DType.F64:
            raise UnsupportedError(
                f"`{memory.name}` holds 64-bit floats, and the chip's widest format has 32 bits",
                access.location,
                hint="convert it to float32",
            )
        if dense and tensor.format.is_block:
            raise UnsupportedError(
                f"this access does not move whole tiles, as `{memory.name}` in {tensor.format} needs",
                access.location,
                hint=f"store `{memory.name}` as bf16",
            )
        return tensor

    def _tensor(self, memory: Memory, shape: Shape) -> DeviceTensor:
        asked = (self._storage[view.parameter] for view in memory.views if view.parameter in self._storage)
        storage = next(asked, Storage())
        own = Format.INT32 if not memory.dtype.is_float else Format.BF16 if memory.dtype is DType.BF16 else Format.FP32
        chosen = storage.format or own
        if (chosen is Format.INT32) != (own is Format.INT32):
            kind = "floats" if memory.dtype.is_float else "integers"
            raise InputError(f"`{memory.name}` holds {kind}, so it cannot be stored as {chosen}", hint=f"use {own}")
        tensor = DeviceTensor(memory, shape.start, shape.sizes, shape.strides, chosen)
        shard = self._shard(storage.layout, *tensor.page_grid)
        return DeviceTensor(memory, shape.start, shape.sizes, shape.strides, chosen, storage.layout, shard)

    def _shard(self, layout: Layout, rows: int, columns: int) -> tuple[int, int] | None:
        places = self._machine.cores if layout.in_l1 else len(self._machine.dram.banks)
        match layout:
            case Layout.DRAM_HEIGHT | Layout.L1_HEIGHT:
                return ceil_div(rows, places), columns
            case Layout.DRAM_WIDTH | Layout.L1_WIDTH:
                return rows, ceil_div(columns, places)
            case Layout.L1_BLOCK:
                return ceil_div(rows, self._machine.grid[1]), ceil_div(columns, self._machine.grid[0])
        return None


def _in_words(memory: Memory) -> Memory:
    """The same bytes as 32-bit integers, which are the widest that the chip stores."""
    views = (
        View(v.parameter, 2 * v.start, (*v.shape, 2), (*(2 * step for step in v.strides), 1)) for v in memory.views
    )
    return replace(memory, dtype=DType.I32, size=2 * memory.size, views=tuple(views))
