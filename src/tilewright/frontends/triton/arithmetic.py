"""Rules for TTIR's constants and element-wise operations."""

from __future__ import annotations

import re
from dataclasses import replace

import ml_dtypes
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue

from tilewright.frontends.triton import libdevice
from tilewright.frontends.triton.pointers import Descriptor, Pointer, Value, flatten, join, unflatten
from tilewright.frontends.triton.rules import translates
from tilewright.frontends.triton.ttir import Op, Refusal, constant_number, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

_PRIMITIVES = {
    **{f"arith.{name}{kind}": name for name in ("add", "sub", "mul") for kind in "if"},
    **{f"arith.{name}i": name for name in ("and", "or", "xor", "shl")},
    **{f"arith.{name}si": name for name in ("div", "rem", "min", "max", "shr")},
    **{f"arith.{name}ui": f"u{name}" for name in ("div", "rem", "min", "max", "shr")},
    **{f"arith.{name}f": name for name in ("div", "rem", "neg", "minimum", "maximum")},
    **{f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf")},
    "arith.minnumf": "min",
    "arith.maxnumf": "max",
    "math.absf": "abs",
    "math.absi": "abs",
    "math.floor": "floor",
    "math.ceil": "ceil",
    "tt.precise_sqrt": "sqrt",
    "tt.precise_divf": "div",
    "tt.mulhiui": "umulhi",
}
_ON_ONE_BIT = {"add": "xor", "sub": "xor", "mul": "and"}
_CONVERSIONS = {
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.sitofp", "arith.fptosi"), "cast"),
    **dict.fromkeys(("arith.extf", "arith.truncf"), "cast"),
    **dict.fromkeys(("arith.extui", "arith.uitofp"), "ucast"),
    "arith.fptoui": "cast_to_unsigned",
}
# As MLIR and Triton number them.
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge")
_ORDERED_PREDICATES = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le"}
_TOWARD_ZERO = 0
_APPROXIMATION = re.compile(r"\s*(tanh|ex2|lg2|rcp|rsqrt|sqrt|sin|cos)\.approx(?:\.ftz)?\.f32\s+\$0,\s*\$1\s*;\s*")


@translates("arith.constant")
def _constant(builder: Builder, op: Op) -> Value:
    result = type_of(op.results[0])
    return builder.constant(constant_number(op), result.dtype, result.shape)


@translates("ub.poison")
def _undefined(builder: Builder, op: Op) -> Value:
    result = type_of(op.results[0])
    if result.is_descriptor:
        zeros = (builder.constant(0, DType.I64),) * len(result.shape)
        return Descriptor(Pointer((), zeros[0]), zeros, zeros, pads_with_nan=False)
    if result.is_pointer:
        return Pointer((), builder.constant(0, DType.I64, result.shape))
    return builder.constant(0, result.dtype, result.shape)


@translates("tt.get_program_id", "tt.get_num_programs")
def _grid_query(builder: Builder, op: Op) -> Value:
    query = tw.ProgramIdOp if op.name == "tt.get_program_id" else tw.GridSizeOp
    return builder.insert(query(op.attributes["axis"])).result


@translates("llvm.intr.assume", "gpu.barrier", "ttg.barrier", "ttg.local_barrier")
def _nothing(builder: Builder, op: Op, *operands: Value) -> None:
    """A hint, or a barrier among one program's threads, whose operations are already in order here."""


@translates(*_PRIMITIVES)
def _primitive(builder: Builder, op: Op, *operands: SSAValue) -> Value:
    primitive = _PRIMITIVES[op.name]
    if dtype_of(operands[0]) is DType.BOOL:
        primitive = _ON_ONE_BIT.get(primitive, primitive)
    return builder.apply(primitive, *operands)


@translates(*_CONVERSIONS)
def _convert(builder: Builder, op: Op, value: SSAValue) -> Value:
    primitive, dtype = _CONVERSIONS[op.name], type_of(op.results[0]).dtype
    if dtype is DType.BOOL and not dtype_of(value).is_float:
        return builder.apply("ne", builder.apply("and", value, 1), 0)
    result = builder.cast(value, dtype, primitive)
    # Read as signed, a set bit is -1.
    return builder.apply("neg", result) if dtype_of(value) is DType.BOOL and primitive == "cast" else result


@translates("tt.fp_to_fp")
def _convert_float(builder: Builder, op: Op, value: SSAValue) -> Value:
    source, dtype = dtype_of(value), type_of(op.results[0]).dtype
    if dtype.numpy.itemsize == 1 < source.numpy.itemsize:
        # GPUs saturate here: PTX has only `cvt.satfinite` for 8-bit floats.
        largest = float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
        value = builder.apply("maximum", builder.apply("minimum", value, largest), -largest)
    nearest = builder.cast(value, dtype)
    if op.attributes.get("rounding") != _TOWARD_ZERO:
        return nearest
    grew = builder.apply("gt", builder.apply("abs", builder.cast(nearest, source)), builder.apply("abs", value))
    bits = builder.cast(nearest, DType(f"i{8 * dtype.numpy.itemsize}"), "bitcast")
    return builder.apply("select", grew, builder.cast(builder.apply("sub", bits, 1), dtype, "bitcast"), nearest)


@translates("tt.bitcast", "arith.bitcast")
def _bitcast(builder: Builder, op: Op, value: SSAValue | Pointer) -> Value:
    dtype = type_of(op.results[0]).dtype
    if not isinstance(value, Pointer):
        return builder.cast(value, dtype, "bitcast")
    old, new = type_of(op.operands[0]).dtype.numpy.itemsize, dtype.numpy.itemsize
    if old >= new:
        return replace(value, offsets=builder.apply("mul", value.offsets, old // new))
    aligned = builder.apply("eq", builder.apply("rem", value.offsets, new // old), 0)
    if not constant_of(aligned):
        text = StringAttr(f"a pointer to {dtype} lies a multiple of {new} bytes from the start of its tensor")
        builder.insert(tw.AssertOp(operands=[aligned], properties={"text": text}))
    return replace(value, offsets=builder.apply("div", value.offsets, new // old))


@translates("arith.cmpi")
def _compare_integers(builder: Builder, op: Op, a: SSAValue, b: SSAValue) -> Value:
    return builder.apply(_INTEGER_PREDICATES[op.attributes["predicate"]], a, b)


@translates("arith.cmpf")
def _compare_floats(builder: Builder, op: Op, a: SSAValue, b: SSAValue) -> Value:
    # MLIR numbers the predicates so that n and 15 - n are each other's negation.
    number = op.attributes["predicate"]
    if number == 13:
        return builder.apply("ne", a, b)
    match ordered := min(number, 15 - number):
        case 0:
            result = builder.constant(0, DType.BOOL, shape_of(a))
        case 6:
            result = builder.apply("or", builder.apply("lt", a, b), builder.apply("gt", a, b))
        case 7:
            result = builder.apply("and", builder.apply("eq", a, a), builder.apply("eq", b, b))
        case _:
            result = builder.apply(_ORDERED_PREDICATES[ordered], a, b)
    return result if number == ordered else builder.apply("xor", result, 1)


@translates("arith.select")
def _select(builder: Builder, op: Op, condition: SSAValue, a: Value, b: Value) -> Value:
    forms, parts = [join(a, b)], []
    for x, y in zip(flatten(builder, [a], forms), flatten(builder, [b], forms), strict=True):
        where = condition if shape_of(condition) else builder.splat(condition, shape_of(x))
        parts.append(x if x is y else builder.apply("select", where, x, y))
    return unflatten(parts, forms)[0]


@translates("tt.clampf")
def _clamp(builder: Builder, op: Op, value: SSAValue, low: SSAValue, high: SSAValue) -> Value:
    least, most = ("minimum", "maximum") if op.attributes["propagateNan"] else ("min", "max")
    return builder.apply(least, builder.apply(most, value, low), high)


@translates("math.fma")
def _multiply_add(builder: Builder, op: Op, a: SSAValue, b: SSAValue, c: SSAValue) -> Value:
    dtype = dtype_of(a)
    a, b, c = (builder.cast(value, DType.F64 if dtype is DType.F64 else DType.F32) for value in (a, b, c))
    return builder.cast(builder.apply("add", builder.apply("mul", a, b), c), dtype)


@translates("tt.elementwise_inline_asm")
def _assembly(builder: Builder, op: Op, *operands: SSAValue) -> Value:
    """Only the one-line PTX with which kernels ask for a quick version of a function."""
    match = _APPROXIMATION.fullmatch(op.attributes["asm_string"])
    if match is None or [type_of(value).dtype for value in (*op.operands, *op.results)] != [DType.F32] * 2:
        raise Refusal("inline assembly", "write it with the operations of `triton.language`")
    return libdevice.call(builder, {"ex2": "exp2", "lg2": "log2", "rcp": "frcp"}.get(match[1], match[1]), operands)


@translates("tt.extern_elementwise")
def _library_call(builder: Builder, op: Op, *operands: SSAValue) -> Value:
    result = libdevice.call(builder, op.attributes["symbol"], operands)
    return builder.cast(result, type_of(op.results[0]).dtype)
