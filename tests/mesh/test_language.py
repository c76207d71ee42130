"""The less regular parts of Triton give on a mesh what the reference interpreter gives."""

import copy

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw


@triton.jit
def collatz(x, out):
    value, steps = tl.load(x + tl.program_id(0)), 0
    while value > 1:
        value = tl.where(value % 2 == 0, value // 2, 3 * value + 1)
        steps += 1
    tl.store(out + tl.program_id(0), steps)


@triton.jit
def halve_until_small(x, out):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    values = tl.load(x + at)
    while tl.max(tl.abs(values)) > 0.25:
        values *= 0.5
    tl.store(out + at, values)


@triton.jit
def locked_sum(x, out, lock):
    at = tl.arange(0, 64)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + at, tl.load(out + at) * 0.5 + tl.load(x + tl.program_id(0) * 64 + at))
    tl.atomic_xchg(lock, 0)


@triton.jit
def wide_totals(x, out):
    total, best = tl.zeros((32,), tl.int64), tl.full((32,), -1, tl.int64)
    for start in range(0, 128, 32):
        values = tl.load(x + tl.program_id(0) * 128 + start + tl.arange(0, 32))
        total, best = total + values, tl.where(values > 0, start + tl.arange(0, 32), best)
    tl.store(out + tl.program_id(0), tl.load(out + tl.program_id(0)) + tl.sum(total) + tl.max(best))


@triton.jit
def sort_rows(x, out):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(out + at, tl.sort(tl.load(x + at)))


@triton.jit
def dropout(x, out):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, tl.where(tl.rand(7, at) > 0.3, tl.load(x + at), 0.0))


@triton.jit
def argmax_rows(x, out):
    tl.store(out + tl.program_id(0), tl.argmax(tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64)), 0))


@triton.jit
def histogram(x, out):
    tl.atomic_add(out + tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32)) % 7, 1)


@triton.jit
def above_the_least(x, out):
    at = tl.program_id(0) * 2048 + tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, values - tl.min(tl.load(x + tl.program_id(0) * 2048 + tl.arange(0, 2048))))


@triton.jit(debug=True)
def talkative(x):
    values = tl.load(x + tl.program_id(0) * 2 + tl.arange(0, 2))
    tl.device_print("{x}", values)
    tl.device_print("bits", values, hex=True)
    tl.device_assert(values < 5, "too large")


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


CASES = {
    collatz: (5, np.array([1, 6, 7, 2, 12], np.int32), np.zeros(5, np.int32)),
    halve_until_small: (3, floats(3, 64) * np.float32([[1], [40], [0.01]]), floats(3, 64)),
    locked_sum: (4, floats(4, 64), floats(64), np.zeros(1, np.int32)),
    wide_totals: (3, np.random.default_rng(0).integers(-(2**50), 2**50, (3, 128)), np.array([1, 2**40, -5])),
    above_the_least: (1, floats(32, 64), floats(32, 64)),
    sort_rows: (3, floats(3, 16), floats(3, 16)),
    dropout: (9, floats(9, 128), floats(9, 128)),
    argmax_rows: (40, floats(40, 64), np.zeros(40, np.int32)),
    histogram: (3, np.arange(96, dtype=np.int32) ** 2, np.zeros(7, np.int32)),
}


@pytest.mark.parametrize("kernel", CASES, ids=lambda kernel: kernel.__name__)
def test_the_mesh_agrees_with_the_interpreter(kernel):
    results = []
    for machine in ("reference", "wormhole"):
        programs, *arrays = copy.deepcopy(CASES[kernel])
        with tw.simulate(machine):
            kernel[(programs,)](*arrays)
        results.append(arrays)
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert not np.array_equal(results[0][1], CASES[kernel][2])


def test_sorting_agrees_with_numpy():
    x, out = floats(3, 16).round(), floats(3, 16)
    x[0, 3], x[1, :2] = np.nan, (np.inf, -np.inf)
    with tw.simulate():
        sort_rows[(3,)](x, out)
    np.testing.assert_array_equal(out, np.sort(x))


def test_prints_and_assertions_work_as_in_the_interpreter(capsys):
    lines = []
    for machine in ("reference", "wormhole"):
        with tw.simulate(machine):
            talkative[(2,)](np.float32([1, -2, 3, 4.5]))
        lines.append(sorted(capsys.readouterr().out.splitlines()))
    assert lines[0] == lines[1] != []
    with pytest.raises(tw.TilewrightError, match=r"too large, in program \(1, 0, 0\) at \(0\)"), tw.simulate():
        talkative[(2,)](np.float32([1, 2, 7, 4]))


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", "0.1")
    with pytest.raises(tw.TilewrightError, match="has not ended"), tw.simulate():
        halve_until_small[(1,)](np.full(64, np.inf, np.float32), np.zeros(64, np.float32))
