"""Rules for TTIR's constants and element-wise operations."""

from __future__ import annotations

import re
from dataclasses import replace

from xdsl.ir import SSAValue

from tilewright.frontends import arith
from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton import libdevice
from tilewright.frontends.triton.pointers import Descriptor, Pointer, Value, flatten, join, unflatten
from tilewright.frontends.triton.rules import translates
from tilewright.frontends.triton.ttir import Op, constant_number, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

_PRIMITIVES = {"tt.precise_sqrt": "sqrt", "tt.precise_divf": "div", "tt.mulhiui": "umulhi"}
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


@translates(*arith.OPERATIONS - {"arith.select"})
def _upstream(builder: Builder, op: Op, *operands: SSAValue) -> Value:
    return arith.compute(builder, op.name, operands, type_of(op.results[0]).dtype, op.attributes)


@translates(*_PRIMITIVES)
def _primitive(builder: Builder, op: Op, *operands: SSAValue) -> Value:
    return builder.apply(_PRIMITIVES[op.name], *operands)


@translates("tt.fp_to_fp")
def _convert_float(builder: Builder, op: Op, value: SSAValue) -> Value:
    source, dtype = dtype_of(value), type_of(op.results[0]).dtype
    if dtype.numpy.itemsize == 1 < source.numpy.itemsize:
        # GPUs saturate here: PTX has only `cvt.satfinite` for 8-bit floats.
        largest = float(dtype.finfo.max)
        value = builder.apply("maximum", builder.apply("minimum", value, largest), -largest)
    nearest = builder.cast(value, dtype)
    if op.attributes.get("rounding") != _TOWARD_ZERO:
        return nearest
    grew = builder.apply("gt", builder.apply("abs", builder.cast(nearest, source)), builder.apply("abs", value))
    bits = builder.cast(nearest, DType(f"i{8 * dtype.numpy.itemsize}"), "bitcast")
    return builder.apply("select", grew, builder.cast(builder.apply("sub", bits, 1), dtype, "bitcast"), nearest)


@translates("tt.bitcast")
def _bitcast(builder: Builder, op: Op, value: SSAValue | Pointer) -> Value:
    dtype = type_of(op.results[0]).dtype
    if not isinstance(value, Pointer):
        return builder.cast(value, dtype, "bitcast")
    old, new = type_of(op.operands[0]).dtype.numpy.itemsize, dtype.numpy.itemsize
    if old >= new:
        return replace(value, offsets=builder.apply("mul", value.offsets, old // new))
    aligned = builder.apply("eq", builder.apply("rem", value.offsets, new // old), 0)
    builder.require(aligned, f"a pointer to {dtype} lies a multiple of {new} bytes from the start of its tensor")
    return replace(value, offsets=builder.apply("div", value.offsets, new // old))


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
