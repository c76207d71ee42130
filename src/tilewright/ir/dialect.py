"""The `tw` dialect: one program of a launch, over scalars and tiles.

A tile is a builtin `tensor` of static shape, and a scalar is the rank-0 case, written as its element type. There are
no pointers: memory is a `!tw.buffer` parameter indexed by element offsets, so every access names what it touches.
Operands of an element-wise operation have one shape; `tw.rearrange` makes them so.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    FileLineColLoc,
    FloatAttr,
    IntAttr,
    IntegerAttr,
    StringAttr,
    TensorType,
    i64,
)
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    IsolatedFromAbove,
    IsTerminator,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
    RecursiveMemoryEffect,
)

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.syntax import KernelSyntax, Syntax

_ELEMENT_TYPES: dict[DType, Attribute] = {
    DType.BOOL: builtin.i1,
    DType.I8: builtin.i8,
    DType.I16: builtin.i16,
    DType.I32: builtin.i32,
    DType.I64: builtin.i64,
    DType.F8E4M3: builtin.Float8E4M3FNType(),
    DType.F8E5M2: builtin.Float8E5M2Type(),
    DType.BF16: builtin.bf16,
    DType.F16: builtin.f16,
    DType.F32: builtin.f32,
    DType.F64: builtin.f64,
}
_DTYPES = {attribute: dtype for dtype, attribute in _ELEMENT_TYPES.items()}


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    """Memory that the caller passes in. Offset 0 is the argument's first element."""

    name = "tw.buffer"
    element_type: Attribute


def value_type(dtype: DType, shape: Sequence[int] = ()) -> Attribute:
    return _tile_type(dtype, tuple(shape)) if shape else _ELEMENT_TYPES[dtype]


@cache
def _tile_type(dtype: DType, shape: tuple[int, ...]) -> Attribute:
    return TensorType(_ELEMENT_TYPES[dtype], shape)


def dtype_of(value: SSAValue) -> DType:
    """The element type of a scalar, a tile or a buffer."""
    kind = value.type
    return _DTYPES[kind.element_type if isinstance(kind, TensorType | BufferType) else kind]


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return value.type.get_shape() if isinstance(value.type, TensorType) else ()


def location_attribute(where: Location) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(where.file), IntAttr(where.line), IntAttr(where.column))


def source_location(where: Attribute) -> Location | None:
    if isinstance(where, FileLineColLoc):
        return Location(where.filename.data, where.line.data, where.column.data)
    return None


def location_of(op: Operation) -> Location | None:
    """The source line of an operation, or of the nearest one around it that has a line."""
    return source_location(op.location) or (location_of(parent) if (parent := op.parent_op()) else None)


@irdl_op_definition
class KernelOp(KernelSyntax):
    """A kernel. The block's arguments are its parameters: buffers and scalars, named by `parameters`."""

    name = "tw.kernel"
    sym_name = prop_def(StringAttr)
    parameters = prop_def(ArrayAttr[StringAttr])
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    def __init__(self, name: str, parameters: Sequence[str], body: Region) -> None:
        names = ArrayAttr(map(StringAttr, parameters))
        super().__init__(properties={"sym_name": StringAttr(name), "parameters": names}, regions=[body])

    @property
    def arguments(self) -> dict[str, SSAValue]:
        return {name.data: value for name, value in zip(self.parameters, self.body.block.args, strict=True)}


@irdl_op_definition
class ConstantOp(Syntax):
    """A scalar, or a tile that holds one value throughout."""

    name = "tw.constant"
    value: IntegerAttr | FloatAttr = prop_def(IntegerAttr | FloatAttr)  # type: ignore[arg-type]
    result = result_def()
    traits = traits_def(Pure())

    def __init__(self, number: float, dtype: DType, shape: Sequence[int] = ()) -> None:
        value = FloatAttr(float(number), builtin.f64) if dtype.is_float else IntegerAttr(int(number), i64)
        super().__init__(properties={"value": value}, result_types=[value_type(dtype, shape)])

    @property
    def number(self) -> float:
        return self.value.value.data


class _GridQuery(Syntax):
    axis = prop_def(IntegerAttr)
    result = result_def(builtin.i32)

    def __init__(self, axis: int) -> None:
        super().__init__(properties={"axis": IntegerAttr(axis, i64)}, result_types=[builtin.i32])


@irdl_op_definition
class ProgramIdOp(_GridQuery):
    """This program's place along one of the grid's three axes."""

    name = "tw.program_id"
    traits = traits_def(Pure())


@irdl_op_definition
class GridSizeOp(_GridQuery):
    """The number of programs along one of the grid's three axes."""

    name = "tw.grid_size"
    traits = traits_def(Pure())


@irdl_op_definition
class IotaOp(Syntax):
    """The vector 0, 1, 2, ..."""

    name = "tw.iota"
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def __init__(self, length: int) -> None:
        super().__init__(result_types=[value_type(DType.I32, [length])])


@irdl_op_definition
class ApplyOp(Syntax):
    """An element-wise operation from `ir.primitives`."""

    name = "tw.apply"
    primitive = prop_def(StringAttr)
    inputs = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def __init__(self, primitive: str, inputs: Sequence[SSAValue], dtype: DType) -> None:
        result = value_type(dtype, shape_of(inputs[0]))
        super().__init__(operands=[inputs], properties={"primitive": StringAttr(primitive)}, result_types=[result])


@irdl_op_definition
class RearrangeOp(Syntax):
    """Broadcast and transpose: dimension `i` of the input becomes dimension `dims[i]` of the result.

    The input repeats along every other dimension of the result, and along those where its own size is 1.
    """

    name = "tw.rearrange"
    dims = prop_def(DenseArrayBase[builtin.I64])
    input = operand_def()
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def __init__(self, value: SSAValue, dims: Sequence[int], shape: Sequence[int]) -> None:
        super().__init__(
            operands=[value],
            properties={"dims": DenseArrayBase.from_list(i64, dims)},
            result_types=[value_type(dtype_of(value), shape)],
        )


@irdl_op_definition
class ReshapeOp(Syntax):
    """The same elements, in row-major order, under another shape."""

    name = "tw.reshape"
    input = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def __init__(self, value: SSAValue, shape: Sequence[int]) -> None:
        super().__init__(operands=[value], result_types=[value_type(dtype_of(value), shape)])


@irdl_op_definition
class DotOp(Syntax):
    """`addend + lhs @ rhs`, batched over leading dimensions. Unless `exact`, fp32 operands may be cut to TF32."""

    name = "tw.dot"
    exact = prop_def(BoolAttr)
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    addend = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def __init__(self, lhs: SSAValue, rhs: SSAValue, addend: SSAValue, *, exact: bool) -> None:
        super().__init__(
            operands=[lhs, rhs, addend], properties={"exact": BoolAttr.from_bool(exact)}, result_types=[addend.type]
        )


class CombiningOp(Syntax):
    """Combines its inputs along `axis`, in any bracketing.

    The combiner takes one scalar of each input for the left side, then one of each for the right.
    """

    axis = prop_def(IntegerAttr)
    inputs = var_operand_def(TensorType)
    outputs = var_result_def()
    combiner = region_def("single_block")


@irdl_op_definition
class ReduceOp(CombiningOp):
    """The results lack the axis."""

    name = "tw.reduce"
    traits = traits_def(Pure())

    def __init__(self, inputs: Sequence[SSAValue], axis: int, combiner: Region) -> None:
        shape = [size for dim, size in enumerate(shape_of(inputs[0])) if dim != axis]
        super().__init__(
            operands=[inputs],
            properties={"axis": IntegerAttr(axis, i64)},
            result_types=[[value_type(dtype_of(value), shape) for value in inputs]],
            regions=[combiner],
        )


@irdl_op_definition
class ScanOp(CombiningOp):
    """The results are the inclusive prefixes. With `reverse`, the axis is walked from its end."""

    name = "tw.scan"
    reverse = prop_def(BoolAttr)
    traits = traits_def(Pure())

    def __init__(self, inputs: Sequence[SSAValue], axis: int, combiner: Region, *, reverse: bool) -> None:
        super().__init__(
            operands=[inputs],
            properties={"axis": IntegerAttr(axis, i64), "reverse": BoolAttr.from_bool(reverse)},
            result_types=[[value.type for value in inputs]],
            regions=[combiner],
        )


@irdl_op_definition
class LoadOp(Syntax):
    """`buffer[offsets]` where `mask` holds, and `other` elsewhere."""

    name = "tw.load"
    buffer = operand_def(BufferType)
    offsets = operand_def()
    mask = operand_def()
    other = operand_def()
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    def __init__(self, buffer: SSAValue, offsets: SSAValue, mask: SSAValue, other: SSAValue) -> None:
        super().__init__(operands=[buffer, offsets, mask, other], result_types=[other.type])


@irdl_op_definition
class StoreOp(Syntax):
    """`buffer[offsets] = value` where `mask` holds."""

    name = "tw.store"
    buffer = operand_def(BufferType)
    offsets = operand_def()
    mask = operand_def()
    value = operand_def()
    traits = traits_def(MemoryWriteEffect())

    def __init__(self, buffer: SSAValue, offsets: SSAValue, mask: SSAValue, value: SSAValue) -> None:
        super().__init__(operands=[buffer, offsets, mask, value])


@irdl_op_definition
class AtomicOp(Syntax):
    """Combines `value` into `buffer[offsets]` by a primitive, or by "exchange", and returns what was there.

    "compare_exchange" alone has `expected`, and stores only where memory holds those very bits.
    """

    name = "tw.atomic"
    primitive = prop_def(StringAttr)
    buffer = operand_def(BufferType)
    offsets = operand_def()
    mask = operand_def()
    value = operand_def()
    expected = opt_operand_def()
    result = result_def()
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def __init__(
        self,
        primitive: str,
        buffer: SSAValue,
        offsets: SSAValue,
        mask: SSAValue,
        value: SSAValue,
        expected: SSAValue | None = None,
    ) -> None:
        super().__init__(
            operands=[buffer, offsets, mask, value, expected],
            properties={"primitive": StringAttr(primitive)},
            result_types=[value.type],
        )


@irdl_op_definition
class AssertOp(Syntax):
    """Fails the launch with `text` unless `condition` holds throughout."""

    name = "tw.assert"
    text = prop_def(StringAttr)
    condition = operand_def()
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class PrintOp(Syntax):
    """Prints each element of its inputs after `text`."""

    name = "tw.print"
    text = prop_def(StringAttr)
    hex = prop_def(BoolAttr)
    inputs = var_operand_def()
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class ForOp(Syntax):
    """A loop over Python's `range(start, stop, step)`. The body takes the counter, then the carried values."""

    name = "tw.for"
    start = operand_def()
    stop = operand_def()
    step = operand_def()
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def __init__(
        self, start: SSAValue, stop: SSAValue, step: SSAValue, initial: Sequence[SSAValue], body: Region
    ) -> None:
        super().__init__(
            operands=[start, stop, step, initial], result_types=[[value.type for value in initial]], regions=[body]
        )


@irdl_op_definition
class WhileOp(Syntax):
    """Runs `body` while `condition` yields true. Both regions take the carried values."""

    name = "tw.while"
    initial = var_operand_def()
    outputs = var_result_def()
    condition = region_def("single_block")
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def __init__(self, initial: Sequence[SSAValue], condition: Region, body: Region) -> None:
        types = [value.type for value in initial]
        super().__init__(operands=[initial], result_types=[types], regions=[condition, body])


@irdl_op_definition
class IfOp(Syntax):
    name = "tw.if"
    condition = operand_def(builtin.i1)
    outputs = var_result_def()
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def __init__(self, condition: SSAValue, types: Sequence[Attribute], then: Region, otherwise: Region) -> None:
        super().__init__(operands=[condition], result_types=[types], regions=[then, otherwise])


@irdl_op_definition
class YieldOp(Syntax):
    """Ends every block, and hands its operands to the operation that owns the block."""

    name = "tw.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        super().__init__(operands=[values])


def yielded(region: Region) -> Sequence[SSAValue]:
    last = region.block.last_op
    assert isinstance(last, YieldOp)
    return last.values


TW = Dialect(
    "tw",
    [
        KernelOp,
        ConstantOp,
        ProgramIdOp,
        GridSizeOp,
        IotaOp,
        ApplyOp,
        RearrangeOp,
        ReshapeOp,
        DotOp,
        ReduceOp,
        ScanOp,
        LoadOp,
        StoreOp,
        AtomicOp,
        AssertOp,
        PrintOp,
        ForOp,
        WhileOp,
        IfOp,
        YieldOp,
    ],
    [BufferType],
)
