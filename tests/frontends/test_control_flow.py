"""Loops, branches, pointers and descriptors."""

import numpy as np
import pytest
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.frontends.device import ReferenceDevice
from tilewright.frontends.triton.session import capture, launching_on
from tilewright.ir import dialect as tw
from tilewright.ir.launch import Tensor

rng = np.random.default_rng(0)


@triton.jit(do_not_specialize=["M", "N", "K", "am", "ak", "bk", "bn"])
def matmul(a, b, c, M, N, K, am, ak, bk, bn, B: tl.constexpr):
    rows, columns = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    depth = tl.arange(0, B)
    a += (rows % M)[:, None] * am + depth[None, :] * ak
    b += depth[:, None] * bk + (columns % N)[None, :] * bn
    total = tl.zeros((B, B), tl.float32)
    for k in range(0, K, B):
        total += tl.dot(tl.load(a, depth[None, :] < K - k, 0), tl.load(b, depth[:, None] < K - k, 0))
        a += B * ak
        b += B * bk
    tl.store(c + rows[:, None] * N + columns[None, :], total, (rows < M)[:, None] & (columns < N)[None, :])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 50)] * 3), st.sampled_from([1, 2, -1]), st.sampled_from("CF"))
def test_ragged_strided_matmul(shape, step, order):
    m, n, k = shape
    a = rng.standard_normal((m, k * abs(step)), np.float32)[:, ::step]
    b, c = rng.standard_normal((k, n), np.float32).copy(order), np.zeros((m, n), np.float32)
    with launching_on(ReferenceDevice()):
        matmul[triton.cdiv(m, 16), triton.cdiv(n, 16)](a, b, c, m, n, k, *np.array(a.strides + b.strides) // 4, B=16)
    assert_allclose(c, a @ b, atol=1e-4)


def test_a_pointer_loop_carries_only_its_accumulator():
    x = Tensor((64, 64), "f32")
    launch = capture(matmul, (4, 4), x, x, x, 64, 64, 64, 64, 1, 64, 1, B=16)
    (loop,) = (op for op in launch.kernel.op.walk() if isinstance(op, tw.ForOp))
    assert [str(value.type) for value in loop.outputs] == ["tensor<16x16xf32>"]


@triton.jit(do_not_specialize=["start", "stop", "step"])
def inductions(out, start, stop, step):
    cursor, count = out + tl.program_id(0) * 2, 7
    for _ in range(tl.program_id(0), 3):
        for _ in range(start, stop, step):
            count -= step
            count += 2
        count += 100
    for i in range(9, 2, -3):
        count += i
    tl.store(cursor, count)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-4, 4).filter(bool))
def test_closed_inductions_count_as_python_does(start, stop, step):
    with launching_on(ReferenceDevice()):
        inductions[(5,)](out := np.zeros(10, np.int32), start, stop, step)
    inner = len(range(start, stop, step)) * (2 - step)
    assert out[::2].tolist() == [7 + len(range(first, 3)) * (inner + 100) + 18 for first in range(5)]


@triton.jit
def next_term(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@triton.jit
def collatz(out, limit):
    n = tl.program_id(0)
    if n == 0:
        return
    if n > 2:  # noqa: SIM102 (nested returns are the point)
        if next_term(n) > limit:
            return
    steps = 0
    while n != 1:
        n = next_term(n)
        steps += 1
    tl.store(out + tl.program_id(0), steps)


def test_early_returns_and_loops_that_differ_between_programs(device):
    collatz[(10,)](out := np.full(10, -1, np.int32), 22)
    assert out.tolist() == [-1, 0, 1, 7, 2, 5, 8, 16, 3, -1]


@triton.jit
def ping_pong(a, b, c, steps):
    i = tl.arange(0, 8)
    source, target = a + i, b + i
    for _ in range(steps):
        tl.store(target, tl.load(source) * 2)
        source, target = target, source
    if steps > 2:
        source = c + i
    tl.store(tl.where(i < 4, source, target), -1)


@pytest.mark.parametrize("steps", [2, 3])
def test_pointers_that_move_between_tensors(device, steps):
    a, b, c = np.ones(8, np.int32), np.zeros(8, np.int32), np.zeros(8, np.int32)
    ping_pong[(1,)](a, b, c, steps)
    halves = {2: [[-1, 4], [2, -1], [0, 0]], 3: [[4, -1], [8, 8], [-1, 0]]}[steps]
    assert_array_equal([a, b, c], np.repeat(halves, 4, axis=1))


@triton.jit
def locked_sum(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_spin_lock(device):
    locked_sum[(9,)](lock := np.zeros(1, np.int32), total := np.zeros(1, np.int32))
    assert (lock[0], total[0]) == (0, 36)


@triton.jit
def shift(source, out, M, N):
    target = tl.make_tensor_descriptor(out, [M, N], [N, 1], [8, 8])
    row, column = tl.program_id(0) * 8, tl.program_id(1) * 8
    target.store([row, column], source.load([row - 1, column + 4]))
    target.atomic_add([row, column], tl.full([8, 8], 1, tl.float32))


@pytest.mark.parametrize(("padding", "fill"), [("zero", 0), ("nan", np.nan)])
def test_descriptors_pad_loads_and_clip_stores(device, padding, fill):
    x = rng.standard_normal((10, 12), np.float32)
    shift[2, 2](TensorDescriptor.from_tensor(x, [8, 8], padding), out := np.zeros_like(x), 10, 12)
    assert_array_equal(out, np.pad(x, ((1, 0), (0, 4)), constant_values=fill)[:10, 4:] + 1)


@triton.jit
def row_sums(x, out, N):
    block = tl.make_block_ptr(x, [4, N], [N, 1], [0, 0], [4, 8], [1, 0])
    total = tl.zeros([4], tl.float32)
    for _ in range(0, N, 8):
        total += tl.sum(tl.load(block, boundary_check=[1], padding_option="zero"), 1)
        block = tl.advance(block, [0, 8])
    tl.store(out + tl.arange(0, 4), total)


def test_block_pointers(device):
    row_sums[(1,)](x := rng.standard_normal((4, 21), np.float32), out := np.zeros(4, np.float32), 21)
    assert_allclose(out, x.sum(1), atol=1e-5)
