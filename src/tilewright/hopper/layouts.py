"""Which thread holds which element of a tile, written as Gluon's expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import DType

WARP = 32
_VECTOR = 8
"""Neighbouring elements in one thread: 16 bytes of 16-bit numbers, the most that one access moves."""
_HALVES = (DType.F16, DType.BF16)


def blocked(shape: Sequence[int], warps: int) -> str:
    """Threads along the last dimension first, so that their accesses coalesce. A scalar has no layout."""
    if not shape:
        return ""
    own = [1] * (len(shape) - 1) + [max(1, min(_VECTOR, shape[-1], math.prod(shape) // (WARP * warps)))]
    left = [size // each for size, each in zip(shape, own, strict=True)]
    levels = []
    for count in (WARP, warps):
        level = [1] * len(shape)
        for dim in reversed(range(len(shape))):
            level[dim] = min(count, left[dim]) if dim else count
            count, left[dim] = count // level[dim], max(1, left[dim] // level[dim])
        levels.append(level)
    return f"gl.BlockedLayout({own}, {levels[0]}, {levels[1]}, {list(reversed(range(len(shape))))})"


def sliced(layout: str, dims: Sequence[int]) -> str:
    """The layout without some of its dimensions."""
    for dim in sorted(dims, reverse=True):
        layout = f"gl.SliceLayout({dim}, {layout})"
    return layout


def instruction(op: tw.DotOp, warps: int) -> str:
    """The fastest of `wgmma`, `mma` and `fma` that takes a product."""
    (m, k), n, dtype = tw.shape_of(op.lhs)[-2:], tw.shape_of(op.rhs)[-1], tw.dtype_of(op.lhs)
    is_tensor = dtype in _HALVES or (dtype is DType.F32 and not op.exact.value.data)
    if not is_tensor or tw.dtype_of(op.result) is not DType.F32 or min(m, n, k) < 16:
        return "fma"
    return "wgmma" if dtype in _HALVES and m >= 64 and warps % 4 == 0 else "mma"


def accumulator(op: tw.DotOp, warps: int) -> str:
    shape, kind = tw.shape_of(op.result), instruction(op, warps)
    if kind == "fma":
        return blocked(shape, warps)
    down = min(warps, shape[-2] // 16)
    if kind == "mma":
        return f"gl.NVMMADistributedLayout([2, 0], [{down}, {warps // down}], [16, 8])"
    width = min(256, max(8, shape[-1] // (warps // down)))
    return f"gl.NVMMADistributedLayout([3, 0], [{down}, {warps // down}], [16, {width}, 16])"


def carried(value: SSAValue, warps: int) -> str:
    """For what a loop or a branch yields: a sum of products stays as the tensor cores have it."""
    sources = value.owner.inputs if isinstance(value.owner, tw.ApplyOp) else [value]
    dots = [source.owner for source in sources if isinstance(source.owner, tw.DotOp)]
    return accumulator(dots[0], warps) if dots else blocked(tw.shape_of(value), warps)
