"""Reads a tile of offsets as a fixed pattern plus multiples of scalars, to tell which accesses touch the same place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import Array
from tilewright.ir.interpreter import rearranged
from tilewright.ir.primitives import evaluate


@dataclass(frozen=True, eq=False)
class Offsets:
    pattern: Array
    terms: dict[SSAValue, int]
    """Scalars, each with its factor."""

    @property
    def is_injective(self) -> bool:
        return len(np.unique(self.pattern)) == self.pattern.size

    def is_same(self, other: Offsets) -> bool:
        return self.terms == other.terms and np.array_equal(self.pattern, other.pattern)

    def is_apart(self, other: Offsets) -> bool:
        return self.terms == other.terms and not np.isin(self.pattern, other.pattern).any()

    def times(self, factor: int) -> Offsets:
        return Offsets(self.pattern * factor, {value: own * factor for value, own in self.terms.items() if factor})

    def plus(self, other: Offsets) -> Offsets:
        factors = {value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in self.terms | other.terms}
        return Offsets(self.pattern + other.pattern, {value: factor for value, factor in factors.items() if factor})


class OffsetReader(dict[SSAValue, Offsets | None]):
    """Gives None for a tile that has no such form."""

    def __missing__(self, value: SSAValue) -> Offsets | None:
        found = None if tw.dtype_of(value).is_float else self._read(value)
        self[value] = found or (None if tw.shape_of(value) else Offsets(np.zeros((), np.int64), {value: 1}))
        return self[value]

    def _read(self, value: SSAValue) -> Offsets | None:
        shape = tw.shape_of(value)
        match op := value.owner:
            case tw.ConstantOp():
                return Offsets(np.full(shape, op.number, np.int64), {})
            case tw.IotaOp():
                return Offsets(np.arange(shape[0]), {})
            case tw.ReshapeOp() if inner := self[op.input]:
                return Offsets(inner.pattern.reshape(shape), inner.terms)
            case tw.RearrangeOp() if inner := self[op.input]:
                moved = rearranged(np.asarray(inner.pattern)[None], op.dims.get_values(), len(shape))[0]
                return Offsets(np.broadcast_to(moved, shape), inner.terms)
            case tw.ApplyOp() if not tw.dtype_of(op.inputs[0]).is_float:
                parts = [part for each in op.inputs if (part := self[each])]
                return _apply(op, parts) if len(parts) == len(op.inputs) else None
        return None


def _apply(op: tw.ApplyOp, parts: list[Offsets]) -> Offsets | None:
    name, dtype, source = op.primitive.data, tw.dtype_of(op.result), tw.dtype_of(op.inputs[0])
    if not any(part.terms for part in parts):
        arrays = [part.pattern.astype(tw.dtype_of(each).numpy) for part, each in zip(parts, op.inputs, strict=True)]
        return Offsets(evaluate(name, arrays, dtype).astype(np.int64), {})
    if dtype.numpy.itemsize < 4:
        return None
    if name == "cast" and dtype.numpy.itemsize >= source.numpy.itemsize:
        return parts[0]
    if name in ("add", "sub"):
        return parts[0].plus(parts[1].times(1 if name == "add" else -1))
    for scaled, factor in (parts, parts[::-1]) if name == "mul" else ():
        if not factor.terms and factor.pattern.min() == factor.pattern.max():
            return scaled.times(int(factor.pattern.min()))
    return None
