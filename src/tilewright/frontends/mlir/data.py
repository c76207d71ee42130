"""Translates the operations on tensors and memrefs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from tilewright.frontends.mlir import tiles
from tilewright.frontends.mlir.parsing import DYNAMIC, Name, Op
from tilewright.frontends.mlir.tiles import Local, Tile, View
from tilewright.frontends.refusal import Refusal
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import shape_of
from tilewright.ir.dtypes import DType

Value = SSAValue | Tile | View | Local
_UNCHANGED = ("memref.cast", "tensor.cast", "memref.assume_alignment")
_ATOMICS = ("add", "add", "and", "exchange", "", "max", "max", "umax", "", "min", "min", "umin", "", "", "or", "xor")
"""By MLIR's number for each kind."""


@dataclass
class Data:
    build: Builder
    values: dict[Name, Value] = field(default_factory=dict)
    cells: dict[Name, Tile] = field(default_factory=dict)
    """What each local memref holds."""
    mask: SSAValue | None = None
    """In the body of a `linalg.generic`, where each scalar is a whole tile: the elements that have effects."""

    def scalar(self, name: Name) -> SSAValue:
        value = self.values[name]
        assert isinstance(value, SSAValue)
        return value

    def read(self, value: Value, shape: Sequence[int] | None = None) -> Tile:
        if isinstance(value, View):
            return tiles.load(self.build, value, shape)
        if isinstance(value, Local):
            return Tile(self.cells[value.cell].value, value.sizes)
        return value if isinstance(value, Tile) else Tile(value, ())

    def write(self, target: Value, source: Value) -> None:
        if isinstance(target, View):
            tiles.store(self.build, target, self.read(source))
            return
        assert isinstance(target, Local)
        old = self.cells[target.cell]
        self.cells[target.cell] = self._overlay(old, source, target.sizes)

    def _overlay(self, old: Tile, source: Value, sizes: Sequence[SSAValue]) -> Tile:
        """A tile with its leading corner replaced."""
        shape = shape_of(old.value)
        new = tiles.broadcast(self.build, self.read(source, shape).value, shape)
        smaller = [dim for dim, size in enumerate(sizes) if size is not old.sizes[dim]]
        return replace(
            old, value=tiles.where(self.build, tiles.valid(self.build, sizes, shape, smaller), new, old.value)
        )

    def _numbers(self, fixed: Sequence[int], operands: Sequence[Name]) -> tuple[SSAValue, ...]:
        rest = iter(operands)
        return tuple(self.scalar(next(rest)) if n == DYNAMIC else self.build.constant(n, DType.I32) for n in fixed)

    def _slicing(self, op: Op) -> list[tuple[SSAValue, ...]]:
        """The offsets, the sizes and the strides."""
        names = zip(("offsets", "sizes", "strides"), op.groups[-3:], strict=True)
        return [self._numbers(op.attributes[f"static_{name}"], operands) for name, operands in names]

    def translate_data(self, op: Op, operands: list[Value]) -> Value | None:
        build, result = self.build, op.results[0] if op.results else Name("index")
        match op.name.partition(".")[2], operands:
            case _, [value] if op.name in _UNCHANGED:
                return value
            case "empty" | "alloc" | "alloca" | "alloc_tensor", _:
                sizes = self._numbers(result.shape or (), op.operands)
                blank = Tile(build.constant(0, result.dtype, tiles.capacity(sizes)), sizes)
                return blank if result.kind == "tensor" else self._local(result, blank)
            case "splat", [SSAValue() as value, *_]:
                sizes = self._numbers(result.shape or (), op.operands[1:])
                return Tile(build.splat(value, tiles.capacity(sizes)), sizes)
            case "dim", [Tile() | View() | Local() as whole, SSAValue() as dim] if _is_below(dim, len(whole.sizes)):
                return whole.sizes[int(constant_of(dim) or 0)]
            case "subview" | "extract_slice", [source, *_]:
                return self._slice(op, source)
            case "insert_slice", [Tile() as source, Tile() as whole, *_]:
                return self._overlay(whole, source, self._corner(op, len(source.sizes)))
            case "reinterpret_cast", [View() as view, *_]:
                (offset,), sizes, strides = self._slicing(op)
                return View(view.buffer, offset, sizes, strides)
            case "to_tensor", [source]:
                return self.read(source)
            case "to_buffer", [Tile() as tile]:
                return self._local(result, tile)
            case "materialize_in_destination", [source, Tile()]:
                return source
            case "copy" | "materialize_in_destination", [source, target]:
                self.write(target, source)
            case "collapse_shape" | "expand_shape" | "reshape", [Tile() as tile, *_]:
                return self._reshape(op, tile)
            case "extract", [Tile() as tile, *_] if math.prod(shape_of(tile.value)) == 1:
                return build.reshape(tile.value, ())
            case "from_elements", [SSAValue() as value]:
                return tiles.whole(build, build.splat(value, result.shape or ()))
            case "load", [View() as view, *_]:
                offsets, mask = self._element(view, op.operands[1:])
                return build.insert(
                    tw.LoadOp(view.buffer, offsets, mask, build.constant(0, result.dtype, shape_of(mask)))
                ).result
            case "store" | "atomic_rmw", [SSAValue() as value, View() as view, *_]:
                return self._update(op, view, value)
            case "dealloc", _:
                pass
            case _:
                raise Refusal(f"`{op.name}`", "docs/mlir.md lists the operations that are, and on what")
        return None

    def _local(self, name: Name, tile: Tile) -> Local:
        self.cells[name] = tile
        return Local(name, tile.sizes)

    def _element(self, view: View, indices: Sequence[Name]) -> tuple[SSAValue, SSAValue]:
        build, mask = self.build, self.mask or self.build.constant(1, DType.BOOL)
        offsets = build.splat(view.offset, shape_of(mask))
        for index, stride in zip(indices, view.strides, strict=True):
            factors = (tiles.broadcast(build, each, shape_of(mask)) for each in (self.scalar(index), stride))
            offsets = build.apply("add", offsets, build.apply("mul", *factors))
        return offsets, mask

    def _update(self, op: Op, view: View, value: SSAValue) -> SSAValue | None:
        offsets, mask = self._element(view, op.operands[2:])
        value = tiles.broadcast(self.build, value, shape_of(mask))
        if not op.results:
            self.build.insert(tw.StoreOp(view.buffer, offsets, mask, value))
            return None
        if not (primitive := _ATOMICS[op.attributes["kind"]]):
            raise Refusal("this kind of `memref.atomic_rmw`", "use a sum, a logical operation, `maxnumf` or `minnumf`")
        return self.build.insert(tw.AtomicOp(primitive, view.buffer, offsets, mask, value)).result

    def _corner(self, op: Op, rank: int) -> tuple[SSAValue, ...]:
        offsets, sizes, strides = self._slicing(op)
        if len(sizes) != rank or any(
            constant_of(o) != 0 or constant_of(s) != 1 for o, s in zip(offsets, strides, strict=True)
        ):
            raise Refusal("a slice of a tile other than its leading corner", "take a `memref.subview` of the argument")
        return sizes

    def _slice(self, op: Op, source: Value) -> Value:
        build, wanted = self.build, list(op.results[0].shape or ())
        if not isinstance(source, View):
            assert isinstance(source, Tile | Local)
            return replace(source, sizes=self._corner(op, len(wanted)))
        offset = source.offset
        kept: list[tuple[SSAValue, SSAValue]] = []
        for start, size, step, stride, fixed in zip(
            *self._slicing(op), source.strides, op.attributes["static_sizes"], strict=True
        ):
            offset = build.apply("add", offset, build.apply("mul", start, stride))
            if wanted[len(kept) : len(kept) + 1] == [fixed]:
                kept.append((size, build.apply("mul", stride, step)))
        return View(source.buffer, offset, tuple(size for size, _ in kept), tuple(stride for _, stride in kept))

    def _reshape(self, op: Op, tile: Tile) -> Tile:
        old, result = shape_of(tile.value), op.results[0].shape or ()
        if not tile.is_whole:
            raise Refusal("reshaping a tile whose size varies", "reshape whole tiles")
        if op.name == "tensor.collapse_shape":
            result = tuple(math.prod(old[dim] for dim in group) for group in op.attributes["reassociation"])
        elif op.name == "tensor.expand_shape":
            result = tiles.capacity(self._numbers(op.attributes["static_output_shape"], op.operands[1:]))
        if DYNAMIC in result or math.prod(result) != math.prod(old):
            raise Refusal("a reshape to sizes that are not known", "give the result a static shape")
        return tiles.whole(self.build, self.build.reshape(tile.value, result))


def _is_below(value: SSAValue, limit: int) -> bool:
    return constant_of(value) in range(limit)


def argument_view(build: Builder, buffer: SSAValue, shape: Sequence[int]) -> View:
    """A whole array, in row-major order."""
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    sizes, steps = (tuple(build.constant(n, DType.I32) for n in numbers) for numbers in (shape, strides))
    return View(buffer, build.constant(0, DType.I32), sizes, steps)
