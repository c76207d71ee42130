"""Which dimensions of a kernel's tiles are the same axis.

Dimensions that an operation lines up share a lane, unless that would give one value the same lane twice, as in
`x[:, None] - x[None, :]`. Constants and index arithmetic take whatever lanes their users have, so they join nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.dialect import shape_of, yielded

Dims = tuple[int | None, ...]
"""A lane for each dimension, or None where the value repeats or is free to take any."""


class Lanes:
    def __init__(self, kernel: tw.KernelOp) -> None:
        self.sizes: list[int] = []
        self._parent: list[int] = []
        self._apart: list[set[int]] = []
        self._dims: dict[SSAValue, Dims] = {}
        self._own: dict[Operation | SSAValue, Dims] = {}
        self._visit_all(kernel.body.block.ops)

    def of(self, owner: Operation | SSAValue) -> Dims:
        """The lanes of a loop's carried value, or of all that an access, a dot, a reduction or a scan ranges over.

        A dot's lanes are its result's, then the one that it sums over. A dimension of size 1 has none.
        """
        return tuple(lane if lane is None else self._find(lane) for lane in self._own[owner])

    def _find(self, lane: int) -> int:
        while self._parent[lane] != lane:
            lane = self._parent[lane]
        return lane

    def _fresh(self, shape: Sequence[int], needed: Iterable[bool]) -> Dims:
        dims: list[int | None] = []
        for size, wanted in zip(shape, needed, strict=True):
            dims.append(len(self.sizes) if wanted and size > 1 else None)
            if dims[-1] is not None:
                self._parent.append(len(self.sizes))
                self.sizes.append(size)
                self._apart.append(set())
        for lane in dims:
            if lane is not None:
                self._apart[lane] = {other for other in dims if other not in (lane, None)}
        return tuple(dims)

    def _join(self, dims: Dims, *values: SSAValue) -> None:
        for value in values:
            for ours, theirs in zip(dims, self._get(value), strict=True):
                if ours is None or theirs is None:
                    continue
                new, old = self._find(ours), self._find(theirs)
                if new != old and all(self._find(other) != old for other in self._apart[new]):
                    self._parent[new] = old
                    self._apart[old] |= self._apart[new]

    def _get(self, value: SSAValue) -> Dims:
        return self._dims.get(value, (None,) * len(shape_of(value)))

    def _claim(self, owner: Operation | SSAValue, shape: Sequence[int]) -> Dims:
        self._own[owner] = self._fresh(shape, [True] * len(shape))
        return self._own[owner]

    def _line_up(self, result: SSAValue, operands: Sequence[SSAValue]) -> None:
        needed = (any(lane is not None for lane in lanes) for lanes in zip(*map(self._get, operands), strict=True))
        self._dims[result] = self._fresh(shape_of(result), needed)
        self._join(self._dims[result], *operands)

    def _visit_all(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self._visit(op)

    def _visit(self, op: Operation) -> None:
        match op:
            case tw.ApplyOp() if shape_of(op.result):
                self._line_up(op.result, op.inputs)
            case tw.RearrangeOp():
                placed = dict(zip(op.dims.get_values(), self._get(op.input), strict=True))
                self._dims[op.result] = tuple(map(placed.get, range(len(shape_of(op.result)))))
            case tw.ReshapeOp():
                before, after = shape_of(op.input), shape_of(op.result)
                if [size for size in before if size > 1] == [size for size in after if size > 1]:
                    kept = (lane for lane, size in zip(self._get(op.input), before, strict=True) if size > 1)
                    self._dims[op.result] = tuple(next(kept) if size > 1 else None for size in after)
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                dims = self._claim(op, shape_of(op.offsets))
                self._join(dims, *reversed(op.operands[1:]))
                self._dims.update(dict.fromkeys(op.results, dims))
            case tw.DotOp():
                *batch, m, n, k = self._claim(op, (*shape_of(op.result), shape_of(op.lhs)[-1]))
                self._dims[op.result] = (*batch, m, n)
                self._join((*batch, m, n), op.addend)
                self._join((*batch, m, k), op.lhs)
                self._join((*batch, k, n), op.rhs)
            case tw.AssertOp() | tw.PrintOp() if op.operands:
                self._join(self._claim(op, shape_of(op.operands[0])), *op.operands)
            case tw.CombiningOp():
                dims, axis = self._claim(op, shape_of(op.inputs[0])), op.axis.value.data
                self._join(dims, *op.inputs)
                kept_dims = dims if isinstance(op, tw.ScanOp) else dims[:axis] + dims[axis + 1 :]
                self._dims.update(dict.fromkeys(op.outputs, kept_dims))
            case tw.ForOp():
                carried = op.body.block.args[1:]
                for value, initial, output in zip(carried, op.initial, op.outputs, strict=True):
                    self._dims[value] = self._dims[output] = self._claim(value, shape_of(value))
                    self._join(self._dims[value], initial)
                self._visit_all(op.body.block.ops)
                for value, following in zip(carried, yielded(op.body), strict=True):
                    self._join(self._dims[value], following)
            case tw.IfOp():
                self._visit_all([*op.then.block.ops, *op.otherwise.block.ops])
                for output, *sides in zip(op.outputs, yielded(op.then), yielded(op.otherwise), strict=True):
                    self._line_up(output, sides)
