"""Which routine does each primitive on the vector unit: one of `tw_vector.h`, or one of the vendor's."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import COMPARISONS


@dataclass(frozen=True)
class VendorRoutine:
    header: str
    init: str
    call: str
    """For one tile. Its field takes the operands' tiles and then, if there are two operands, the result's."""


def _routine(header: str, name: str, template: str = "", init: str = "") -> VendorRoutine:
    return VendorRoutine(
        f"api/compute/{header}.h", f"{init or name}_tile_init{template}()", f"{name}_tile{template}({{}})"
    )


_GENERAL = "compute_kernel_api"
_INVERSE_LN2 = "0x3fb8aa3b"

VENDOR = {
    DType.F32: {
        "exp": _routine("eltwise_unary/exp", "exp"),
        "exp2": _routine(_GENERAL, "exp2"),
        "log": _routine(_GENERAL, "log"),
        "log2": VendorRoutine(
            f"api/compute/{_GENERAL}.h",
            "log_with_base_tile_init()",
            f"log_with_base_tile<false, true>({{}}, {_INVERSE_LN2})",
        ),
        "sqrt": _routine("eltwise_unary/sqrt", "sqrt"),
        "rsqrt": _routine("eltwise_unary/rsqrt", "rsqrt"),
        "sin": _routine("eltwise_unary/trigonometry", "sin"),
        "cos": _routine("eltwise_unary/trigonometry", "cos"),
        "atan": _routine("eltwise_unary/trigonometry", "atan"),
        "tanh": _routine(_GENERAL, "tanh"),
        "erf": _routine("eltwise_unary/erf_erfc", "erf", template="<false>"),
        "floor": _routine("eltwise_unary/rounding", "floor", init="rounding_op"),
        "ceil": _routine("eltwise_unary/rounding", "ceil", init="rounding_op"),
        "trunc": _routine("eltwise_unary/rounding", "trunc", init="rounding_op"),
        "div": _routine("eltwise_binary_sfpu", "div_binary"),
        "pow": _routine("eltwise_binary_sfpu", "power_binary"),
        "rem": _routine("binary_fmod", "fmod_binary"),
    },
    DType.I32: {
        "mul": _routine("mul_int_sfpu", "mul_int", "<DataFormat::Int32>"),
        "div": _routine("div_int32_floor", "div_int32_trunc"),
        "rem": _routine("binary_fmod", "fmod_int32"),
    },
}

_ON_BITS = {"and": "bit_and", "or": "bit_or", "xor": "bit_xor", "select": "select", "bitcast": "same"}
_BOTH = {"neg", "abs", "add", "sub", "min", "max", "minimum", "maximum", "cast"}
_OURS = {
    DType.F32: _BOTH
    | {"mul", "cast_to_unsigned", "round_bf16", "round_fp16"}
    | {n for n in COMPARISONS if n[0] != "u"},
    DType.I32: _BOTH | COMPARISONS | {"umin", "umax", "shl", "shr", "ushr", "ucast", "umulhi"},
}


def primitives(dtype: DType) -> set[str]:
    """What the vector unit can do to operands of this type."""
    return {*VENDOR[dtype], *_OURS[dtype], *_ON_BITS}


def our_routine(primitive: str, dtype: DType) -> str:
    if primitive in _ON_BITS:
        return f"tw::{_ON_BITS[primitive]}"
    assert primitive in _OURS[dtype], f"the vector unit has no {primitive} of {dtype}"
    return f"tw::{dtype}::{primitive}"
