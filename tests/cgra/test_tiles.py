"""Triton kernels on a CGRA, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from tilewright.cgra.loops.primitives import held_type, rounded, widened
from tilewright.cgra.loops.values import constant, word
from tilewright.ir.dtypes import DType

pytest.importorskip("islpy", reason="needs the cgra extra")
RANDOM = np.random.default_rng(0)


@triton.jit
def matmul(a, b, c, M, N, K, BLOCK: tl.constexpr):
    rows = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    columns = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    steps = tl.arange(0, BLOCK)
    left, right = a + rows * K + steps[None, :], b + steps[:, None] * N + columns
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        x = tl.load(left, (rows < M) & (steps[None, :] < K - k), 0.0)
        total = tl.dot(x, tl.load(right, (columns < N) & (steps[:, None] < K - k), 0.0), total)
        left += BLOCK
        right += BLOCK * N
    tl.store(c + rows * N + columns, total.to(c.dtype.element_ty), (rows < M) & (columns < N))


def test_a_ragged_product_of_halves():
    a, b = (RANDOM.integers(-4, 5, shape).astype(np.float16) for shape in ((40, 50), (50, 33)))
    c = np.zeros((40, 33), np.float16)
    with tw.simulate("fusion-fp") as run:
        matmul[(2, 2)](a, b, c, 40, 33, 50, BLOCK=32)
    np.testing.assert_array_equal(c, a @ b)
    assert max(loop["unrolled"] for loop in run.launches[0].details["loops"]) >= 4


@triton.jit
def mixture(x, sums, places, counts, N: tl.constexpr):
    at = tl.arange(0, 4)[:, None] * N + tl.arange(0, N)[None, :]
    tile = tl.load(x + at)
    a, b = tile, tile * 0
    while tl.sum(b) < 500:
        a, b = b + 1, a + tl.reshape(tl.trans(b), (4, N))
    if tl.max(tile) > 3:
        a = tl.cumsum(a, 1, reverse=True)
    tl.store(x + at, a)
    tl.store(sums + tl.arange(0, N), tl.sum(tile, 0))
    tl.store(places + tl.arange(0, 4), tl.argmax(tile, 1))
    tl.atomic_add(counts + tile, 1)


def test_reductions_scans_atomics_and_tiles_that_a_loop_swaps():
    x = RANDOM.integers(0, 6, (4, 8)).astype(np.int32)
    tile, sums, places, counts = x.copy(), *(np.zeros(n, np.int32) for n in (8, 4, 6))
    with tw.simulate("fusion"):
        mixture[(1,)](x, sums, places, counts, N=8)
    a, b = tile, tile * 0
    while b.sum() < 500:
        a, b = b + 1, a + b.T.reshape(4, 8)
    np.testing.assert_array_equal(x, a[:, ::-1].cumsum(1)[:, ::-1])
    assert (sums.tolist(), places.tolist()) == (tile.sum(0).tolist(), tile.argmax(1).tolist())
    assert counts.tolist() == np.bincount(tile.ravel(), minlength=6).tolist()


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.F8E4M3, DType.F8E5M2])
def test_narrow_floats_widen_and_round_as_numpy_does(dtype):
    held, info = held_type(dtype), ml_dtypes.finfo(dtype.numpy)
    bits = RANDOM.integers(*held.limits, 60).astype(held.numpy)
    with np.errstate(all="ignore"):
        edges = np.float32([0, -0.0, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, info.tiny])
        exact = np.concatenate([edges.astype(dtype.numpy), bits.view(dtype.numpy)])
        wide = [widened(word(int(each), held), dtype).number for each in exact.view(held.numpy)]
        np.testing.assert_array_equal(np.int32(wide).view(np.float32), exact.astype(np.float32))
        numbers = np.outer(exact.astype(np.float32), np.float32([0.5, 1 + float(info.eps) / 2, 1.3])).ravel()
        narrow = [rounded(constant(float(each), DType.F32), dtype).number for each in numbers]
        found, expected = np.array(narrow, held.numpy).view(dtype.numpy), numbers.astype(dtype.numpy)
        np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))
