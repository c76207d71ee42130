"""The vector unit's arithmetic, on registers that hold floats or the bits of integers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.ir.dtypes import Array, DType
from tilewright.ir.primitives import COMPARISONS, CONVERSIONS, PRIMITIVES, evaluate
from tilewright.mesh.sim.precision import round_even
from tilewright.mesh.sim.values.l1 import POISON, POISON_BITS

_ROUNDINGS = {"round_bf16": DType.BF16, "round_fp16": DType.F16}
_PASS_OVER_NAN = ("min", "max")


def result_type(primitive: str, dtype: DType) -> DType:
    if primitive in CONVERSIONS:
        return DType.I32 if dtype.is_float else DType.F32
    return DType.F32 if primitive in COMPARISONS else dtype


def apply(primitive: str, operands: Sequence[Array], dtype: DType) -> Array:
    """A primitive, element by element."""
    if primitive in _ROUNDINGS:
        return round_even(operands[0], _ROUNDINGS[primitive])
    if primitive == "select":
        return np.where(operands[0] != 0, operands[1], operands[2])
    result = evaluate(primitive, [operand.view(dtype.numpy) for operand in operands], result_type(primitive, dtype))
    if dtype.is_float and primitive in _PASS_OVER_NAN:
        for operand in operands:
            result = _keep_poison(result, operand, ())
    return result.view(np.float32)


def reduce(primitive: str, values: Array, axis: int, dtype: DType) -> Array:
    """Reduce along an axis, which stays with a size of one."""
    function = PRIMITIVES[primitive].function
    assert isinstance(function, np.ufunc)
    result: Array = function.reduce(values.view(dtype.numpy), axis, dtype.numpy, keepdims=True).view(np.float32)
    return _keep_poison(result, values, axis) if dtype.is_float and primitive in _PASS_OVER_NAN else result


def _keep_poison(result: Array, operand: Array, axis: int | tuple[()]) -> Array:
    """Garbage could be any number, so an operation that passes over a NaN must not hide it."""
    poisoned = operand.view(np.uint32) == POISON_BITS
    return np.where(poisoned.any(axis, keepdims=True), POISON, result) if poisoned.any() else result
