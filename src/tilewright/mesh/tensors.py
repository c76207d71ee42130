"""How a launch's memories are laid out on the chip: as pages of one tile each, in DRAM or in L1."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar, cast

from tilewright.ir.index import ceil_div
from tilewright.ir.launch import Memory
from tilewright.machine.formats import TILE, Format

Index = TypeVar("Index")
"""An integer, an array of them, or an expression."""


class Layout(StrEnum):
    """Where the pages live. The plain layouts deal pages out in turn; the others cut the tensor into shards."""

    DRAM = "dram"
    DRAM_HEIGHT = "dram-height"
    DRAM_WIDTH = "dram-width"
    L1 = "l1"
    L1_HEIGHT = "l1-height"
    L1_WIDTH = "l1-width"
    L1_BLOCK = "l1-block"

    @property
    def in_l1(self) -> bool:
        return self.startswith("l1")


@dataclass(frozen=True)
class DeviceTensor:
    """A strided view of a memory, tilized over its last two dimensions. Its pages are numbered in row-major order.

    Element `i` of the view is element `start + dot(i, strides)` of the memory. The strides decrease, so the host
    never reorders anything. Elements of the view that fall past the memory's end are padding.
    """

    memory: Memory
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    format: Format
    layout: Layout = Layout.DRAM
    shard: tuple[int, int] | None = None
    """Rows and columns of pages in a shard, of the matrix of pages that `page_grid` describes.

    Shard `n` of a height or width layout is on DRAM bank `n`, or on core `n` counting along the machine's rows.
    Shard `(row, column)` of a block layout is on core `(x, y) = (column, row)`.
    """

    @property
    def name(self) -> str:
        return self.memory.name

    @property
    def page_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-2], ceil_div(self.shape[-2], TILE), ceil_div(self.shape[-1], TILE))

    @property
    def page_grid(self) -> tuple[int, int]:
        """The pages as one matrix, with the leading dimensions folded into its rows."""
        return math.prod(self.page_shape[:-1]), self.page_shape[-1]

    def page_row(self, indices: Iterable[Index]) -> Index:
        """The row of that matrix, given an index along each leading dimension and then a row of tiles."""
        row: Any = 0
        for index, size in zip(indices, self.page_shape[:-1], strict=True):
            row = index + row * size
        return cast("Index", row)

    def shards_across(self, grid_x: int) -> int:
        """By how much a shard's number grows from one row of shards to the next. It is 0 if there are none."""
        if self.shard is None:
            return 0
        return grid_x if self.layout is Layout.L1_BLOCK else ceil_div(self.page_grid[1], self.shard[1])

    @property
    def pages(self) -> int:
        return math.prod(self.page_shape)

    @property
    def is_dense(self) -> bool:
        """Whether the view is a plain reshape of the whole memory, as scalar code needs it to be."""
        dense = all(stride == math.prod(self.shape[dim + 1 :]) for dim, stride in enumerate(self.strides))
        return dense and self.start == 0 and math.prod(self.shape) >= self.memory.size
