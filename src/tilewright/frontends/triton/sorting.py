"""What `tl.sort` and `tl.topk` are compiled as.

Triton unrolls a bitonic network over a hypercube, whose code grows with the square of the length's logarithm and fits
no core. Counting how many elements precede each one takes more arithmetic, but it is a few whole-tile operations.
"""

import triton
import triton.language as tl
from triton.language.standard import sort_impl as bitonic_sort


@triton.jit  # type: ignore[untyped-decorator]
def counting_sort(
    x: tl.tensor, k: tl.constexpr = None, dim: tl.constexpr = None, descending: tl.constexpr = False
) -> tl.tensor:
    LENGTH: tl.constexpr = x.shape[-1]
    if x.numel * LENGTH > tl.TRITON_MAX_TENSOR_NUMEL or (dim is not None and dim != len(x.shape) - 1):
        return bitonic_sort(x, k, dim, descending)
    else:  # noqa: RET505 - Triton compiles only the branch that a constant condition takes.
        KEPT: tl.constexpr = LENGTH if k is None else k
        rows, at = tl.reshape(x, (x.numel // LENGTH, LENGTH)), tl.arange(0, LENGTH)
        bits = rows.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
        keys = rows
        if x.dtype.is_floating():  # Integers in the same order, among which a NaN too has a place.
            keys = tl.where(bits < 0, bits ^ ((1 << (x.dtype.primitive_bitwidth - 1)) - 1), bits)
        own, other = keys[:, :, None], keys[:, None, :]
        precedes = other > own if descending else other < own
        ranks = tl.sum((precedes | ((other == own) & (at[None, None, :] < at[None, :, None]))).to(tl.int32), 2)
        chosen = tl.where(ranks[:, None, :] == tl.arange(0, KEPT)[None, :, None], bits[:, None, :], 0)
        ordered = tl.sum(chosen, 2).to(bits.dtype).to(x.dtype, bitcast=True)
        return tl.reshape(ordered, x.shape[:-1] + [KEPT])  # noqa: RUF005 - Triton has no unpacking.
