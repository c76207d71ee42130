"""Kernels that do not fall neatly into tiles: each must be right, and must not fall back on scalar code needlessly."""

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tests.mesh.irregular import CASES


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_numpy(name):
    case = CASES[name]()
    result = case.compile("wormhole").simulate()
    assert_allclose(case.out, case.expected, rtol=case.tolerance, atol=case.tolerance)
    assert result.details["scalar_share"] <= case.scalar_share
    assert np.prod(result.details["cores"]) >= case.cores


@triton.jit(do_not_specialize=["T", "n"])
def double_rows(x, out, T, n):
    rows = tl.arange(0, 64)[:, None]
    at = (tl.program_id(0) * T + rows) * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, 2 * tl.load(x + at, rows < n), rows < n)


def test_a_length_that_repeats_a_shape_is_specialised_and_no_other():
    x, out = np.ones((2, 64, 32), np.float32), np.zeros((2, 64, 32), np.float32)
    program = tw.compile(double_rows, (2,), x, out, 64, 32)
    assert program.launch.kernel.dynamic == {"n"}
    assert program.simulate().details["scalar_share"] == 0
    assert out.sum() == 2 * 2 * 32 * 32
    assert tw.compile(double_rows, (2,), x, out, 48, 32).launch.kernel.dynamic == {"T", "n"}


@triton.jit(do_not_specialize=["key"])
def mix(out, key):
    tl.store(out + tl.arange(0, 32), ((key >> 33) + tl.arange(0, 32)).to(tl.int32))


def test_a_64_bit_run_time_argument_is_not_remembered_from_an_earlier_launch():
    out = np.zeros(32, np.int32)
    with tw.simulate():
        for high in (5, 9):
            mix[(1,)](out, high << 33)
            assert_array_equal(out, high + np.arange(32))


@triton.jit
def when_later(stamps, out):
    if tl.load(stamps + tl.program_id(0)) > tl.load(stamps + 3):
        tl.store(out + tl.program_id(0) * 32 + tl.arange(0, 32), 1.0)


@triton.jit
def up_to(ends, out):
    tl.store(out + tl.arange(0, 32), 1.0, tl.arange(0, 32) < tl.load(ends))


def test_a_branch_sees_all_64_bits():
    out = np.zeros((3, 32), np.float32)
    with tw.simulate():
        when_later[(3,)](np.array([2**40, 7, -(2**40) + 9, 2**33 + 5]), out)
    assert out[:, 0].tolist() == [1, 0, 0]


def test_a_mask_never_sees_only_32_bits():
    out = np.zeros(32, np.float32)
    try:
        with tw.simulate():
            up_to[(1,)](np.array([2**32 + 3]), out)
    except tw.TilewrightError as error:
        assert "does not fit the 32 bits" in str(error) and "tl.load(ends)" in str(error)
    else:
        assert_array_equal(out, 1)


@triton.jit
def route(rows, new, out, count):
    lanes = tl.arange(0, 16)
    at = tl.load(rows + tl.where(lanes < count, lanes, 0))
    tl.store(out + at, tl.where(lanes < count, tl.load(new + lanes), tl.load(out + at)))


@pytest.mark.parametrize("machine", ["reference", "wormhole"])
def test_lanes_that_write_back_lose_to_the_lane_that_changes_the_element(machine):
    out = np.full(8, -1, np.float32)
    with tw.simulate(machine):
        route[(1,)](np.int32([5, 2, 7]), np.arange(16, dtype=np.float32), out, 3)
    assert out.tolist() == [-1, -1, 1, -1, -1, 0, -1, 2]


@triton.jit
def sort_and_flip(x, out):
    tl.store(out + tl.arange(0, 2048), tl.sort(tl.load(x + tl.arange(0, 2048))))
    at = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + 2048 + at, tl.flip(tl.flip(tl.load(x + at), 0), -1))


def test_a_long_sort_and_a_flip_agree_with_numpy():
    x, out = np.random.default_rng(0).standard_normal(2048, np.float32).round(2), np.zeros(2176, np.float32)
    with tw.simulate(top_k=1):
        sort_and_flip[(1,)](x, out)
    assert_array_equal(out, [*np.sort(x), *x[:128][::-1]])


@triton.jit
def many_outputs(x, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    if tl.program_id(0) > 0:
        return
    for step in tl.static_range(3):
        tl.store(out + step * 1024 + at, tl.load(x + at) + step)


def test_cutting_ends_when_no_part_fits():
    with pytest.raises(tw.TilewrightError, match="no plan fits"), tw.simulate(l1_budget=2048):
        many_outputs[(2,)](np.ones(1024, np.float32), np.zeros(3072, np.float32))
