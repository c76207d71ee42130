"""Builds `tw` operations at one place and source line, folding what is plain at sight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import LocationAttr, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import COMPARISONS, evaluate

Operand = SSAValue | float
"""A number stands for a constant of the other operands' type and shape."""

_Op = TypeVar("_Op", bound=Operation)
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def constant_of(value: SSAValue) -> float | None:
    return value.owner.number if isinstance(value.owner, tw.ConstantOp) else None


@dataclass
class Builder:
    """Adds operations to `block`: ahead of `before`, or else at its end."""

    block: Block
    location: LocationAttr
    before: Operation | None = None

    @staticmethod
    def ahead_of(op: Operation, location: LocationAttr) -> Builder:
        assert op.parent is not None
        return Builder(op.parent, location, op)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        saved = self.block, self.location, self.before
        self.block, self.before = block, None
        try:
            yield
        finally:
            self.block, self.location, self.before = saved

    def insert(self, op: _Op) -> _Op:
        op.location = self.location
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    def constant(self, number: float, dtype: DType, shape: Sequence[int] = ()) -> SSAValue:
        return self.insert(tw.ConstantOp(number, dtype, shape)).result

    def apply(self, primitive: str, *operands: Operand, dtype: DType | None = None) -> SSAValue:
        """Apply a primitive. Only a conversion needs `dtype`."""
        like = next(operand for operand in reversed(operands) if isinstance(operand, SSAValue))
        kind, shape = dtype_of(like), shape_of(like)
        inputs = [each if isinstance(each, SSAValue) else self.constant(each, kind, shape) for each in operands]
        dtype = dtype or (DType.BOOL if primitive in COMPARISONS else kind)
        if primitive == "select" and (choice := constant_of(inputs[0])) is not None:
            return inputs[1 if choice else 2]
        folded = None if kind.is_float or dtype.is_float else self._fold_integers(primitive, inputs, dtype)
        return folded or self.insert(tw.ApplyOp(primitive, inputs, dtype)).result

    def cast(self, value: SSAValue, dtype: DType, primitive: str = "cast") -> SSAValue:
        return value if dtype_of(value) == dtype else self.apply(primitive, value, dtype=dtype)

    def rearrange(self, value: SSAValue, dims: Sequence[int], shape: Sequence[int]) -> SSAValue:
        if (number := constant_of(value)) is not None:
            return self.constant(number, dtype_of(value), shape)
        if isinstance(inner := value.owner, tw.RearrangeOp):
            value, dims = inner.input, [dims[dim] for dim in inner.dims.get_values()]
        if shape_of(value) == tuple(shape) and list(dims) == sorted(dims):
            return value
        return self.insert(tw.RearrangeOp(value, dims, shape)).result

    def splat(self, scalar: SSAValue, shape: Sequence[int]) -> SSAValue:
        return self.rearrange(scalar, (), shape)

    def reshape(self, value: SSAValue, shape: Sequence[int]) -> SSAValue:
        if (number := constant_of(value)) is not None:
            return self.constant(number, dtype_of(value), shape)
        return value if shape_of(value) == tuple(shape) else self.insert(tw.ReshapeOp(value, shape)).result

    def iota(self, shape: Sequence[int], axis: int = 0) -> SSAValue:
        """Each element's index along one axis."""
        return self.rearrange(self.insert(tw.IotaOp(shape[axis])).result, [axis], shape)

    def stack(self, parts: Sequence[SSAValue], dim: int) -> SSAValue:
        """Tiles of one shape, along a new dimension."""
        own = shape_of(parts[0])
        shape, others = (*own[:dim], len(parts), *own[dim:]), [each + (each >= dim) for each in range(len(own))]
        stacked, *rest = (self.rearrange(part, others, shape) for part in parts)
        for place, part in enumerate(rest, 1):
            stacked = self.apply("select", self.apply("eq", self.iota(shape, dim), place), part, stacked)
        return stacked

    def reduce(self, primitive: str, value: SSAValue, axis: int) -> SSAValue:
        combiner = Block(arg_types=[tw.value_type(dtype_of(value))] * 2)
        with self.inside(combiner):
            self.insert(tw.YieldOp([self.apply(primitive, *combiner.args)]))
        return self.insert(tw.ReduceOp([value], axis, Region(combiner))).outputs[0]

    def require(self, holds: SSAValue, text: str) -> None:
        """Fail the launch unless a condition holds throughout."""
        if not constant_of(holds):
            self.insert(tw.AssertOp(operands=[holds], properties={"text": StringAttr(text)}))

    def _fold_integers(self, primitive: str, inputs: Sequence[SSAValue], dtype: DType) -> SSAValue | None:
        numbers = [constant_of(value) for value in inputs]
        if None not in numbers:
            arrays = [np.array(n).astype(dtype_of(value).numpy) for n, value in zip(numbers, inputs, strict=True)]
            return self.constant(evaluate(primitive, arrays, dtype).item(), dtype, shape_of(inputs[0]))
        if primitive == "and" and 0 in numbers:
            return inputs[numbers.index(0)]
        identity = 1 if primitive == "and" and dtype is DType.BOOL else _RIGHT_IDENTITY.get(primitive)
        if identity is not None and numbers[1] == identity:
            return inputs[0]
        if identity is not None and numbers[0] == identity and primitive in ("add", "mul", "and"):
            return inputs[1]
        return None
