import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16

import tilewright as tw
from tilewright.mesh.program import Pad


@triton.jit
def product(a_ptr, b_ptr, c_ptr, sums_ptr, K, a_row, a_step, b_step, b_column, SUMS: tl.constexpr):
    rows, columns, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 128)
    a = tl.load(a_ptr + rows * a_row + k[None, :] * a_step, (rows < 50) & (k[None, :] < K), 0.0)
    b = tl.load(b_ptr + k[:, None] * b_step + columns * b_column, (k[:, None] < K) & (columns < 40), 0.0)
    tl.store(c_ptr + rows * 40 + columns, tl.dot(a, b), (rows < 50) & (columns < 40))
    if SUMS:
        tl.store(sums_ptr + tl.arange(0, 64), tl.sum(a.to(tl.float32), 1))


def run(a, b, depth, sums=False, **options):
    """The tensors that are padded, each with whether the network does it."""
    c, totals = np.zeros((50, 40), np.float32), np.zeros(64, np.float32)
    strides = (stride // side.itemsize for side in (a, b) for stride in side.strides)
    program = tw.compile(product, (1,), a, b, c, totals, depth, *strides, sums, top_k=1, **options)
    program.simulate()
    a, b = a[:, :depth].astype("f8"), b[:depth].astype("f8")
    np.testing.assert_array_equal(c, a @ b)
    np.testing.assert_array_equal(totals[:50], a.sum(axis=1) * sums)
    statements = (statement for _, statement in program.executable.program.statements)
    return {pad.tiles.buffer.name[0]: pad.clears_rows for pad in statements if isinstance(pad, Pad)}


def operands(depth, dtype=bfloat16):
    random = np.random.default_rng(depth)
    return (random.integers(-1, 2, shape).astype(dtype) for shape in ((50, depth), (depth, 40)))


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
@pytest.mark.parametrize(
    ("orders", "padded"), [("CC", {"b": True}), ("FF", {"a": True}), ("CF", {"b": False}), ("FC", {"b": True})]
)
def test_a_dot_pads_only_the_cheaper_side(dtype, orders, padded):
    assert run(*map(np.asarray, operands(77, dtype), (dtype, dtype), orders), 77) == padded


@pytest.mark.parametrize("depth", [33, 100, 127])
@pytest.mark.parametrize("pins", [{"blocks": {"k": 32}}, {"blocks": {"k": 96}}, {"x": [["k", 2]]}])
def test_one_padded_side_is_enough_under_any_blocks(depth, pins):
    assert run(*operands(depth), depth, plan=pins, accumulate="bf16") == {"b": True}


def test_an_operand_that_is_also_summed_is_padded():
    assert "a" in run(*operands(77), 77, sums=True)


def test_what_a_mask_hides_of_the_users_own_data_never_reaches_the_result():
    a, b = operands(96)
    a[:, 77:], b[77:] = np.nan, np.inf
    assert {*run(a, b, 77)} == {"a", "b"}
