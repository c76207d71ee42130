"""Triton's operations, through the front end and the interpreter, against NumPy."""

import math
import statistics

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal
from triton.language.extra import libdevice

from tilewright.diagnostics import KernelError

pytestmark = pytest.mark.usefixtures("device")
rng = np.random.default_rng(0)


@triton.jit
def binary(x, y, out, F: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, F(tl.load(x + i), tl.load(y + i)))


@triton.jit
def integer_medley(a, b):
    return (a // b + a % b) ^ (a >> (b & 3)) ^ tl.maximum(a, b) ^ (a < b).to(a.dtype) ^ (a << 1)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint8, np.uint32, np.uint64])
def test_integers_truncate_wrap_and_respect_their_sign(dtype):
    info = np.iinfo(dtype)
    a, b = rng.integers(info.min + 1, info.max, (2, 64), dtype)
    b[b == 0] = 1
    binary[(1,)](a, b, out := np.zeros_like(a), integer_medley, 64)
    rest = np.fmod(a, b)
    assert_array_equal(out, ((a - rest) // b + rest) ^ (a >> (b & 3)) ^ np.maximum(a, b) ^ (a < b) ^ (a << 1))


@triton.jit
def comparisons(a, b):
    bits = (a < b) * 1 + (a <= b) * 2 + (a == b) * 4 + (a != b) * 8 + (a >= b) * 16
    passes, keeps = tl.maximum(a, b), tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    return bits + (passes != passes) * 32 + (keeps != keeps) * 64


def test_comparisons_with_nan():
    a, b = (side.ravel() for side in np.meshgrid(*[np.float32([-np.inf, 0, 1, np.nan])] * 2))
    binary[(1,)](a, b, out := np.zeros(16, np.int32), comparisons, 16)
    flags = [a < b, a <= b, a == b, a != b, a >= b, np.isnan(a) & np.isnan(b), np.isnan(a) | np.isnan(b)]
    assert_array_equal(out, sum(flag << bit for bit, flag in enumerate(flags)))


@triton.jit
def exclusive_or(a, b):
    return a ^ b


def test_boolean_tensors():
    a, b = rng.random((2, 32)) < 0.5
    binary[(1,)](a, b, out := np.zeros_like(a), exclusive_or, 32)
    assert_array_equal(out, a ^ b)


@triton.jit
def toward_zero(a, b):
    return a.to(tl.bfloat16, fp_downcast_rounding="rtz")


@triton.jit
def to_fp8(a, b):
    return a.to(tl.float8e4nv)


@triton.jit
def float_medley(a, b):
    return tl.fma(tl.clamp(a, -0.5, 0.5), tl.div_rn(a, b), tl.sqrt_rn(tl.abs(b))) + tl.sigmoid(a)


def test_float_conversions_and_functions():
    a, b = rng.standard_normal((2, 64), np.float32)
    binary[(1,)](a, b, cut := np.zeros(64, ml_dtypes.bfloat16), toward_zero, 64)
    assert_array_equal(cut.view(np.uint16), a.view(np.uint32) >> 16)
    binary[(1,)](a * 400, b, small := np.zeros(64, ml_dtypes.float8_e4m3fn), to_fp8, 64)
    assert_array_equal(small, np.clip(a * 400, -448, 448).astype(small.dtype))
    binary[(1,)](a, b, out := np.zeros_like(a), float_medley, 64)
    assert_allclose(out, a.clip(-0.5, 0.5) * (a / b) + np.sqrt(abs(b)) + 1 / (1 + np.exp(-a)), rtol=1e-5, atol=1e-6)


@triton.jit
def library(x, y, out, NAME: tl.constexpr, ARITY: tl.constexpr):
    i = tl.arange(0, 256)
    if ARITY == 1:
        tl.store(out + i, getattr(libdevice, NAME)(tl.load(x + i)))
    else:
        tl.store(out + i, getattr(libdevice, NAME)(tl.load(x + i), tl.load(y + i)))


LIBRARY = {
    **{name: getattr(np, name) for name in ("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh")},
    **{name: getattr(np, name) for name in ("acosh", "atanh", "expm1", "log1p", "log10", "cbrt", "hypot", "rint")},
    **{name: getattr(np, name) for name in ("copysign", "fmod", "pow", "isnan", "isinf", "signbit")},
    "fast_expf": np.exp,
    "fast_dividef": np.divide,
}


@pytest.mark.parametrize("name", LIBRARY)
def test_libdevice(name):
    values = np.float32([0, -0.0, 1e-9, -1e-5, 0.3, -0.5, 0.999, 1, -1, 1.5, 2.5, -30, 88, 1e30, np.inf, np.nan])
    x, y = (side.ravel() for side in np.meshgrid(values, values))
    library[(1,)](x, y, out := np.zeros_like(x), name, arity := LIBRARY[name].nin)
    with np.errstate(all="ignore"):
        expected = LIBRARY[name](*np.float64([x, y][:arity])).astype(np.float32)
    known = ~(np.isnan(x) | np.isnan(y)) if name == "hypot" else ...
    assert_allclose(out[known], expected[known], rtol=2e-6, atol=1e-37)


SPECIAL = {
    "erfc": (math.erfc, np.linspace(-4, 9, 256)),
    "erfcx": (lambda x: math.erfc(x) * math.exp(x * x), np.linspace(-3, 25, 256)),
    "normcdf": (lambda x: math.erfc(-x / 2**0.5) / 2, np.linspace(-5, 5, 256)),
    "erfinv": (lambda x: statistics.NormalDist().inv_cdf((1 + x) / 2) / 2**0.5, np.tanh(np.linspace(-8, 8, 256))),
    "lgamma": (math.lgamma, np.geomspace(1e-20, 1e6, 256)),
    "tgamma": (math.gamma, np.linspace(-6.3, 12, 256)),
    "sinpi": (lambda x: math.sin(math.pi * x), np.linspace(-1000.3, 999, 256)),
    "cospi": (lambda x: math.cos(math.pi * x), np.linspace(-1000.3, 999, 256)),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name):
    function, x = SPECIAL[name][0], np.float32(SPECIAL[name][1])
    library[(1,)](x, x, out := np.zeros_like(x), name, 1)
    assert_allclose(out, [*map(function, x.tolist())], rtol=5e-6, atol=1e-12 * ("pi" in name))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("erfc", {np.inf: 0, -np.inf: 2, 30: 0}),
        ("erfinv", {1: np.inf, -1: -np.inf, 0: 0, 2: np.nan}),
        ("lgamma", {1: 0, 2: 0, 0: np.inf, -3: np.inf, np.inf: np.inf}),
        ("tgamma", {0: np.inf, -2: np.nan, 50: np.inf}),
    ],
)
def test_special_functions_at_their_limits(name, values):
    x = np.resize(np.float32([*values, np.nan]), 256)
    library[(1,)](x, x, out := np.zeros_like(x), name, 1)
    assert_allclose(out[: len(values) + 1], [*values.values(), np.nan], rtol=1e-6)


@triton.jit
def on_tile(x, out, F: tl.constexpr):
    result = F(tl.load(x + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]))
    tl.store(out + tl.arange(0, result.numel), tl.reshape(result, [result.numel]))


@triton.jit
def swap_neighbours(x):
    even, odd = tl.split(tl.reshape(x, [8, 8, 2]))
    return tl.join(odd, even)


@triton.jit
def permute(x):
    return tl.permute(tl.reshape(x, [2, 4, 16]), (2, 0, 1))


@triton.jit
def gather(x):
    return tl.gather(x, x % 8, 0)


@triton.jit
def histogram(x):
    return tl.histogram(tl.reshape(x, [128]), 16)


@triton.jit
def concatenate(x):
    return tl.cat(tl.sum(x, 0), tl.min(x, 0), can_reorder=True)


@triton.jit
def argmax(x):
    return tl.argmax(x, 1)


@triton.jit
def sort(x):
    return tl.sort(x)


@triton.jit
def suffix_sums(x):
    return tl.cumsum(x, 0, reverse=True)


@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def recurrence(x):
    return tl.associative_scan((x % 2, x), 1, compose)[1]


@triton.jit
def last_odd(a, b):
    if b % 2 == 1:
        return b
    return a


@triton.jit
def branching_reduction(x):
    return tl.reduce(x | (tl.arange(0, 16) == 0)[None, :], 1, last_odd)


def solve_recurrence(x):
    out = x.copy()
    for column in range(1, 16):
        out[:, column] += out[:, column - 1] * (x[:, column] % 2)
    return out


TILE_FUNCTIONS = [
    (swap_neighbours, lambda x: x.reshape(8, 8, 2)[..., ::-1]),
    (permute, lambda x: x.reshape(2, 4, 16).transpose(2, 0, 1)),
    (gather, lambda x: np.take_along_axis(x, x % 8, 0)),
    (histogram, lambda x: np.bincount(x.ravel())[:16]),
    (concatenate, lambda x: np.concatenate([x.sum(0), x.min(0)])),
    (argmax, lambda x: x.argmax(1)),
    (sort, np.sort),
    (suffix_sums, lambda x: x[::-1].cumsum(0)[::-1]),
    (recurrence, solve_recurrence),
    (branching_reduction, lambda x: np.array([row[row % 2 == 1][-1] for row in x])),
]


@pytest.mark.filterwarnings("ignore:tl.cat")
@pytest.mark.parametrize(("function", "oracle"), TILE_FUNCTIONS, ids=[f.__name__ for f, _ in TILE_FUNCTIONS])
def test_whole_tile_operations(function, oracle):
    x = np.random.default_rng(1).integers(0, 20, (8, 16), np.int32)
    expected = oracle(x).ravel()
    on_tile[(1,)](x, out := np.zeros(expected.size, np.int32), function)
    assert_array_equal(out, expected)


@triton.jit
def gram(x, out):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    a = tl.load(x + tile)
    tl.store(out + tile, tl.dot(a, a.T))


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, np.float16])
def test_dot(dtype):
    x = (rng.standard_normal((32, 32)) * 30).astype(dtype)
    gram[(1,)](x, out := np.zeros((32, 32)))
    assert_allclose(out, x.astype(float) @ x.astype(float).T, atol=0 if dtype is np.int8 else 0.05)


@triton.jit
def atomics(x, bins, tickets, largest):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    value = tl.load(x + i)
    tl.store(tickets + i, tl.atomic_add(bins + i % 3, 1))
    tl.atomic_max(largest + i % 2, value)


def test_atomics_on_one_place_take_turns():
    x = rng.standard_normal(48, np.float32)
    x[1::2] = -abs(x[1::2])
    bins, tickets, largest = np.zeros(3, np.int32), np.zeros(48, np.int32), np.full(2, -np.inf, np.float32)
    atomics[(3,)](x, bins, tickets, largest)
    assert_array_equal(bins, 16)
    assert_array_equal(tickets, np.arange(48) // 3)
    assert_array_equal(largest, x.reshape(-1, 2).max(0))


@triton.jit
def extrema_of_bits(x, out, TYPE: tl.constexpr):
    bits = tl.load(x + tl.arange(0, 8)).to(TYPE, bitcast=True)
    first = out.to(tl.pointer_type(TYPE)) + tl.zeros([8], tl.int32)
    tl.atomic_max(first, bits)
    tl.atomic_min(first + 1, bits)
    tl.atomic_max(out + 2, -2.0)
    tl.atomic_min(out + 3, 2.0)


@pytest.mark.parametrize("kind", [tl.int32, tl.uint32], ids=str)
def test_integer_atomics_on_the_bits_of_floats(kind):
    x = np.float32([3, 0.5, 7, 2, 1, 6, 4, 5])
    extrema_of_bits[(1,)](x, out := np.float32([1, 1, -9, 9]), kind)
    assert_array_equal(out, [7, 0.5, -2, 2])
    with pytest.raises(KernelError, match="no negative value"):
        extrema_of_bits[(1,)](-x, out, kind)


@triton.jit
def copy_as(x, out, TYPE: tl.constexpr):
    i = 1 + tl.arange(0, 4)
    values = tl.load((x + 8).to(tl.pointer_type(TYPE)) + i, i != 2, 1)
    tl.store(out.to(tl.pointer_type(TYPE)) + i, values, i != 3)


@pytest.mark.parametrize(
    ("stored", "seen"), [("uint8", "int32"), ("float16", "int64"), ("int32", "int8"), ("int64", "float32")]
)
def test_pointers_cast_to_another_width(device, stored, seen):
    x, out = (np.random.default_rng(seed).integers(0, 100, 256, np.uint8).view(stored) for seed in (0, 1))
    expected = out.view(seen).copy()
    expected[[1, 2, 4]] = x[8:].view(seen)[1], 1, x[8:].view(seen)[4]
    copy_as[(1,)](x, out, getattr(tl, seen))
    assert_array_equal(out.view(seen), expected)


@triton.jit
def bits_and_quotients(n, x, counts, floats):
    i = tl.arange(0, 8)
    number, value = tl.load(n + i), tl.load(x + i)
    tl.store(counts + i, libdevice.popc(number))
    tl.store(counts + 8 + i, libdevice.clz(number))
    tl.store(counts + 16 + i, libdevice.ffs(number))
    tl.store(floats + i, libdevice.div_rz(value, 3.0))
    tl.store(floats + 8 + i, libdevice.ldexp(value, i - 3))
    tl.store(
        floats + 16 + i, tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=r,r", [value], tl.float32, True, 1)
    )


@pytest.mark.parametrize("bits", [32, 64])
def test_bit_counts_directed_rounding_and_quick_functions(device, bits):
    n, x = np.array([0, 1, -1, 96, -128, 2**30, 12345, 7], f"int{bits}"), np.float32([1, 2, -1, 3, 0, 5, 7, -10])
    bits_and_quotients[(1,)](n, x, counts := np.zeros((3, 8), np.int32), floats := np.zeros((3, 8), np.float32))
    words = [f"{number % 2**bits:0{bits}b}" for number in n.tolist()]
    assert counts.T.tolist() == [[w.count("1"), bits - len(w.lstrip("0")), w[::-1].find("1") + 1] for w in words]
    assert_array_equal(floats[0], np.where(abs(x / 3) > abs(x / np.float64(3)), np.nextafter(x / 3, 0), x / 3))
    assert_array_equal(floats[1:], [np.ldexp(x, np.arange(-3, 5)), 2**x])


@triton.jit
def scaled(a, b):
    return libdevice.ldexp(a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_beyond_the_range_of_its_power(dtype):
    values = [0, 1, -3, np.inf, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, 0.75, np.nan]
    powers = [0, -7, 270, -270, 300, 2090, -2090, 2**31 - 1]
    x, n = (side.ravel() for side in np.meshgrid(dtype(values), np.int32(powers)))
    binary[(1,)](x, n, out := np.zeros_like(x), scaled, 64)
    with np.errstate(all="ignore"):
        assert_array_equal(out, np.ldexp(x, n))
