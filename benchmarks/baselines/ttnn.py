"""TTNN's matmul choices, restated from tt-metal's matmul_program_config.cpp.

The plans are for a kernel that loads `a_ptr` and `b_ptr`, stores `c_ptr`, and has the axes m, n, k and, if it is
batched, b. We leave out one rule, which the vendor calls a mistake: it sent results of up to 16 tile rows to the 1D
program. Our lowering also stores on the better of the two networks, which TTNN does on less than half of the cores.
"""

import itertools
import math

from tilewright.ir.index import ceil_div
from tilewright.machine.formats import TILE, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.plan import NO_AXIS, Delivery, Factors, Networks, Placement, Plan, Sender, Share

Formats = tuple[Format, Format, Format]
"""Of A, B and the result."""
Blocks = tuple[int, int, int]
"""Tiles along m, n and k: TTNN's `out_block_h`, `out_block_w` and `in0_block_w`."""
Pair = tuple[int, int]
"""Rows and columns of tiles."""

_NARROW_RATIO = 8


def default_matmul(machine: Mesh, batch: int, m: int, k: int, n: int, formats: Formats, wide_accumulator: bool) -> Plan:
    """What `ttnn.matmul` does with no program config, when every tensor is interleaved in DRAM."""
    rows, columns, depth = (ceil_div(size, TILE) for size in (m, n, k))
    if max(rows, columns) // min(rows, columns) > _NARROW_RATIO or 1 in (rows, columns):
        return matmul_1d(machine, batch, m, k, n, formats, wide_accumulator, "n" if columns > rows else "m")
    width, height = machine.grid
    share = ceil_div(rows, height), ceil_div(columns, width)
    depths = _divisors(depth // width) if depth % width == 0 else [1]
    return tuned_matmul(
        batch, m, n, share, _fitting(machine, share, depths, formats, wide_accumulator), wide_accumulator
    )


def matmul_1d(
    machine: Mesh, batch: int, m: int, k: int, n: int, formats: Formats, wide_accumulator: bool, axis: str
) -> Plan:
    """The default blocks for the 1D program."""
    sizes = {"m": ceil_div(m, TILE), "n": ceil_div(n, TILE)}
    share = sizes | {axis: ceil_div(sizes[axis], machine.cores)}
    depths = [2 - ceil_div(k, TILE) % 2]
    blocks = _fitting(machine, (share["m"], share["n"]), depths, formats, wide_accumulator)
    return tuned_matmul_1d(machine, batch, m, n, axis, share[axis], blocks, wide_accumulator)


def tuned_matmul_1d(
    machine: Mesh, batch: int, m: int, n: int, axis: str, share: int, blocks: Blocks, wide_accumulator: bool = False
) -> Plan:
    """The 1D program. Each core has `share` tiles along `axis`, and one multicasts the operand that they all need."""
    cores, width = ceil_div(m if axis == "m" else n, TILE * share), machine.grid[0]
    shared, own = _delivery(Share.XY, "writer"), _delivery(Share.NONE, "reader")
    a, b = (shared, own) if axis == "n" else (own, shared)
    x, y = ((axis, min(cores, width)),), ((axis, ceil_div(cores, width)),)
    return _plan((batch, m, n), blocks, _subblock(blocks, wide_accumulator), x, y, a, b)


def tuned_matmul(
    batch: int, m: int, n: int, share: Pair, blocks: Blocks, wide_accumulator: bool = False, sharded: bool = False
) -> Plan:
    """The 2D program. Each core has `share` (`per_core_M`, `per_core_N`) tiles of the result.

    The left column sends A along the rows, and the top row sends B down the columns.
    """
    x, y = (("n", ceil_div(n, TILE * share[1])),), (("m", ceil_div(m, TILE * share[0])),)
    a, b = _delivery(Share.X, "writer"), _delivery(Share.Y, "reader")
    return _plan((batch, m, n), blocks, _subblock(blocks, wide_accumulator, sharded), x, y, a, b)


def _subblock(blocks: Blocks, wide: bool, sharded: bool = False) -> Pair:
    """The largest, then the squarest, then the tallest. The vendor's benchmark packs a sharded result by rows."""
    parts = itertools.product([1] if sharded else _divisors(blocks[0]), _divisors(blocks[1]))
    fitting = (part for part in parts if math.prod(part) <= (4 if wide else 8))
    return max(fitting, key=lambda part: (math.prod(part), -sum(part), part))


def _plan(sizes: Blocks, blocks: Blocks, subblock: Pair, x: Factors, y: Factors, a: Delivery, b: Delivery) -> Plan:
    """`sizes` are the batch, M and N. Every core goes through every batch."""
    axes = tuple(axis for axis, size in zip("bmn", sizes, strict=True) if size > 1)  # A launch has no others.
    return Plan(
        blocks={axis: tiles * TILE for axis, tiles in zip("mnk", blocks, strict=True) if axis in (*axes, "k")},
        x=tuple(factor for factor in x if factor[0] in axes),
        y=tuple(factor for factor in y if factor[0] in axes),
        waves=axes,
        staggered=False,
        loads={"a_ptr": a, "b_ptr": b},
        stores={"c_ptr": 1},
        placement=Placement.GRID,
        networks=Networks.OWN,
        fan_in=2,
        subblock=subblock,
    )


def _delivery(share: Share, processor: str) -> Delivery:
    return Delivery(share=share, sender=Sender.FIRST, processor=processor, depth=2, keep=NO_AXIS)


def _fitting(machine: Mesh, share: Pair, depths: list[int], formats: Formats, wide: bool) -> Blocks:
    """The deepest K block with which a part of the share fits L1, and then the largest and squarest such part."""
    a, b, c = (kind.tile_bytes for kind in formats)
    partial = max(c, (Format.FP32 if wide else Format.BF16).tile_bytes)
    parts = sorted(itertools.product(*map(_divisors, share)), key=lambda part: (-math.prod(part), sum(part), part))
    return next(
        (rows, columns, depth)
        for depth, (rows, columns) in itertools.product(depths, parts)
        if 2 * depth * (rows * a + columns * b) + rows * columns * (c + partial) < machine.l1.usable_bytes
    )


def _divisors(number: int) -> list[int]:
    """From the largest down."""
    return [divisor for divisor in range(number, 0, -1) if number % divisor == 0]
