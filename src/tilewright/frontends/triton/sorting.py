"""What `tl.sort`, `tl.topk` and `tl.flip` are compiled as.

Triton unrolls a bitonic network over a hypercube, whose code grows with the square of the length's logarithm and fits
no core. Counting how many elements precede each one takes more arithmetic, but it is a few whole-tile operations.
"""

import triton
import triton.language as tl
from triton.language.standard import flip as swapping_flip
from triton.language.standard import sort_impl as bitonic_sort


@triton.jit  # type: ignore[untyped-decorator]
def _part_of(rows: tl.tensor, part: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    PARTS: tl.constexpr = rows.shape[1] // SIZE
    if PARTS == 1:
        return rows
    else:  # noqa: RET505
        parts = tl.reshape(rows, (rows.shape[0], PARTS, SIZE))
        return tl.sum(tl.where(tl.arange(0, PARTS)[None, :, None] == part, parts, 0), 1).to(rows.dtype)


@triton.jit  # type: ignore[untyped-decorator]
def counting_sort(
    x: tl.tensor, k: tl.constexpr = None, dim: tl.constexpr = None, descending: tl.constexpr = False
) -> tl.tensor:
    LENGTH: tl.constexpr = x.shape[-1]
    if dim is not None and dim != len(x.shape) - 1:
        return bitonic_sort(x, k, dim, descending)
    else:  # noqa: RET505 - Triton compiles only the branch that a constant condition takes.
        KEPT: tl.constexpr = LENGTH if k is None else k
        rows, at = tl.reshape(x, (x.numel // LENGTH, LENGTH)), tl.arange(0, LENGTH)
        bits = rows.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
        keys = rows
        if x.dtype.is_floating():  # Integers in the same order, among which a NaN too has a place.
            keys = tl.where(bits < 0, bits ^ ((1 << (x.dtype.primitive_bitwidth - 1)) - 1), bits)
        # Triton limits the size of a tile, so a long row meets its other elements a part at a time.
        PART: tl.constexpr = min(LENGTH, tl.TRITON_MAX_TENSOR_NUMEL // x.numel)
        ranks, own = tl.zeros(rows.shape, tl.int32), keys[:, :, None]
        for part in range(LENGTH // PART):
            other, places = _part_of(keys, part, PART)[:, None, :], part * PART + tl.arange(0, PART)
            precedes = other > own if descending else other < own
            ranks += tl.sum((precedes | ((other == own) & (places[None, None, :] < at[None, :, None]))).to(tl.int32), 2)
        WIDTH: tl.constexpr = min(LENGTH, tl.TRITON_MAX_TENSOR_NUMEL * LENGTH // x.numel // KEPT)
        total = tl.zeros((x.numel // LENGTH, KEPT), tl.int64 if bits.dtype.primitive_bitwidth > 32 else tl.int32)
        for part in range(LENGTH // WIDTH):
            is_next = _part_of(ranks, part, WIDTH)[:, None, :] == tl.arange(0, KEPT)[None, :, None]
            total += tl.sum(tl.where(is_next, _part_of(bits, part, WIDTH)[:, None, :], 0), 2)
        ordered = total.to(bits.dtype).to(x.dtype, bitcast=True)
        return tl.reshape(ordered, x.shape[:-1] + [KEPT])  # noqa: RUF005 - Triton has no unpacking.


@triton.jit  # type: ignore[untyped-decorator]
def gathering_flip(x: tl.tensor, dim: tl.constexpr = None) -> tl.tensor:
    AXIS: tl.constexpr = (-1 if dim is None else dim) % len(x.shape)
    if x.numel * x.shape[AXIS] > tl.TRITON_MAX_TENSOR_NUMEL or (dim is not None and dim >= len(x.shape)):
        return swapping_flip(x, dim)
    else:  # noqa: RET505
        places = x.shape[AXIS] - 1 - tl.arange(0, x.shape[AXIS])
        for axis in tl.static_range(len(x.shape)):
            if axis != AXIS:
                places = tl.expand_dims(places, axis)
        return tl.gather(x, tl.broadcast_to(places, x.shape), AXIS)
