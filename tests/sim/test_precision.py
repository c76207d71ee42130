"""The precision model, against integer arithmetic on mantissas and the errors seen on the vendor's simulator."""

import math

import ml_dtypes
import numpy as np
import pytest

from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh.sim import precision
from tilewright.mesh.sim.precision import MatrixUnit, Source


def floats(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype).astype(np.float32)


def matmul(lhs, rhs, fidelity, wide=True):
    unit = MatrixUnit(fidelity, wide=wide)
    return unit.matmul(unit.split(lhs, Source.B), unit.split(rhs, Source.A), None)


def relative_error(result, lhs, rhs):
    exact = lhs.astype(np.float64) @ rhs
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


def phased_product(a, b, phases):
    """One product as the multiplier makes it, from the 11-bit mantissas of SrcA and SrcB."""
    (fraction_a, exponent_a), (fraction_b, exponent_b) = math.frexp(abs(a)), math.frexp(abs(b))
    bits_a, bits_b = int(fraction_a * 2**11), int(fraction_b * 2**11)
    parts_a, parts_b = (bits_a & 0b11111000000, bits_a & 0b111110), (bits_b & 0b11111110000, bits_b & 0b1111)
    total = sum(parts_a[phase % 2] * parts_b[phase // 2] for phase in range(phases))
    return math.copysign(math.ldexp(total, exponent_a + exponent_b - 22), a * b)


def test_the_packer_breaks_ties_away_from_zero_and_the_host_to_even():
    ties = floats(1 + 2**-8, -1 - 2**-8, 1 + 3 * 2**-8)
    assert precision.pack(ties, Format.BF16).tolist() == [1 + 2**-7, -1 - 2**-7, 1 + 2**-6]
    assert precision.encode(ties, Format.BF16).tolist() == [1, -1, 1 + 2**-6]


def test_rounding_keeps_every_nan_and_infinity():
    special = np.array([0x7FFF_FFFF, 0x7F80_0001, 0xFF80_0000], np.uint32).view(np.float32)
    np.testing.assert_array_equal(precision.pack(special, Format.BF16), [np.nan, np.nan, -np.inf])


@pytest.mark.parametrize(("exact", "wide", "last_bit"), [(True, True, 23), (False, True, 10), (False, False, 7)])
def test_unpacking_fp32_truncates(exact, wide, last_bit):
    assert precision.unpack(floats(2 - 2**-23), Format.FP32, exact=exact, wide=wide)[0] == 2 - 2.0**-last_bit


def test_a_face_row_shares_its_largest_exponent():
    row = np.zeros(32, np.float32)
    row[[0, 1, 2, 3, 16]] = 127.9, 0.4, -2.5, 27, 0.375
    assert precision.encode(row, Format.BFP8)[[0, 1, 2, 3, 16]].tolist() == [127, 0, -3, 27, 0.375]
    assert precision.encode(row, Format.BFP4)[[0, 1, 2, 3, 16]].tolist() == [112, 0, 0, 32, 0.375]
    row[0] = 100
    assert precision.pack(row, Format.BFP4)[[0, 3]].tolist() == [96, 16]


@pytest.mark.parametrize(("format", "low", "high"), [(Format.BFP8, 0.005, 0.012), (Format.BFP4, 0.08, 0.25)])
@pytest.mark.parametrize("store", [precision.encode, precision.pack])
def test_block_formats_lose_what_their_mantissas_imply(store, format, low, high):
    values = normal(64, 32)
    stored = store(values, format)
    assert low < np.linalg.norm(stored - values) / np.linalg.norm(values) < high
    np.testing.assert_array_equal(store(stored, format), stored)


def test_the_packer_accumulates_in_the_buffers_format():
    assert precision.pack_onto(floats(256), floats(0.5), Format.BF16)[0] == 256
    assert precision.pack_onto(floats(256), floats(0.5), Format.FP32)[0] == 256.5
    large, one = np.array([[2**30], [1]], np.int32).view(np.float32)
    assert precision.pack_onto(large, one, Format.INT32).view(np.int32)[0] == 2**30 + 1


@pytest.mark.parametrize("fidelity", Fidelity)
def test_each_phase_takes_its_own_bits(fidelity):
    lhs, rhs = normal(8, 32, seed=1), normal(32, 8, seed=2)
    product = np.vectorize(lambda a, b: phased_product(float(a), float(b), fidelity.phases))
    expected = product(rhs[None], lhs[:, :, None]).sum(axis=1)
    np.testing.assert_allclose(matmul(lhs, rhs, fidelity), expected, rtol=0, atol=4e-6)
    np.testing.assert_array_equal(MatrixUnit(fidelity, wide=True).multiply(lhs, rhs.T), product(lhs, rhs.T))


def test_errors_are_the_size_seen_on_ttsim():
    lhs, rhs = normal(64, 1024, seed=3), normal(1024, 64, seed=4)
    assert relative_error(matmul(lhs, rhs, Fidelity.HIFI4), lhs, rhs) == pytest.approx(1.2e-3, rel=0.15)
    lhs, rhs = (operand.astype(ml_dtypes.bfloat16).astype(np.float32) for operand in (lhs, rhs))
    packed = precision.pack(matmul(lhs, rhs, Fidelity.HIFI3), Format.BF16)
    assert relative_error(packed, lhs, rhs) == pytest.approx(0.0017, rel=0.05)
    assert 0.007 < relative_error(matmul(lhs, rhs, Fidelity.HIFI2, wide=False), lhs, rhs) < 0.02


@pytest.mark.parametrize("wide", [True, False])
@pytest.mark.parametrize("fidelity", Fidelity)
def test_an_infinite_operand_gives_infinity(fidelity, wide):
    lhs, rhs = np.ones((2, 2, 32, 32), np.float32)[0]
    lhs[0, 0], rhs[1, 1] = np.inf, np.inf
    np.testing.assert_array_equal(matmul(lhs, rhs, fidelity, wide), np.einsum("ik,kj", lhs, rhs))


def test_the_adder_aligns_to_eleven_bits():
    lhs, rhs = floats(1, 1, -1, 3e38, -np.inf, 0), floats(2**-11, 2**-12, -(2**-11), 1, 5, 0)
    expected = [1 + 2**-10, 1, -1 - 2**-10, precision.truncate(lhs, 11)[3], -np.inf, 0]
    assert MatrixUnit(Fidelity.LOFI, wide=True).add(lhs, rhs).tolist() == expected
