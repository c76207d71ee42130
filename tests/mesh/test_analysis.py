"""Kernels on which a rewrite that is usually right would be wrong. Each is checked against plain Python or NumPy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw


@pytest.fixture(autouse=True)
def on_a_mesh():
    with tw.simulate("wormhole", top_k=1):
        yield


def zeros(*shape):
    return np.zeros(shape, np.int32)


@triton.jit
def either_way(x, sums, copies):
    row, total = tl.program_id(0), 0
    for t in range(9 * row, 10 - 11 * row, 1 - 2 * row):
        total += tl.load(x + t)
        tl.store(sums + 10 * row + t, total)
    for t in range(8 * row, 9 - 10 * row, 2 - 4 * row):
        tl.store(copies + 10 * row + t, tl.load(x + t))


def test_a_loop_whose_direction_depends_on_the_program():
    either_way[(2,)](x := np.arange(1, 11, dtype=np.int32), sums := zeros(2, 10), copies := zeros(2, 10))
    assert_array_equal(sums, [x.cumsum(), x[::-1].cumsum()[::-1]])
    assert_array_equal(copies, [x * (x % 2)] * 2)


@triton.jit
def checked_sum(x, out):
    values = tl.load(x + tl.program_id(0) * 4 + tl.arange(0, 4))
    tl.device_assert(values > 0)
    tl.device_print("x", values)
    tl.store(out + tl.program_id(0), tl.sum(values))


@triton.jit
def shown_copy(x, out):
    value = tl.load(x + tl.program_id(0))
    tl.device_print("x", value)
    tl.store(out + tl.program_id(0), value)


@pytest.mark.parametrize(("kernel", "programs", "lanes"), [(checked_sum, 3, 4), (shown_copy, 70, 1)])
def test_padding_neither_prints_nor_fails_an_assertion(kernel, programs, lanes, capsys):
    x = np.arange(1, programs * lanes + 1, dtype=np.int32)
    kernel[(programs,)](x, out := zeros(programs), debug=True)
    assert sorted(int(line.split()[-1]) for line in capsys.readouterr().out.splitlines()) == x.tolist()
    assert_array_equal(out, x.reshape(-1, lanes).sum(1))


@triton.jit
def halvings(x, out):
    program = tl.program_id(0)
    value, steps = tl.load(x + program), 0
    while value != 1:
        value, steps = value // 2, steps + 1
    tl.store(out + program % 3 * 3 + program // 3, steps)


def test_a_program_beyond_the_grid_makes_no_trips():
    halvings[(7,)](2 ** np.arange(7, dtype=np.int32), out := zeros(3, 3))
    assert_array_equal(out.T.ravel(), [*range(7), 0, 0])


@triton.jit
def where_valid(valid, counts, out):
    count = tl.load(counts + tl.program_id(0))
    if tl.load(valid + tl.program_id(0)) > 0.5:
        total = 0
        for t in range(count):
            total = 3 * total + t
        tl.store(out + tl.program_id(0), total)


def test_a_branch_that_is_not_taken_makes_no_trips():
    where_valid[(4,)](np.float32([1, 0, 1, 0]), np.int32([3, 2**30, 2, 2**30]), out := zeros(4))
    assert_array_equal(out, [5, 0, 1, 0])


@triton.jit
def take_tickets(counter, out):
    for t in range(40):
        tl.store(out + t, tl.atomic_add(counter, 1))
        tl.store(out + 40 + t, tl.atomic_add(counter, 1))


@triton.jit
def keep_last(places, out):
    for column in range(5):
        for row in range(3):
            tl.atomic_xchg(out + tl.load(places + 5 * row + column), 5 * row + column)


def test_atomics_in_loops_keep_their_order():
    take_tickets[(1,)](zeros(1), tickets := zeros(2, 40))
    assert_array_equal(tickets.T.ravel(), range(80))
    places, expected = np.random.default_rng(0).integers(0, 4, (3, 5), np.int32), zeros(4)
    keep_last[(1,)](places, out := zeros(4))
    for column, row in np.ndindex(5, 3):
        expected[places[row, column]] = 5 * row + column
    assert_array_equal(out, expected)


@triton.jit
def weights(q, k, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    scores = tl.dot(tl.load(q + at), tl.load(k + at)) / 32
    tl.store(out + at, tl.exp(scores - tl.max(scores, 1)[:, None]))


def test_queries_of_eight_bits_are_not_scaled_out_of_their_range():
    q, k = (np.random.default_rng(0).standard_normal((2, 32, 32)) * [[[1 / 8]], [[64]]]).astype(ml_dtypes.float8_e4m3fn)
    weights[(1,)](q, k, out := np.zeros((32, 32), np.float32))
    scores = q.astype(float) @ k.astype(float) / 32
    assert_allclose(out, np.exp(scores - scores.max(1, keepdims=True)), rtol=1e-3)


@triton.jit
def bins(x, floors, numbers):
    at = tl.arange(0, 64)
    tl.store(floors + at, tl.floor(tl.load(x + at) / 41))
    tl.store(numbers + at, (tl.load(x + at) / tl.load(x + 1)).to(tl.int32))


def test_the_whole_part_of_an_exact_quotient():
    bins[(1,)](41 * np.arange(64, dtype=np.float32), floors := np.zeros(64, np.float32), numbers := zeros(64))
    assert_array_equal([floors, numbers], [range(64)] * 2)


@triton.jit(do_not_specialize=["seed"])
def hashes(out, seed):
    at = tl.arange(0, 32)
    tl.store(out + at, (seed * 5 + at) % 1000)


def test_a_multiple_of_an_argument_wraps_before_it_is_divided():
    hashes[(1,)](out := zeros(32), 10**9)
    assert_array_equal(out, np.fmod((5 * 10**9 + np.arange(32)).astype(np.int32), 1000))
