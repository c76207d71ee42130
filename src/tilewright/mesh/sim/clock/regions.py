"""Which elements of a region's tiles are inside its edges, and where a tensor's pages live."""

from __future__ import annotations

from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined
from tilewright.machine.formats import TILE
from tilewright.mesh.sim.clock.layout import Code

OUTSIDE, CUT, INSIDE = range(3)


@inlined
def classify(code: Code, region: Any, registers: Array, row: int, column: int) -> int:
    """How the tile whose first element is at `(row, column)` lies."""
    kind = INSIDE
    for index in range(region.edges, region.edges + region.edge_count):
        edge = code.edges[index]
        room = registers[edge.bound] - edge.row_step * row - edge.column_step * column
        if (TILE - 1) * (min(edge.row_step, 0) + min(edge.column_step, 0)) >= room:
            return OUTSIDE
        if (TILE - 1) * (max(edge.row_step, 0) + max(edge.column_step, 0)) >= room:
            kind = CUT
    return kind


@inlined
def count_inside(code: Code, region: Any, registers: Array, row: int, low: int, high: int) -> int:
    """How many of a row's elements from `low` to below `high` are in the region."""
    for index in range(region.edges, region.edges + region.edge_count):
        edge = code.edges[index]
        room = registers[edge.bound] - edge.row_step * row
        if edge.column_step > 0:
            high = min(high, -(-room // edge.column_step))
        elif edge.column_step < 0:
            low = max(low, room // edge.column_step + 1)
        elif room <= 0:
            return 0
    return max(high - low, 0)


@inlined
def home(tensor: Any, page: int) -> int:
    """The endpoint that holds a page."""
    if tensor.across:
        row, column = divmod(page, tensor.columns)
        page = row // tensor.shard_rows * tensor.across + column // tensor.shard_columns
    return tensor.first + page % tensor.count  # type: ignore[no-any-return]
