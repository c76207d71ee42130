"""`linalg.generic`, as element-wise work over its whole iteration space, a reduction, or a matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.frontends.arith import PRIMITIVES
from tilewright.frontends.mlir.parsing import Name, Op
from tilewright.frontends.mlir.tiles import MOST_ELEMENTS, Tile, broadcast, valid, where
from tilewright.frontends.refusal import Refusal
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

RunBody = Callable[[Sequence[Op], dict[Name, SSAValue], SSAValue], Callable[[Name], SSAValue]]
"""Runs scalar operations on whole tiles, given their arguments and which elements count. Returns their values."""


def identity(primitive: str, dtype: DType) -> float | None:
    """The value that leaves any other unchanged, if the primitive is one that a reduction may reorder."""
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    ones = 1 if dtype is DType.BOOL else -1
    values = {"add": 0, "or": 0, "xor": 0, "umax": 0, "mul": 1, "and": ones, "umin": ones}
    return (values | {"max": low, "maximum": low, "min": high, "minimum": high}).get(primitive)


@dataclass
class _Operand:
    value: SSAValue
    dims: list[int]
    """The loop that each of the value's dimensions follows."""


class Generic:
    def __init__(self, build: Builder, op: Op, tiles: Sequence[Tile], run_body: RunBody) -> None:
        self.build, self.body, self.run_body = build, op.regions[0], run_body
        kinds = op.attributes["iterator_types"]
        self.reduced = [dim for dim, kind in enumerate(kinds) if "reduction" in kind]
        self.shape = [1] * len(kinds)
        self.sizes = [build.constant(1, DType.I32)] * len(kinds)
        maps = op.attributes["indexing_maps"]
        self.operands = {
            arg: self._operand(tile, each) for arg, tile, each in zip(self.body.args, tiles, maps, strict=True)
        }
        count = len(self.body.yields)
        self.outputs = list(
            zip(self.body.args[len(tiles) - count :], tiles[len(tiles) - count :], self.body.yields, strict=True)
        )

    def _operand(self, tile: Tile, results: Sequence[str]) -> _Operand:
        shape, dims = shape_of(tile.value), []
        for result, size, extent in zip(results, shape, tile.sizes, strict=True):
            if result == "0" and size == 1:
                continue
            if not result.removeprefix("d").isdecimal() or result[0] != "d" or int(result[1:]) in dims:
                raise Refusal(f"the index `{result}` in an indexing map", "index each dimension by a loop of its own")
            dims.append(dim := int(result[1:]))
            if size > 1 and self.shape[dim] not in (1, size):
                raise Refusal(f"a loop over tiles of {size} and of {self.shape[dim]} elements", "give both one size")
            if size >= self.shape[dim]:
                self.shape[dim], self.sizes[dim] = size, extent
        kept = [size for size, result in zip(shape, results, strict=True) if result != "0"]
        return _Operand(self.build.reshape(tile.value, kept), dims)

    def results(self, wanted: Sequence[bool]) -> list[Tile | None]:
        """A reduction's results that are not wanted, such as the index beside a maximum, are left out."""
        if self.reduced and self.outputs:
            if any(op.name in ("memref.store", "memref.atomic_rmw", "cf.assert") for op in self.body.walk()):
                raise Refusal("a reduction with effects", "move them to an operation of their own")
            return [
                self._reduce(*output) if needed else None for output, needed in zip(self.outputs, wanted, strict=True)
            ]
        values = self._evaluate(self.body.ops[:-1])
        return [
            self._as_output(values(result), range(len(self.shape)), arg, tile) for arg, tile, result in self.outputs
        ]

    def _evaluate(self, ops: Sequence[Op]) -> Callable[[Name], SSAValue]:
        build = self.build
        if math.prod(self.shape) > MOST_ELEMENTS:
            raise Refusal(f"an iteration space of more than {MOST_ELEMENTS:,} points", "tile it")
        known = {arg: build.rearrange(each.value, each.dims, self.shape) for arg, each in self.operands.items()}
        for op in (op for op in self.body.walk() if op.name == "linalg.index"):
            known[op.results[0]] = build.iota(self.shape, op.attributes["dim"])
        values = self.run_body(ops, known, valid(build, self.sizes, self.shape))
        return lambda name: broadcast(build, values(name), self.shape)

    def _as_output(self, value: SSAValue, dims: Sequence[int], arg: Name, initial: Tile) -> Tile:
        """Give a value whose dimensions follow `dims` the order, and the dimensions of size 1, of an output."""
        order = self.operands[arg].dims
        if sorted(order) != sorted(dims):
            raise Refusal("an output that does not follow every parallel loop", "make the other loops reductions")
        value = self.build.rearrange(value, [order.index(dim) for dim in dims], [self.shape[dim] for dim in order])
        if len(order) == len(initial.sizes):
            return Tile(value, tuple(self.sizes[dim] for dim in order))
        return Tile(self.build.reshape(value, shape_of(initial.value)), initial.sizes)

    def _reduce(self, arg: Name, initial: Tile, result: Name) -> Tile:
        build, step = self.build, result.definer
        primitive = PRIMITIVES.get(step.name, "") if step else ""
        neutral = identity(primitive, result.dtype)
        if step is None or neutral is None or step.operands.count(arg) != 1:
            raise Refusal("this reduction", "combine the output with one value, by a sum, a product, `min` or `max`")
        term = step.operands[1 - step.operands.index(arg)]
        needed = self._slice(term)
        if any(name is output for op in needed for name in op.operands for output, *_ in self.outputs):
            raise Refusal("a reduction whose terms depend on its result", "write it as an `scf.for`")
        kept = [dim for dim in range(len(self.shape)) if dim not in self.reduced]
        if primitive == "add" and (product := self._contract(term, arg)):
            return self._as_output(*product, arg, initial)
        value = where(build, valid(build, self.sizes, self.shape, self.reduced), self._evaluate(needed)(term), neutral)
        for dim in reversed(self.reduced):
            value = build.reduce(primitive, value, dim)
        reduced = self._as_output(value, kept, arg, initial)
        return Tile(
            build.apply(primitive, broadcast(build, initial.value, shape_of(reduced.value)), reduced.value),
            reduced.sizes,
        )

    def _slice(self, name: Name) -> list[Op]:
        """The body's operations that a value needs, in order."""
        names, ops = {name}, []
        for op in reversed(self.body.ops):
            if names.intersection(op.results):
                ops.append(op)
                names.update(op.operands, *(inner.operands for region in op.regions for inner in region.walk()))
        return ops[::-1]

    def _factor(self, name: Name) -> _Operand | None:
        """The input that a factor is, but for widening that a product does by itself."""
        while name.definer and name.definer.name in ("arith.extf", "arith.extsi"):
            name = name.definer.operands[0]
        return self.operands.get(name)

    def _contract(self, term: Name, arg: Name) -> tuple[SSAValue, list[int]] | None:
        """`output += a * b` as one batched product, with the loops that its dimensions follow."""
        if term.definer is None or PRIMITIVES.get(term.definer.name) != "mul" or term.dtype is DType.BOOL:
            return None
        (a, b), output = map(self._factor, term.definer.operands), self.operands[arg]
        if a is None or b is None or dtype_of(a.value) != dtype_of(b.value) or dtype_of(a.value) is DType.BOOL:
            return None
        batch = [dim for dim in output.dims if dim in a.dims and dim in b.dims]
        rows, columns = ([dim for dim in output.dims if dim in each.dims and dim not in batch] for each in (a, b))
        fits = {*batch, *rows, *self.reduced} == set(a.dims) and {*batch, *self.reduced, *columns} == set(b.dims)
        if not (fits and rows and columns and len(batch + rows + columns) == len(output.dims)):
            return None
        operands = self._matrices(a, batch, rows, self.reduced), self._matrices(b, batch, self.reduced, columns)
        dot = tw.DotOp(
            *operands, self._matrices(output, batch, rows, columns), exact=dtype_of(a.value).numpy.itemsize > 2
        )
        dims = batch + rows + columns
        return self.build.reshape(self.build.insert(dot).result, [self.shape[dim] for dim in dims]), dims

    def _matrices(self, operand: _Operand, batch: list[int], rows: list[int], columns: list[int]) -> SSAValue:
        build, order = self.build, batch + rows + columns
        shape = [self.shape[dim] for dim in order]
        value = build.rearrange(operand.value, [order.index(dim) for dim in operand.dims], shape)
        summed = [place for place, dim in enumerate(order) if dim in self.reduced]
        value = where(build, valid(build, [self.sizes[dim] for dim in order], shape, summed), value, 0)
        sides = [math.prod(self.shape[dim] for dim in dims) for dims in (rows, columns)]
        return build.reshape(value, [*shape[: len(batch)], *sides])
