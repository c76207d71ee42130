"""How tiles are stored, and how precisely the matrix unit multiplies them."""

from __future__ import annotations

from enum import StrEnum

TILE = 32
"""A tile is TILE x TILE elements, held as four faces."""
FACE = 16
ZERO_BYTES = 512
"""The zeros that the firmware keeps in each L1, for the network to copy."""


class Format(StrEnum):
    """A tile format. The block formats share one exponent among 16 values."""

    FP32 = "fp32"
    INT32 = "int32"
    BF16 = "bf16"
    BFP8 = "bfp8"
    BFP4 = "bfp4"

    @property
    def tile_bytes(self) -> int:
        return _TILE_BYTES[self]

    @property
    def is_block(self) -> bool:
        return self in (Format.BFP8, Format.BFP4)


# From tt-metal's tt_backend_api_types.hpp.
_TILE_BYTES = {Format.FP32: 4096, Format.INT32: 4096, Format.BF16: 2048, Format.BFP8: 1088, Format.BFP4: 576}


class Fidelity(StrEnum):
    """How many passes the matrix unit makes over its operands' mantissas."""

    LOFI = "lofi"
    HIFI2 = "hifi2"
    HIFI3 = "hifi3"
    HIFI4 = "hifi4"

    @property
    def phases(self) -> int:
        return list(Fidelity).index(self) + 1
