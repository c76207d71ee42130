"""Irregular kernels with NumPy's answers, for our simulator and for ttsim."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import triton
import triton.language as tl

import tilewright as tw

CASES = {}
rng = np.random.default_rng


@dataclass
class Case:
    """The kernel's result is its last tensor. The rest are limits on its program."""

    kernel: object
    grid: tuple
    arguments: tuple
    expected: np.ndarray
    tolerance: float = 0
    scalar_share: float = 1
    cores: int = 1

    @property
    def out(self):
        return [value for value in self.arguments if isinstance(value, np.ndarray)][-1]

    def compile(self, machine):
        return tw.compile(self.kernel, self.grid, *self.arguments, machine=machine, top_k=1)


def case(make):
    CASES[make.__name__] = make


def floats(*shape):
    return rng(shape).standard_normal(shape, np.float32)


@triton.jit
def gate_heads(g, x, out, H: tl.constexpr):
    t, h = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1)
    at = (t[:, None] * H + h) * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.load(x + at) * tl.load(g + t * H + h)[:, None] + tl.load(g + t * H + H - 1 - h)[:, None])


def gates(heads, dtype):
    g, x = floats(64, heads).astype(dtype), floats(64, heads, 32)
    expected = x * g[:, :, None].astype("f4") + g[:, ::-1, None].astype("f4")
    return Case(gate_heads, (1, heads), (g, x, np.zeros_like(x), heads), expected, 1e-6, scalar_share=0)


@case
def columns():
    return gates(3, ml_dtypes.bfloat16)


@case
def columns_in_several_tiles():
    return gates(35, np.float32)


@triton.jit
def row_products(x, out, N):
    columns = tl.arange(0, 128)
    values = tl.load(x + tl.program_id(0) * N + columns, columns < N, 1.0)
    tl.store(out + tl.program_id(0), tl.reduce(values, 0, _times))


@triton.jit
def _times(a, b):
    return a * b


@case
def products():
    x = 1 + floats(40, 96) / 8
    return Case(row_products, (40,), (x, np.zeros(40, "f4"), 96), x.prod(1), 1e-5, scalar_share=0)


@triton.jit
def tile_total(x, out):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    tile = tl.load(x + rows * 128 + columns)
    tl.store(out + rows * 64 + columns, tile - tl.sum(tile * tile) - tl.argmax(tl.ravel(tile), 0))


@case
def whole_tile():
    x = floats(32, 128)
    expected = x[:, :64] - (x[:, :64] ** 2).sum() - x[:, :64].argmax()
    return Case(tile_total, (1,), (x, np.zeros((32, 64), "f4")), expected, 1e-5)


@triton.jit
def against_labels(labels, out):
    columns, label = tl.arange(0, 256).to(tl.int64), tl.load(labels + tl.program_id(0))
    marks = (columns == label).to(tl.float32) + 2 * (columns < label).to(tl.float32)
    tl.store(out + tl.program_id(0) * 256 + columns, marks)


@case
def wide_labels():
    labels = rng(0).integers(0, 256, 64) + rng(1).integers(-1, 2, 64) * rng(2).choice([2**31, 2**32], 64)
    expected = (np.arange(256) == labels[:, None]) + 2.0 * (np.arange(256) < labels[:, None])
    return Case(against_labels, (64,), (labels, np.zeros((64, 256), "f4")), expected)


@triton.jit
def side_by_side(x, y, out):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = (3 - tl.program_id(1)) * 32 + tl.arange(0, 32)[None, :]
    left, right = tl.load(x + rows * 64 + columns, columns < 64), tl.load(y + rows * 64 + columns - 64, columns >= 64)
    tl.store(out + rows * 128 + columns, tl.where(columns < 64, left, right))


@case
def concatenation():
    x, y = floats(64, 64), -floats(64, 64)
    return Case(side_by_side, (2, 4), (x, y, np.zeros((64, 128), "f4")), np.hstack([x, y]))


@triton.jit
def _affine(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def long_recurrence(a, b, out, N, REVERSE: tl.constexpr):
    at = tl.arange(0, 16384)
    pair = tl.load(a + at, at < N, 1), tl.load(b + at, at < N, 0)
    tl.store(out + at, tl.associative_scan(pair, 0, _affine, reverse=REVERSE)[1], at < N)


def recurrence(length, reverse):
    a, b = rng(0).choice(np.int32([-1, 1]), length), rng(1).integers(-9, 9, length, np.int32)
    expected, state = np.zeros(length, np.int32), 0
    for at in range(length)[:: -1 if reverse else 1]:
        expected[at] = state = state * a[at] + b[at]
    return Case(long_recurrence, (1,), (a, b, np.zeros_like(a), length, reverse), expected)


@case
def long_scan():
    return recurrence(16001, reverse=False)


@case
def long_scan_backwards():
    return recurrence(16384, reverse=True)


@triton.jit
def cubed(x, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at)
    for _ in range(2):
        tile = tl.dot(tl.dot(tile, tl.trans(tile), input_precision="ieee"), tile, input_precision="ieee") / 16
    tl.store(out + at, tile)


@case
def three_whole_axes():
    expected = x = floats(16, 16)
    for _ in range(2):
        expected = expected @ expected.T @ expected / 16
    return Case(cubed, (1,), (x, np.zeros_like(x)), expected, 1e-4)


@triton.jit
def scatter_cubes(places, x, out):
    lane = tl.arange(0, 4)
    cube = lane[:, None, None] * 16 + lane[None, :, None] * 4 + lane[None, None, :]
    for step in range(3):
        tl.store(out + tl.load(places + step * 64 + cube), tl.load(x + step * 64 + cube))


@case
def three_ordered_axes():
    places, x, expected = (
        np.int32([rng(step).permutation(80)[:64] for step in range(3)]),
        floats(3, 64),
        np.zeros(80, "f4"),
    )
    for step in range(3):
        expected[places[step]] = x[step]
    return Case(scatter_cubes, (1,), (places, x, np.zeros(80, "f4")), expected)


@triton.jit
def add_rows(rows, x, out, STRIDE: tl.constexpr):
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    at = tl.load(rows + tl.program_id(0)) * STRIDE + columns
    tl.atomic_add(out + at, tl.load(x + tl.program_id(0) * 128 + columns))


def added(stride, cores):
    rows, x, expected = rng(0).integers(0, 3, 8, np.int32), rng(1).integers(0, 99, (8, 128), np.int32), np.zeros(384)
    np.add.at(expected, rows[:, None] * stride + np.arange(128), x)
    return Case(add_rows, (8, 2), (rows, x, np.zeros(384, np.int32), stride), expected, cores=cores)


@case
def atomics_apart():
    return added(128, cores=2)


@case
def atomics_overlapping():
    return added(64, cores=1)


@triton.jit
def _cube():
    return tl.arange(0, 4)[:, None, None] * 128 + tl.arange(0, 8)[None, :, None] * 16 + tl.arange(0, 16)[None, None, :]


@triton.jit
def stir_cube(x, out):
    cube = tl.cumsum(tl.cumsum(tl.load(x + _cube()), 0), 2)
    for _ in range(2):
        cube = cube - tl.max(cube, 0)[None] + tl.sum(cube, 1)[:, None] + tl.min(cube, 2)[:, :, None]
    tl.store(out + _cube(), cube)
    tl.store(out + _cube(), tl.load(out + 511 - _cube()) * 2)


@case
def three_held_axes():
    x = rng(0).integers(-9, 9, (4, 8, 16), np.int32)
    cube = x.cumsum(0).cumsum(2)
    for _ in range(2):
        cube = cube - cube.max(0) + cube.sum(1, keepdims=True) + cube.min(2, keepdims=True)
    return Case(stir_cube, (1,), (x, np.zeros_like(x)), 2 * np.flip(cube))
