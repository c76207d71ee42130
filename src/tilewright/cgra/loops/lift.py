"""Kernel IR to a loop nest, specialised on a launch.

    %r = if %c { store %a; yield %x } else { yield %y }     =>     store %a if %c;  %r = select(%x, %y, %c)

The IR's regions are its dominator tree, so a statement's guard is the conjunction of the conditions around it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Operation, Region, SSAValue

from tilewright.cgra.loops.inductions import close_inductions, trip_count
from tilewright.cgra.loops.nest import Access, Body, Carry, Loop, Memory, Statement, counter_for, pruned
from tilewright.cgra.loops.values import (
    FALSE,
    TRUE,
    Value,
    cast,
    constant,
    make,
    multiply_high,
    select,
    variable,
    width,
    word,
)
from tilewright.diagnostics import Location, UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, location_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Launch

_SAME_WIDTH = {DType.F32: DType.I32, DType.F64: DType.I64}


@dataclass
class Nest:
    body: Body = ()
    memories: list[Memory] = field(default_factory=list)
    """The launch's, in its order."""
    scalars: dict[str, Value] = field(default_factory=dict)
    """The parameters that stay run-time values."""
    failures: Memory = field(default_factory=lambda: Memory("assertion", DType.I32, 1))
    """Where a failed assertion leaves its number, counted from 1."""
    assertions: list[tuple[str, Location | None]] = field(default_factory=list)


def lift(launch: Launch) -> Nest:
    lifter, parameters = _Lifter(launch), launch.kernel.op.arguments
    nest = lifter.nest
    for name, number in launch.scalars.items():
        dtype = dtype_of(parameters[name])
        if name in launch.kernel.dynamic:
            nest.scalars[name] = variable(name, dtype)
        lifter.values[parameters[name]] = nest.scalars.get(name) or constant(number, dtype)
    for memory in launch.memories:
        nest.memories.append(Memory(memory.name, memory.dtype, memory.size))
        lifter.buffers |= {parameters[view.parameter]: (nest.memories[-1], view.start) for view in memory.views}
    lifter.region(launch.kernel.op.body, (), TRUE)
    body = tuple(lifter.body)
    for counter, size in zip(lifter.programs, launch.grid, strict=True):
        if size != 1:
            lifter.loops += 1
            body = (Loop(counter, word(size, DType.I64), (), body, (lifter.loops,), launch.kernel.location),)
    nest.body = pruned(body)
    return nest


class _Lifter:
    def __init__(self, launch: Launch) -> None:
        self.nest, self.grid, self.loops = Nest(), launch.grid, 0
        self.programs = [counter_for(word(n, DType.I64)) if n != 1 else word(0, DType.I32) for n in launch.grid]
        self.values: dict[SSAValue, Value] = {}
        self.buffers: dict[SSAValue, tuple[Memory, int]] = {}
        self.body: list[Statement] = []

    def region(self, region: Region, arguments: Sequence[Value], guard: Value) -> list[Value]:
        self.values.update(zip(region.block.args, arguments, strict=False))
        *ops, end = region.block.ops
        for op in ops:
            for value in (*op.operands, *op.results):
                if shape_of(value) or (dtype_of(value).is_float and dtype_of(value) not in _SAME_WIDTH):
                    what = "tiles" if shape_of(value) else f"{dtype_of(value)} values"
                    hint = "a CGRA takes scalar code in integers, float and double; try a mesh such as `wormhole`"
                    raise UnsupportedError(f"a CGRA cannot compute on {what}", location_of(op), hint=hint)
            results = self.operation(op, [self.values[v] for v in op.operands if v not in self.buffers], guard)
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[operand] for operand in end.operands]

    def operation(self, op: Operation, operands: list[Value], guard: Value) -> Sequence[Value]:
        match op:
            case tw.ConstantOp():
                return [constant(op.number, dtype_of(op.result))]
            case tw.ApplyOp():
                value = _primitive(op.primitive.data, dtype_of(op.result), *operands)
                for each in (value, *value.args):
                    each.location = each.location if each in operands else location_of(op)
                return [value]
            case tw.ProgramIdOp():
                return [self.programs[op.axis.value.data]]
            case tw.GridSizeOp():
                return [word(self.grid[op.axis.value.data], DType.I32)]
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                return self.access(op, operands, guard)
            case tw.AssertOp():
                self.nest.assertions.append((op.text.data, location_of(op)))
                number, failed = word(len(self.nest.assertions), DType.I32), guard & ~operands[0]
                self.body.append(Access(True, self.nest.failures, word(0, DType.I32), number, failed, location_of(op)))
                return []
            case tw.IfOp():
                then = self.region(op.then, (), guard & operands[0])
                otherwise = self.region(op.otherwise, (), guard & ~operands[0])
                return [select(operands[0], a, b) for a, b in zip(then, otherwise, strict=True)]
            case tw.ForOp() | tw.WhileOp():
                return self.loop(op, operands, guard)
        raise UnsupportedError(f"a CGRA cannot run `{op.name}`", location_of(op), hint="remove it from the kernel")

    def access(self, op: tw.LoadOp | tw.StoreOp | tw.AtomicOp, operands: list[Value], guard: Value) -> list[Value]:
        (memory, start), (offset, mask, value, *expected) = self.buffers[op.buffer], operands
        offset, found = make("add", cast(offset, DType.I32), start), variable(memory.name, memory.dtype)
        if not isinstance(op, tw.StoreOp):
            self.body.append(Access(False, memory, offset, found, guard & mask, location_of(op)))
        if isinstance(op, tw.LoadOp):
            return [select(mask, found, value)]
        if expected:
            kind = _SAME_WIDTH.get(memory.dtype, memory.dtype)
            value = select(make("eq", cast(found, kind), cast(expected[0], kind)), value, found)
        elif isinstance(op, tw.AtomicOp) and op.primitive.data != "exchange":
            value = _primitive(op.primitive.data, memory.dtype, found, value)
        self.body.append(Access(True, memory, offset, value, guard & mask, location_of(op)))
        return [select(mask, found, word(0, memory.dtype))] * len(op.results)

    def loop(self, op: tw.ForOp | tw.WhileOp, operands: list[Value], guard: Value) -> list[Value]:
        initials = operands[len(operands) - len(op.initial) :]
        variables = [variable("carried", initial.dtype) for initial in initials]
        outer, self.body, self.loops = self.body, [], self.loops + 1
        name, trips, proceed = (self.loops,), None, TRUE
        if isinstance(op, tw.ForOp):
            start, stop, step = operands[:3]
            counter = counter_for(trips := trip_count(start, stop, step))
            index = make("add", make("mul", cast(counter, start.dtype), step), start)
            nexts = finals = self.region(op.body, [index, *variables], TRUE)
        else:
            counter, test = counter_for(None), tw.yielded(op.condition)[0]
            flags = [p for p, each in enumerate(op.condition.block.args) if each is test and initials[p] is TRUE]
            if flags and len(op.condition.block.ops) == 1:  # A do-while loop, which carries its test.
                nexts = finals = self.region(
                    op.body, [TRUE if v is variables[flags[0]] else v for v in variables], TRUE
                )
                proceed = nexts[flags[0]]
            else:
                proceed = self.region(op.condition, variables, TRUE)[0]
                nexts, finals = self.region(op.body, variables, proceed), variables
        results = [variable("result", initial.dtype) for initial in initials]
        carries = tuple(Carry(*parts) for parts in zip(variables, initials, nexts, finals, results, strict=True))
        loop, known = close_inductions(
            Loop(counter, trips, carries, tuple(self.body), name, location_of(op), guard, proceed)
        )
        self.body = outer
        if guard is FALSE or (trips and trips.number == 0):
            return initials
        self.body.append(replace(loop, carries=tuple(carry for carry in loop.carries if carry.result not in known)))
        return [known.get(result, result) for result in results]


def _unsigned(value: Value, dtype: DType) -> Value:
    return make("and", cast(value, dtype), (1 << min(width(value.dtype), width(dtype))) - 1)


def _convert(name: str, dtype: DType, a: Value) -> Value:
    if name == "bitcast" or a.dtype is dtype:
        return cast(a, dtype)
    if dtype is DType.BOOL:
        return ~make("feq" if a.dtype.is_float else "eq", a, 0)
    if a.dtype.is_float:
        wide = "ftou" if name == "cast_to_unsigned" and dtype is DType.I64 else "ftoi"
        return make("fcast", a, dtype=dtype) if dtype.is_float else cast(make(wide, a, dtype=DType.I64), dtype)
    if name != "ucast":
        return make("itof", a, dtype=dtype) if dtype.is_float else cast(a, dtype)
    if dtype.is_float:
        return make("utof" if a.dtype is DType.I64 else "itof", _unsigned(a, DType.I64), dtype=dtype)
    return _unsigned(a, dtype)


def _primitive(name: str, dtype: DType, a: Value, b: Value = FALSE, c: Value = FALSE) -> Value:
    """One of `ir.primitives` in the fabric's operations."""
    if name in ("cast", "ucast", "cast_to_unsigned", "bitcast"):
        return _convert(name, dtype, a)
    if name == "select":
        return select(a, b, c)
    if name.endswith(("gt", "ge")):
        return _primitive(name.replace("g", "l"), dtype, b, a)
    if name == "ne":
        return ~_primitive("eq", dtype, a, b)
    if a.dtype.is_float:
        return _float_primitive(name, a, b)
    if a.dtype is DType.BOOL and name not in ("and", "or", "xor"):
        wide = _primitive(name, DType.I32, cast(a, DType.I32), cast(b, DType.I32))
        return ~make("xor", a, b) if name == "eq" else _convert("cast", DType.BOOL, wide)
    match name:
        case "le" | "ule":
            return ~make(name.replace("le", "lt"), b, a)
        case "neg":
            return make("sub", word(0, dtype), a)
        case "abs":
            return make("max", a, make("sub", word(0, dtype), a))
        case "umulhi":
            return multiply_high(a, b)
    return make(name.removesuffix("imum"), a, b)


def _float_primitive(name: str, a: Value, b: Value) -> Value:
    kind, sign = _SAME_WIDTH[a.dtype], 1 << width(a.dtype) - 1
    match name:
        case "neg" | "abs":
            return cast(
                make("xor", cast(a, kind), sign) if name == "neg" else make("and", cast(a, kind), sign - 1), a.dtype
            )
        case "rsqrt":
            return make("fdiv", constant(1, a.dtype), make("fsqrt", a))
        case "minimum" | "maximum":
            return select(
                make("feq", a, a) & make("feq", b, b), make(f"f{name[:3]}", a, b), constant(math.nan, a.dtype)
            )
    return make(f"f{name}", a) if b is FALSE else make(f"f{name}", a, b)
