"""Reads a kernel's integer arithmetic as index expressions, wherever that keeps its meaning."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of, shape_of, yielded
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr, Range, call, equal, less
from tilewright.machine.formats import TILE

Point = tuple[Expr, ...]
"""An index for each dimension of a tile."""

_RING = ("add", "sub", "mul", "neg", "shl")
_KEEPS_MAGNITUDE = (*_RING, "select", "min", "max", "div")
_PLAUSIBLE = 1 << 28
"""An index that comes from data or from a run-time argument is taken to be this small when judging overflow."""


def source_of(value: SSAValue, at: Point) -> tuple[SSAValue, Point]:
    """The same element, before any broadcast, transpose or reshape. `at` must lie within the value."""
    while isinstance(op := value.owner, tw.RearrangeOp | tw.ReshapeOp):
        shape = shape_of(op.input)
        if isinstance(op, tw.RearrangeOp):
            at = tuple(at[dim] if size > 1 else Expr() for dim, size in zip(op.dims.get_values(), shape, strict=True))
        else:
            at = _reshaped(at, shape_of(value), shape)
        value = op.input
    return value, at


def _reshaped(at: Point, shape: Sequence[int], source: Sequence[int]) -> Point:
    names = [f"#{dim}" for dim in range(len(shape))]
    ranges = {name: (0, size - 1) for name, size in zip(names, shape, strict=True)}
    flat = sum((Expr.of(names[d]) * math.prod(shape[d + 1 :]) for d in range(len(shape)) if shape[d] > 1), Expr())
    steps = [call("div", flat, math.prod(source[dim + 1 :]), ranges=ranges) for dim in range(len(source))]
    indices = (call("rem", step, size, ranges=ranges) for step, size in zip(steps, source, strict=True))
    return tuple(index.substitute(dict(zip(names, at, strict=True))) for index in indices)


def guards_of(condition: Expr) -> list[Expr]:
    """Expressions that are all negative exactly where a condition holds."""
    if condition.constant == 0 and len(condition.terms) == 1 and isinstance(atom := condition.terms[0][0], Call):
        if atom.function == "negative":
            return [atom.arguments[0]]
        if atom.function == "and":
            return [guard for side in atom.arguments for guard in guards_of(side)]
    return [] if condition == Expr(1) else [-condition]


def negation(condition: Expr) -> Expr:
    guards = guards_of(condition)
    return less(-guards[0], 1) if len(guards) == 1 else 1 - condition


class Indices:
    def __init__(self, grid: Sequence[int], define: Callable[[SSAValue, Point], Expr]) -> None:
        self.known: dict[SSAValue, Expr] = {}
        """Parameters, loop counters, and the data that addresses and loops have used."""
        self.ranges: dict[str, Range] = {}
        self.plausible: dict[str, Range] = defaultdict(lambda: (-_PLAUSIBLE, _PLAUSIBLE))
        self._grid, self._define = grid, define
        self._long: dict[SSAValue, bool] = {}
        self._found: dict[tuple[SSAValue, Point, bool, bool], Expr | None] = {}

    def read(self, value: SSAValue, at: Point = (), *, define: bool, address: bool = False) -> Expr | None:
        """An element as an expression, if it is one.

        With `define`, a scalar that is not becomes a variable. An `address` is trusted not to overflow.
        """
        value, at = source_of(value, at)
        if dtype_of(value).is_float:
            return None
        if value in self.known:
            return self.known[value]
        key = (value, at, define, address)
        if key not in self._found:
            is_scalar = math.prod(shape_of(value)) == 1
            found = self._read(value, at, define and not (is_scalar and self._needs_all_bits(value)), address)
            may_fit = address or dtype_of(value) is not DType.I64 or not self._is_long(value)
            if found is None and define and is_scalar and may_fit:
                found = self._define(value, at)
                if dtype_of(value) is DType.I32:  # Masks that compare with it then have straight edges.
                    self.known[value] = found
            self._found[key] = found
        return self._found[key]

    def _needs_all_bits(self, value: SSAValue) -> bool:
        """Whether a variable, which has 32 bits, must be made from this scalar and not from its operands."""
        if not isinstance(op := value.owner, tw.ApplyOp):
            return False
        is_hashing = dtype_of(op.inputs[-1]) is DType.I64 and op.primitive.data not in _KEEPS_MAGNITUDE
        return is_hashing or any(map(self._is_long, op.inputs))

    def _is_long(self, value: SSAValue) -> bool:
        """Whether a 64-bit value, or a test of one, is made with a number beyond 32 bits, such as a raw address."""
        if value not in self._long:
            known = self.known[value].constant if value in self.known else constant_of(value) or 0
            operands = op.operands if isinstance(op := value.owner, tw.ApplyOp | tw.RearrangeOp | tw.ReshapeOp) else ()
            is_wide = dtype_of(value) in (DType.I64, DType.BOOL)
            self._long[value] = is_wide and (abs(known) >= 2**31 or any(map(self._is_long, operands)))
        return self._long[value]

    def _read(self, value: SSAValue, at: Point, define: bool, address: bool) -> Expr | None:
        match op := value.owner:
            case tw.ConstantOp():
                return Expr(int(op.number) & 1 if dtype_of(value) is DType.BOOL else int(op.number))
            case tw.ProgramIdOp():
                return Expr.of(f"pid{op.axis.value.data}") if self._grid[op.axis.value.data] > 1 else Expr()
            case tw.GridSizeOp():
                return Expr(self._grid[op.axis.value.data])
            case tw.IotaOp():
                return at[0]
            case tw.IfOp():
                number = op.outputs.index(value)
                sides = [yielded(side)[number] for side in (op.then, op.otherwise)]
                parts = [self.read(op.condition, define=define), *(self.read(s, at, define=define) for s in sides)]
                return None if None in parts else call("select", *filter(None, parts), ranges=self.ranges)
            case tw.ApplyOp():
                return self._read_apply(op, at, define, address)
        return None

    def _read_apply(self, op: tw.ApplyOp, at: Point, define: bool, address: bool) -> Expr | None:
        name, dtype = op.primitive.data, dtype_of(op.result)
        address = address and (name in _RING or name in ("cast", "select"))
        operands = []
        for operand in op.inputs:
            if (found := self.read(operand, at, define=define, address=address)) is None:
                return None
            operands.append(found)
        if name in ("div", "rem") and not define and self._may_wrap(operands[0], dtype):
            return None
        result = self._apply(op, name, operands)
        if result is None or (address and dtype is not DType.BOOL and dtype.numpy.itemsize >= 4):
            return result
        low, high = result.range({variable: self.plausible[variable] for variable in result.variables})
        return result if dtype.limits[0] <= low and high <= dtype.limits[1] else None

    def _may_wrap(self, value: Expr, dtype: DType) -> bool:
        """Whether it has a multiple of data or of an argument that may overflow, as in `(seed * 5 + i) % n`."""
        multiples = (Expr(0, (term,)).range(self.ranges) for term in value.terms if abs(term[1]) > 1)
        return any(low < dtype.limits[0] or high > dtype.limits[1] for low, high in multiples)

    def _apply(self, op: Operation, name: str, operands: list[Expr]) -> Expr | None:
        ranges, a, b = self.ranges, operands[0], operands[-1]
        is_condition = dtype_of(op.operands[-1]) is DType.BOOL
        if name.startswith("u") or name == "shr":
            if not is_condition and any(operand.range(ranges)[0] < 0 for operand in operands):
                return None
            name = name.removeprefix("u")
        elif is_condition and name not in ("and", "or", "xor", "eq", "ne", "select"):
            return None
        match name:
            case "cast":
                return a
            case "add" | "sub" | "neg":
                return a + b if name == "add" else a - b if name == "sub" else -a
            case "xor" if is_condition and Expr(1) in operands:
                return negation(a + b - 1)
            case "and" if is_condition and (a.is_constant or b.is_constant):
                return a * b
            case "min" | "max" if all(operand.split(TILE)[1] == Expr() for operand in operands):
                # With the factor outside, an address that starts here is seen to start on a tile.
                return call("min" if name == "min" else "max", a.split(TILE)[0], b.split(TILE)[0], ranges=ranges) * TILE
            case "mul" | "div" | "rem" | "min" | "max" | "and" | "or" | "xor" | "select":
                return call(name, *operands, ranges=ranges)
            case "shl" | "shr" if b.is_constant and 0 <= b.constant < 31:
                return call("mul" if name == "shl" else "div", a, 1 << b.constant, ranges=ranges)
            case "lt" | "le":
                return less(a, b + (name == "le"), ranges)
            case "gt" | "ge":
                return less(b, a + (name == "ge"), ranges)
            case "eq" | "ne":
                return equal(a, b, ranges) if name == "eq" else 1 - equal(a, b, ranges)
        return None
