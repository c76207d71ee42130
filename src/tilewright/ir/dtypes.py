"""Element types. Integers have no sign: as in LLVM, the operation says how to read them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Array = NDArray[Any]


class DType(StrEnum):
    """An element type, under its MLIR name."""

    BOOL = "i1"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    F8E4M3 = "f8E4M3FN"
    F8E5M2 = "f8E5M2"
    BF16 = "bf16"
    F16 = "f16"
    F32 = "f32"
    F64 = "f64"

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @property
    def is_float(self) -> bool:
        return self[0] != "i"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type, read as signed."""
        if self is DType.BOOL:
            return 0, 1
        half = 1 << (8 * self.numpy.itemsize - 1)
        return -half, half - 1

    def wrapped(self, number: int) -> int:
        """The low bits of a number, as this integer type holds them."""
        low, high = self.limits
        return (number - low) % (high - low + 1) + low

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        """The type that holds a NumPy type's bits. Raises KeyError if there is none."""
        return _OF_NUMPY[np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype]


_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.I8: np.dtype(np.int8),
    DType.I16: np.dtype(np.int16),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.F8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    DType.F8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.F16: np.dtype(np.float16),
    DType.F32: np.dtype(np.float32),
    DType.F64: np.dtype(np.float64),
}
_OF_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items()}


def strided(array: Array, start: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view from `array[start]` onwards, with strides in elements. `as_strided` alone mistakes some 8-bit floats."""
    bits = array[start:].view(f"u{array.itemsize}")
    return as_strided(bits, shape, [stride * array.itemsize for stride in strides]).view(array.dtype)
