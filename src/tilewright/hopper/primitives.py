"""Types, constants and element-wise operations, written in Gluon."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.ir.dtypes import DType
from tilewright.ir.native import NATIVE
from tilewright.ir.primitives import COMPARISONS

TYPES = {
    **{dtype: f"gl.int{dtype[1:]}" for dtype in DType if not dtype.is_float},
    DType.F8E4M3: "gl.float8e4nv",
    DType.F8E5M2: "gl.float8e5",
    DType.BF16: "gl.bfloat16",
    DType.F16: "gl.float16",
    DType.F32: "gl.float32",
    DType.F64: "gl.float64",
}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_FORMS = {
    **{name: f"({{}} {symbol} {{}})" for name, symbol in _OPERATORS.items()},
    **{name: f"gl.{name}({{}})" for name in ("abs", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos")},
    **{name: f"gl.{name}({{}})" for name in ("erf", "floor", "ceil")},
    **{name: f"libdevice.{name}({{}})" for name in ("tanh", "atan", "trunc")},
    **{name: f"gl.{name}({{}}, {{}}, PropagateNan.ALL)" for name in ("minimum", "maximum")},
    "min": "gl.minimum({}, {})",
    "max": "gl.maximum({}, {})",
    "neg": "(-{})",
    "pow": "libdevice.pow({}, {})",
    "mulhi": "gl.umulhi({}, {})",
    "select": "gl.where({}, {}, {})",
}


def unsigned(dtype: DType) -> str:
    return TYPES[dtype] if dtype is DType.BOOL else TYPES[dtype].replace("int", "uint")


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f"float('{value}')"


def apply(name: str, operands: Sequence[str], source: DType, result: DType) -> str | None:
    """None for a primitive that Gluon lacks."""
    if name.startswith("u"):
        operands = [f"{operand}.to({unsigned(source)})" for operand in operands]
    match base := name.removeprefix("u"):
        case "cast":
            return f"{operands[0]}.to({TYPES[result]})"
        case "cast_to_unsigned":
            return f"{operands[0]}.to({unsigned(result)}).to({TYPES[result]})"
        case "bitcast":
            return f"{operands[0]}.to({TYPES[result]}, bitcast=True)"
    if name in NATIVE:
        return f"call_library({name!r}, ({''.join(f'{operand}, ' for operand in operands)}))"
    if base not in _FORMS:
        return None
    if is_narrow := source.is_float and source.numpy.itemsize < 4 and name != "select":
        operands = [f"{operand}.to(gl.float32)" for operand in operands]
    text = ("({} // {})" if base == "div" and not source.is_float else _FORMS[base]).format(*operands)
    return f"{text}.to({TYPES[result]})" if (is_narrow or name != base) and name not in COMPARISONS else text
