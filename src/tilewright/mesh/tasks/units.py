"""Which element-wise operations the vector unit can do, and as what."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr
from tilewright.ir.primitives import CONVERSIONS
from tilewright.machine.formats import Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node, apply

_ROUNDING = {DType.F32: (), DType.BOOL: (), DType.BF16: ("round_bf16",), DType.F16: ("round_fp16",)}
_ON_CONDITIONS = {"and": "mul", "or": "max", "xor": "ne", "eq": "eq", "ne": "ne", "select": "select"}
_ALIASES = {"maximum": "max", "minimum": "min"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_EXACT = (*_COMPARISONS, "select", "min", "max", "and", "or", "xor")
"""What needs no rounding or wrapping afterwards, however narrow its type."""

Recipe = tuple[tuple[str, DType], ...]
"""Primitives, with the type that the registers hold. The first takes the operands, and the rest work in place."""


def is_wide(dtype: DType) -> bool:
    return dtype in (DType.I64, DType.F64)


def register_type(dtype: DType) -> DType:
    return DType.F32 if dtype.is_float or dtype is DType.BOOL else DType.I32


@dataclass(frozen=True)
class Units:
    machine: Mesh
    wide_registers: bool

    @property
    def register_tiles(self) -> int:
        return self.machine.matrix.register_tiles // (2 if self.wide_registers else 1)

    def format_of(self, node: Node) -> Format:
        if is_wide(node.dtype):
            raise UnsupportedError(
                f"this {node.dtype} value would have to be held in a tile, and tiles have at most 32 bits an element",
                node.location,
                hint="convert it to a 32-bit type first",
            )
        if register_type(node.dtype) is DType.I32:
            return Format.INT32
        return Format.BF16 if node.dtype in (DType.BF16, DType.BOOL) or not self.wide_registers else Format.FP32

    def recipe(self, node: n.Apply) -> Recipe | None:
        """None if only scalar code can do it."""
        if any(is_wide(part.dtype) for part in (node, *node.operands)):
            return None
        if isinstance(node, n.Masked):
            return (("mask", DType.F32),)
        source = node.operands[-1].dtype
        steps = _conversion(node, source) if node.primitive in CONVERSIONS else _operation(node, source)
        if steps is None:
            return None
        steps = tuple(step for step in steps if self.wide_registers or not step[0].startswith("round"))
        tables = {DType.F32: self.machine.vector.float_cycles, DType.I32: self.machine.vector.integer_cycles}
        return steps if all(name in tables[dtype] for name, dtype in steps) else None


def _rounded(steps: Recipe, dtype: DType) -> Recipe | None:
    if dtype is DType.I32:
        return steps
    return (*steps, *((name, DType.F32) for name in _ROUNDING[dtype])) if dtype in _ROUNDING else None


def _conversion(node: n.Apply, source: DType) -> Recipe | None:
    words = {source, node.dtype} == {DType.F32, DType.I32}
    if words and node.primitive != "cast":
        return ((node.primitive, source),)
    if node.primitive != ("ucast" if source is DType.BOOL else "cast") or node.dtype is DType.BOOL:
        return None
    before, after = register_type(source), register_type(node.dtype)
    if source is DType.BOOL or (before is after and node.dtype.numpy.itemsize > source.numpy.itemsize):
        return () if before is after else (("cast", before),)
    return _rounded(() if before is after else (("cast", before),), node.dtype)


def _operation(node: n.Apply, source: DType) -> Recipe | None:
    if source is DType.BOOL:
        return ((_ON_CONDITIONS[node.primitive], DType.F32),) if node.primitive in _ON_CONDITIONS else None
    name = _ALIASES.get(node.primitive, node.primitive)
    steps = ((name, register_type(source)),)
    return steps if name in _EXACT else _rounded(steps, node.dtype)


def separate(index: n.Index, row: str, column: str, fits: bool) -> Node | None:
    """An index over two vector axes, as vector operations on indices over one. Scalar code then does far less.

    Before: `Index(m - n < 0)`. After: `lt(Index(m), Index(n))`.
    """

    def leaf(value: Expr, dtype: DType = DType.I32) -> Node:
        if value.is_constant:
            return n.Constant(value.constant, dtype=dtype)
        return n.Index(value, dtype=dtype, location=index.location, defines=index.defines)

    value = index.value
    mixed = [term for term in value.terms if {row, column} <= Expr.of(term[0]).variables]
    across = Expr(0, tuple(t for t in value.terms if t not in mixed and column in Expr.of(t[0]).variables))
    if not fits or is_wide(index.dtype):
        return None
    if not mixed and index.dtype is DType.I32:
        return apply("add", leaf(value - across), leaf(across))
    if index.dtype is not DType.BOOL or len(value.terms) > 1 or not isinstance(atom := mixed[0][0], Call):
        return None
    if value != Expr.of(atom):
        return apply("xor", leaf(1 - value, DType.BOOL), leaf(Expr(1), DType.BOOL))
    if atom.function in ("and", "or", "xor"):
        return apply(atom.function, *(leaf(side, DType.BOOL) for side in atom.arguments))
    if atom.function in ("negative", "zero"):
        (total,) = atom.arguments
        right = Expr(0, tuple(term for term in total.terms if row not in Expr.of(term[0]).variables))
        name = "lt" if atom.function == "negative" else "eq"
        return apply(name, leaf(total - right), leaf(-right), dtype=DType.BOOL)
    return None
