"""The arithmetic of the card: what each format keeps, and what the matrix unit does to its operands.

Every value is held in a float32 array, whatever its format; an int32 is held as its bits. The facts here are those of
tt-metal's `tech_reports/matrix_engine` and of ttsim's `tensix.cpp`. We differ from the card in three ways. NaN and
infinity follow IEEE. Subnormals are kept. And the products of one pass are summed in fp32, where the card first aligns
each group of eight to 12 bits.
"""

from __future__ import annotations

from enum import Enum

import numpy as np

from tilewright.ir.dtypes import Array, DType
from tilewright.machine.formats import FACE, TILE, Fidelity, Format

_BF16_BITS, _TF32_BITS = 8, 11
"""Significant bits, the implicit one included."""
_BLOCK_BITS = {Format.BFP8: 7, Format.BFP4: 3}
_EXPONENT = np.uint32(0x7F80_0000)
_TIE_BREAK = np.float32(1 + 2**-20)
"""Moves a tie between short numbers away from zero, and moves nothing else past one."""


def _mask(bits: int) -> np.uint32:
    return np.uint32(2**32 - 2 ** (24 - bits))


def truncate(values: Array, bits: int) -> Array:
    """Keep so many significant bits."""
    return (values.view(np.uint32) & _mask(bits)).view(np.float32)


def round_away(values: Array, bits: int = _BF16_BITS) -> Array:
    """Round to so many significant bits, with ties away from zero, as the packer and the matrix unit do."""
    words = values.view(np.uint32) + np.uint32(2 ** (23 - bits))
    words &= _mask(bits)
    rounded = words.view(np.float32)
    if np.isnan(values.max()):  # The carry out of a NaN's payload would make it a number.
        np.copyto(rounded, values, where=np.isnan(values))
    return rounded


def round_even(values: Array, dtype: DType) -> Array:
    """The nearest values of a narrower float type."""
    return values.astype(dtype.numpy).astype(np.float32)


def _quantum(exponents: Array, bits: int) -> Array:
    """The weight of the last of so many significant bits, given exponent fields. It is a finite, normal number."""
    bounded: Array = np.minimum(np.maximum(exponents, np.uint32(bits << 23)), np.uint32(254 << 23))
    return (bounded - np.uint32((bits - 1) << 23)).view(np.float32)


def _share_exponents(values: Array, bits: int, *, rounded_at: int) -> Array:
    """Give each row of a face its largest exponent. Magnitudes are rounded at one width and then cut to `bits`."""
    rows = values.reshape(-1, FACE)
    exponents = (rows.view(np.uint32) & _EXPONENT).max(axis=1, keepdims=True)
    limit = 2**rounded_at - 1
    steps = np.rint(rows / _quantum(exponents, rounded_at) * _TIE_BREAK).clip(-limit, limit)
    shared = np.trunc(steps / 2 ** (rounded_at - bits)) * _quantum(exponents, bits)
    return np.where(np.isfinite(rows), shared, rows).reshape(values.shape)


def encode(values: Array, format: Format) -> Array:
    """Values of any type as the host, or scalar code, stores them. A block format needs whole rows of faces."""
    if format is Format.INT32:
        return values.astype(np.int32, copy=False).view(np.float32)
    floats = values.astype(np.float32, copy=False)
    if format.is_block:
        return _share_exponents(floats, _BLOCK_BITS[format], rounded_at=_BLOCK_BITS[format])
    return round_even(floats, DType.BF16) if format is Format.BF16 and values.dtype != DType.BF16.numpy else floats


def decode(stored: Array, format: Format) -> Array:
    """Stored values as the int32 or float32 numbers that they are."""
    return stored.view(np.int32) if format is Format.INT32 else stored


def unpack(stored: Array, format: Format, *, exact: bool, wide: bool) -> Array:
    """Tiles as they arrive in the destination registers."""
    if format is not Format.FP32 or (exact and wide):
        return stored
    return truncate(stored, _TF32_BITS if wide else _BF16_BITS)


def pack(values: Array, format: Format) -> Array:
    """Registers as the packer writes them. It makes bfp4 by cutting bfp8 short."""
    if format.is_block:
        tiles = np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:-1], TILE)))
        return _share_exponents(tiles, _BLOCK_BITS[format], rounded_at=_BLOCK_BITS[Format.BFP8])
    return round_away(values) if format is Format.BF16 else values


def pack_onto(stored: Array, values: Array, format: Format) -> Array:
    """What L1 holds after the packer has added registers to it, in the buffer's own format."""
    total = decode(stored, format) + decode(pack(values, format), format)
    return pack(total.view(np.float32), format)


class Source(Enum):
    """The matrix unit's operand registers, by the significant bits that it reads: in a high part, and in all.

    A matmul's `lhs` goes to SrcB, but an element-wise operation's goes to SrcA.
    """

    A = (5, 10)
    B = (7, 11)


class _Part(Enum):
    HIGH, LOW, BOTH = range(3)


_Terms = tuple[tuple[_Part, _Part], ...]
"""A sum of products, each of a part of SrcA and a part of SrcB."""

_PHASES: _Terms = ((_Part.HIGH, _Part.HIGH), (_Part.LOW, _Part.HIGH), (_Part.HIGH, _Part.LOW), (_Part.LOW, _Part.LOW))
_FACTORED: dict[Fidelity, _Terms] = {
    Fidelity.LOFI: ((_Part.HIGH, _Part.HIGH),),
    Fidelity.HIFI2: ((_Part.BOTH, _Part.HIGH),),
    Fidelity.HIFI3: ((_Part.BOTH, _Part.HIGH), (_Part.HIGH, _Part.LOW)),
    Fidelity.HIFI4: ((_Part.BOTH, _Part.BOTH),),
}


class MatrixUnit:
    """Sums and products at one fidelity, into registers of one width.

    Narrow registers round after every phase. Wide ones lose next to nothing, so their phases are factored into as few
    products as will do.
    """

    def __init__(self, fidelity: Fidelity, *, wide: bool) -> None:
        self._wide = wide
        self._terms = _FACTORED[fidelity] if wide else _PHASES[: fidelity.phases]

    def settle(self, values: Array) -> Array:
        """Floats as a register holds them."""
        return values if self._wide else round_away(values)

    def split(self, values: Array, source: Source) -> list[Array]:
        """An operand's factor in each term. Only the first sees an infinity, which could meet zeros in the rest."""
        parts = [term[source is Source.B] for term in self._terms]
        finite = values
        if len(parts) > 1 and not np.isfinite(values).all():
            finite = np.where(np.isfinite(values), values, np.float32(0))
        return [_part(finite if place else values, source, part) for place, part in enumerate(parts)]

    def add(self, lhs: Array, rhs: Array) -> Array:
        """The element-wise sum. The adder is as wide as TF32, so the smaller operand loses its last bits."""
        lhs, rhs = truncate(lhs, _TF32_BITS), truncate(rhs, _TF32_BITS)
        quantum = _quantum(np.maximum(lhs.view(np.uint32) & _EXPONENT, rhs.view(np.uint32) & _EXPONENT), _TF32_BITS)
        return self.settle((np.rint(lhs / quantum * _TIE_BREAK) + np.rint(rhs / quantum * _TIE_BREAK)) * quantum)

    def multiply(self, lhs: Array, rhs: Array) -> Array:
        """The element-wise product."""
        first, *rest = map(np.multiply, self.split(lhs, Source.A), self.split(rhs, Source.B))
        total = self.settle(first)
        for product in rest:
            total = self.settle(total + product)
        return total

    def matmul(self, lhs: list[Array], rhs: list[Array], total: Array | None) -> Array:
        """Add to `total` the product of two matrices that `split` gave, for SrcB and for SrcA."""
        if not self._wide:  # Each tile takes every phase in turn, and an instruction sums over the depth of a face.
            passes = [
                (b[:, k : k + FACE], a[k : k + FACE])
                for tile in range(0, len(rhs[0]), TILE)
                for b, a in zip(lhs, rhs, strict=True)
                for k in range(tile, tile + TILE, FACE)
            ]
        else:
            passes = list(zip(lhs, rhs, strict=True))
        for b, a in passes:
            product = b @ a
            if total is not None:
                product += total
            total = self.settle(product)
        assert total is not None
        return total


def _part(values: Array, source: Source, part: _Part) -> Array:
    high, both = source.value
    if part is _Part.LOW:
        low: Array = truncate(values, both) - truncate(values, high)
        return low
    return truncate(values, high if part is _Part.HIGH else both)
