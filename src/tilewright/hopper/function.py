"""One Gluon function as it is written: its lines, and the variable that holds each value.

Gluon gives every tile a layout. Index arithmetic is therefore written only when it is used, in the layout that its
user wants. That also lets a staged loop write it again for a later trip.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn

from xdsl.ir import Operation, SSAValue

from tilewright.diagnostics import UnsupportedError
from tilewright.hopper import layouts, primitives
from tilewright.hopper.primitives import TYPES
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, shape_of


def refuse(op: Operation, construct: str, hint: str) -> NoReturn:
    raise UnsupportedError(f"{construct} is not supported on Hopper", tw.location_of(op), hint=hint)


def is_deferred(op: object) -> bool:
    if isinstance(op, tw.ApplyOp):
        return all(map(_is_index, op.inputs))
    return isinstance(op, tw.ConstantOp | tw.IotaOp | tw.ProgramIdOp | tw.GridSizeOp | tw.RearrangeOp)


@lru_cache(maxsize=4096)
def _is_index(value: SSAValue) -> bool:
    op = value.owner
    return not shape_of(value) or (isinstance(op, Operation) and is_deferred(op) and all(map(_is_index, op.operands)))


def leaves(values: Iterable[SSAValue]) -> list[SSAValue]:
    """The values held in variables from which these are written."""
    seen = list(dict.fromkeys(values))
    for value in seen:
        if isinstance(op := value.owner, Operation) and is_deferred(op):
            seen += [operand for operand in dict.fromkeys(op.operands) if operand not in seen]
    return [value for value in seen if not is_deferred(value.owner)]


@dataclass
class Module:
    """What a kernel's functions share."""

    functions: list[str] = field(default_factory=list)
    layouts: dict[str, str] = field(default_factory=dict)
    """The constant that names each."""
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def name(self, stem: str = "v") -> str:
        return f"{stem}{next(self.numbers)}"

    def layout(self, text: str) -> str:
        return self.layouts.setdefault(text, f"LAYOUT{len(self.layouts)}")


class Function:
    def __init__(self, module: Module, warps: int) -> None:
        self.module, self.warps = module, warps
        self.held: dict[SSAValue, tuple[str, str]] = {}
        """The variable and the layout of each value that is not deferred."""
        self._lines: list[str] = []
        self._depth, self._written = 1, ChainMap[tuple[SSAValue, str], str]()

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str, stem: str = "v") -> str:
        self.line(f"{(name := self.module.name(stem))} = {expression}")
        return name

    def assign(self, names: Sequence[str], expressions: Sequence[str]) -> None:
        if names:
            self.line(f"{', '.join(names)} = {', '.join(expressions)}")

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(f"{heading}:")
        self._depth, self._written, count = self._depth + 1, self._written.new_child(), len(self._lines)
        yield
        if len(self._lines) == count:
            self.line("pass")
        self._depth, self._written = self._depth - 1, self._written.parents

    @contextmanager
    def supposing(self, value: SSAValue, name: str) -> Iterator[None]:
        """Write expressions as if a scalar were another."""
        saved = self.held, self._written
        self.held, self._written = {**self.held, value: (name, "")}, ChainMap()
        yield
        self.held, self._written = saved

    def finish(self, name: str, parameters: Iterable[str], decorator: str = "gluon.jit") -> str:
        lines = [f"@{decorator}", f"def {name}({', '.join(parameters)}):", *(self._lines or ["    pass"])]
        self.module.functions.append("\n".join(lines))
        return name

    def blocked(self, shape: Sequence[int]) -> str:
        return layouts.blocked(shape, self.warps)

    def define(self, value: SSAValue, expression: str, layout: str) -> None:
        self.held[value] = self.let(expression), layout

    def home(self, *values: SSAValue) -> str:
        """A layout that one of these tiles already has."""
        own = [self.held[value][1] for value in values if value in self.held]
        return max(own, key=lambda layout: "MMA" in layout) if own else self.blocked(shape_of(values[0]))

    def get(self, value: SSAValue, layout: str = "") -> str:
        """A variable that holds a value in a layout."""
        if (key := (value, layout)) not in self._written:
            if value in self.held:
                name, own = self.held[value]
                self._written[key] = name if own == layout else self.let(self.convert(name, layout))
            else:
                assert isinstance(value.owner, Operation)
                self._written[key] = self.let(self.expression(value.owner, layout))
        return self._written[key]

    def convert(self, expression: str, layout: str) -> str:
        return f"gl.convert_layout({expression}, {self.module.layout(layout)})"

    def full(self, shape: Sequence[int], filling: str, dtype: str, layout: str) -> str:
        return f"gl.full({list(shape)}, {filling}, {dtype}{f', {self.module.layout(layout)}' if shape else ''})"

    def reshape(self, name: str, before: Sequence[int], after: Sequence[int], dtype: str) -> str:
        """The result has the usual layout of its shape."""
        if not before:
            return self.full(after, name, dtype, self.blocked(after)) if after else name
        if not after:
            return f"gl.max(gl.reshape({name}, [1]), 0).to({dtype})"
        return self.convert(name if before == after else f"gl.reshape({name}, {list(after)})", self.blocked(after))

    def expression(self, op: Operation, layout: str) -> str:
        shape, dtype = shape_of(op.results[0]), dtype_of(op.results[0])
        match op:
            case tw.ConstantOp():
                return self.full(shape, primitives.number(op.number), TYPES[dtype], layout)
            case tw.IotaOp():
                return f"gl.arange(0, {shape[0]}, {self.module.layout(layout)})"
            case tw.ProgramIdOp() | tw.GridSizeOp():
                return f"gl.{'program_id' if isinstance(op, tw.ProgramIdOp) else 'num_programs'}({op.axis.value.data})"
            case tw.RearrangeOp() if not shape_of(op.input):
                return self.full(shape, self.get(op.input), TYPES[dtype], layout)
            case tw.RearrangeOp():
                return self._rearrange(op, layout)
        assert isinstance(op, tw.ApplyOp)
        operands = [self.get(value, layout) for value in op.inputs]
        text = primitives.apply(op.primitive.data, operands, dtype_of(op.inputs[-1]), dtype)
        return text or refuse(op, f"`{op.primitive.data}`", "write it with other operations")

    def _rearrange(self, op: tw.RearrangeOp, layout: str) -> str:
        dims, shape = list(op.dims.get_values()), shape_of(op.result)
        added = [dim for dim in range(len(shape)) if dim not in dims]
        if dims == sorted(dims):
            text = self.get(op.input, layouts.sliced(layout, added))
        else:
            order = [dims.index(dim) for dim in sorted(dims)]
            permuted = f"gl.permute({self.get(op.input, self.home(op.input))}, {order})"
            text = self.convert(permuted, layouts.sliced(layout, added))
        for dim in added:
            text = f"gl.expand_dims({text}, {dim})"
        return f"{text}.broadcast_to({list(shape)})"
