"""Element types. Integers have no sign: as in LLVM, the operation says how to read them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from functools import cache, cached_property
from typing import Any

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

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, name := _NUMPY_NAMES[self]):
            return np.dtype(name)
        import ml_dtypes  # It takes half a second, so only a type that needs it pays.

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)

    @property
    def finfo(self) -> Any:
        """NumPy's description of a floating-point type."""
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]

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
    @cache
    def of(dtype: np.dtype[Any]) -> DType:
        """The type that holds a NumPy type's bits. Raises KeyError if there is none."""
        return BY_NUMPY_NAME[dtype.name.removeprefix("u") if dtype.isnative else ""]


_NUMPY_NAMES = {
    DType.BOOL: "bool",
    DType.I8: "int8",
    DType.I16: "int16",
    DType.I32: "int32",
    DType.I64: "int64",
    DType.F8E4M3: "float8_e4m3fn",
    DType.F8E5M2: "float8_e5m2",
    DType.BF16: "bfloat16",
    DType.F16: "float16",
    DType.F32: "float32",
    DType.F64: "float64",
}
BY_NUMPY_NAME = {name: dtype for dtype, name in _NUMPY_NAMES.items()}


def strided(array: Array, start: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view from `array[start]` onwards, with strides in elements. `as_strided` alone mistakes some 8-bit floats."""
    bits = array[start:].view(f"u{array.itemsize}")
    return as_strided(bits, shape, [stride * array.itemsize for stride in strides]).view(array.dtype)
