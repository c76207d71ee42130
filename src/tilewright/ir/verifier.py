"""The rules of well-formed kernel IR. Whatever passes them, the interpreter can run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.diagnostics import suggest
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, shape_of, value_type
from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import COMPARISONS, CONVERSIONS, PRIMITIVES
from tilewright.ir.tle import dialect as tle

_ATOMICS = ("add", "and", "or", "xor", "min", "max", "umin", "umax", "exchange", "compare_exchange")
_ON_INTEGERS = {"and", "or", "xor", "shl", "shr", *(name for name in PRIMITIVES if name.startswith("u"))}
_BOOL = value_type(DType.BOOL)


class InvalidIR(Exception):
    def __init__(self, op: Operation, problem: str, hint: str | None = None) -> None:
        super().__init__(f"`{op.name}` {problem}")
        self.op, self.hint = op, hint


def verify(root: Operation) -> None:
    """Raise `InvalidIR` for the first fault in a kernel, or in a module of kernels."""
    for kernel in root.ops if isinstance(root, ModuleOp) else [root]:
        _require(kernel, isinstance(kernel, tw.KernelOp), "must be inside a `tw.kernel`")
        _verify(kernel, set())


def _require(op: Operation, holds: bool, problem: str) -> None:
    if not holds:
        raise InvalidIR(op, problem)


def _verify(op: Operation, scope: set[SSAValue]) -> None:
    _require(op, scope.issuperset(op.operands), "uses a value that is not defined before it")
    for region in op.regions:
        ends = len(region.blocks) == 1 and isinstance(region.block.last_op, tw.YieldOp)
        _require(op, ends, "needs each region to be one block that ends in `tw.yield`")
    for value in (*op.results, *(argument for region in op.regions for argument in region.block.args)):
        _verify_type(op, value)
    try:
        op.verify(verify_nested_ops=False)
    except VerifyException as error:
        raise InvalidIR(op, f"is malformed: {str(error).strip().splitlines()[0]}") from None
    for region in op.regions:
        inner = scope | set(region.block.args)
        for nested in region.block.ops:
            _require(nested, not isinstance(nested, tw.KernelOp | ModuleOp), "cannot be inside a kernel")
            _verify(nested, inner)
            inner.update(nested.results)
    for place, operand in enumerate(op.operands):
        accessed = place == 0 and isinstance(op, tle.Access | tle.RemoteOp | tle.PipeOp | tle.WaitOp)
        _require(op, accessed or not isinstance(operand.type, tw.BufferType), "cannot take a buffer there")
    _verify_meaning(op)


def _verify_type(op: Operation, value: SSAValue) -> None:
    try:
        dtype, shape = dtype_of(value), shape_of(value)
    except KeyError:
        raise InvalidIR(op, f"has the type {value.type}", f"elements are one of {', '.join(DType)}") from None
    if isinstance(op, tw.KernelOp):
        _require(op, not isinstance(value.type, TensorType), "takes only buffers and scalars")
    elif not isinstance(op, tle.AllocOp | tle.RemoteOp):
        plain = min(shape, default=1) > 0 and value.type == value_type(dtype, shape)
        _require(op, plain, f"has the type {value.type}, which is neither a scalar nor a tile")


def _expect(op: Operation, what: str, values: Sequence[SSAValue], types: Iterable[Attribute]) -> None:
    found, wanted = [value.type for value in values], list(types)
    if found != wanted:
        raise InvalidIR(op, f"needs {what} of ({', '.join(map(str, wanted))}), not ({', '.join(map(str, found))})")


def _expect_region(op: Operation, region: Region, takes: Iterable[Attribute], gives: Iterable[Attribute]) -> None:
    _expect(op, "region arguments", region.block.args, takes)
    _expect(op, "a yield", tw.yielded(region), gives)


def _is_integer(value: SSAValue) -> bool:
    return not dtype_of(value).is_float and dtype_of(value) is not DType.BOOL


def _verify_meaning(op: Operation) -> None:
    match op:
        case tw.KernelOp():
            names = [name.data for name in op.parameters]
            _require(op, len(set(names)) == len(names) == len(op.body.block.args), "needs one name for each parameter")
            _expect(op, "a yield", tw.yielded(op.body), [])
        case tw.ConstantOp() if not (dtype := dtype_of(op.result)).is_float:
            low, high = dtype.limits
            _require(op, isinstance(op.number, int) and low <= op.number <= high, f"{op.number} is not an {dtype}")
        case tw.ProgramIdOp() | tw.GridSizeOp():
            _require(op, 0 <= op.axis.value.data < 3, "needs an axis of 0, 1 or 2")
        case tw.IotaOp():
            _expect(op, "a result", op.results, [value_type(DType.I32, shape_of(op.result)[:1])])
        case tw.ApplyOp():
            _verify_apply(op)
        case tw.RearrangeOp():
            dims, source, shape = op.dims.get_values(), shape_of(op.input), shape_of(op.result)
            distinct = len(source) == len(dims) == len(set(dims) & set(range(len(shape))))
            fits = distinct and all(size in (1, shape[dim]) for dim, size in zip(dims, source, strict=True))
            _require(op, fits, f"cannot place {op.input.type} along dimensions {list(dims)} of {op.result.type}")
            _expect(op, "a result", op.results, [value_type(dtype_of(op.input), shape)])
        case tw.ReshapeOp():
            same = math.prod(shape_of(op.input)) == math.prod(shape_of(op.result))
            _require(op, same, f"cannot make {op.result.type} from {op.input.type}")
            _expect(op, "a result", op.results, [value_type(dtype_of(op.input), shape_of(op.result))])
        case tw.DotOp():
            lhs, rhs = shape_of(op.lhs), shape_of(op.rhs)
            fits = len(lhs) == len(rhs) >= 2 and (*lhs[:-2], lhs[-1]) == rhs[:-1]
            alike = len({dtype_of(operand).is_float for operand in op.operands}) == 1
            _require(op, fits and alike, f"cannot multiply {op.lhs.type} by {op.rhs.type} into {op.addend.type}")
            product = value_type(dtype_of(op.addend), (*lhs[:-1], rhs[-1]))
            _expect(op, "an addend and a result", [op.addend, op.result], [product, product])
        case tw.CombiningOp():
            _verify_combining(op)
        case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
            _verify_access(op)
        case tw.ForOp():
            _require(op, _is_integer(op.start) and not shape_of(op.start), "needs integer scalars as bounds")
            _expect(op, "operands", op.operands, [*[op.start.type] * 3, *op.result_types])
            _expect_region(op, op.body, [op.start.type, *op.result_types], op.result_types)
        case tw.WhileOp():
            _expect(op, "operands", op.operands, op.result_types)
            _expect_region(op, op.condition, op.result_types, [_BOOL])
            _expect_region(op, op.body, op.result_types, op.result_types)
        case tw.IfOp():
            for region in op.regions:
                _expect_region(op, region, [], op.result_types)
        case tw.AssertOp():
            _expect(op, "a condition", op.operands, [value_type(DType.BOOL, shape_of(op.condition))])


def _verify_primitive(op: tw.ApplyOp | tw.AtomicOp, names: Iterable[str]) -> str:
    if (name := op.primitive.data) not in names:
        raise InvalidIR(op, f"has no primitive `{name}`", suggest(name, names))
    on_floats = bool(op.operands) and dtype_of(op.operands[-1]).is_float
    _require(op, not (on_floats and name in _ON_INTEGERS), f"{name} needs integers")
    return name


def _verify_apply(op: tw.ApplyOp) -> None:
    name = _verify_primitive(op, PRIMITIVES)
    arity = PRIMITIVES[name].arity
    _require(op, len(op.inputs) == arity, f"{name} takes {arity} operands, not {len(op.inputs)}")
    last = op.inputs[-1]
    truth = value_type(DType.BOOL, shape_of(last))
    _expect(op, "operands", op.inputs, [truth, last.type, last.type] if name == "select" else [last.type] * arity)
    result = dtype_of(op.result) if name in CONVERSIONS else DType.BOOL if name in COMPARISONS else dtype_of(last)
    _expect(op, "a result", op.results, [value_type(result, shape_of(last))])
    _require(op, name != "bitcast" or result.numpy.itemsize == dtype_of(last).numpy.itemsize, "bitcast keeps the width")
    _require(op, name not in ("sub", "neg") or result is not DType.BOOL, f"{name} does not apply to i1")


def _verify_combining(op: tw.CombiningOp) -> None:
    shapes, axis = {shape_of(value) for value in op.inputs}, op.axis.value.data
    _require(op, len(shapes) == 1, "needs inputs of one shape")
    shape = shapes.pop()
    _require(op, 0 <= axis < len(shape), f"has no axis {axis} in its inputs")
    kept = shape if isinstance(op, tw.ScanOp) else shape[:axis] + shape[axis + 1 :]
    _expect(op, "results", op.results, [value_type(dtype_of(value), kept) for value in op.inputs])
    scalars = [value_type(dtype_of(value)) for value in op.inputs]
    _expect_region(op, op.combiner, scalars * 2, scalars)
    for inner in op.combiner.walk():
        effects = inner.has_trait(MemoryReadEffect) or inner.has_trait(MemoryWriteEffect)
        _require(inner, not effects, "cannot be inside a combiner")


def _verify_access(op: tw.LoadOp | tw.StoreOp | tw.AtomicOp) -> None:
    shape, values = shape_of(op.offsets), [*op.operands[3:], *op.results]
    _require(op, _is_integer(op.offsets), "needs integer offsets")
    _expect(op, "a mask", [op.mask], [value_type(DType.BOOL, shape)])
    _expect(op, "values", values, [value_type(dtype_of(op.buffer), shape)] * len(values))
    if isinstance(op, tw.AtomicOp):
        compares = _verify_primitive(op, _ATOMICS) == "compare_exchange"
        _require(op, compares == (op.expected is not None), "takes an expected value for compare_exchange alone")
