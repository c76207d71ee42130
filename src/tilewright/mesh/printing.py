"""A lowered program as text, for people to read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, Field, fields
from pathlib import PurePath
from typing import Any

from tilewright.diagnostics import Location
from tilewright.ir.index import Expr
from tilewright.mesh import program as code
from tilewright.mesh import scalar_ops, tile_ops
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer, Tiles

_COMMENT_COLUMN = 88


def format_program(program: MeshProgram) -> str:
    """The declarations and then each role's code, with the kernel's line wherever it changes.

    `a[4 * %r + %c]` says which tile of a slot of `a` holds tile `(%r, %c)` of a block, and `r0` is a register.
    """
    width, height = program.cores
    registers = "fp32" if program.wide_registers else "bf16"
    lines = [
        f"program {program.name}: {width}x{height} cores, {program.fidelity}, {registers} registers, "
        f"{program.semaphores} semaphores"
    ]
    lines += map(_declare_tensor, program.tensors)
    lines += [f"scalar {name}: {dtype} = argument {parameter}" for name, (parameter, dtype) in program.scalars.items()]
    lines += [_commented(_declare_buffer(buffer), buffer.location) for buffer in program.buffers]
    for role in Role:
        lines += ["", f"{role}:"]
        previous = None
        for text, location in _block(program.code[role], 1):
            changed = location is not None and str(location) != str(previous)
            lines.append(_commented(text, location if changed else None))
            previous = location or previous
    return "\n".join(lines) + "\n"


def _commented(text: str, location: Location | None) -> str:
    return f"{text:{_COMMENT_COLUMN}}  # {PurePath(str(location)).name}" if location else text


def _declare_tensor(tensor: DeviceTensor) -> str:
    text = f"tensor {tensor.name}: {_by(tensor.shape)} {tensor.format} in {tensor.layout}"
    if tensor.shard:
        text += f", shards of {_by(tensor.shard)} pages"
    if not tensor.is_dense:
        text += f", from {tensor.start} with strides {tensor.strides}"
    return text + (", written" if tensor.memory.written else "")


def _declare_buffer(buffer: Buffer) -> str:
    flags = "".join(f", {flag}" for flag in ("scratch", "exact", "retained") if getattr(buffer, flag))
    size = f"{buffer.slots} x {buffer.tiles} {buffer.format} tiles"
    return f"buffer {buffer.index} {buffer.name}: {size}, {buffer.bytes:,} B{flags}"


def _by(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def _block(nodes: Iterable[Any], depth: int) -> Iterator[tuple[str, Location | None]]:
    """The lines of statements, tile operations or scalar steps, and of whatever they contain."""
    for node in nodes:
        text, children = _heading(node)
        yield "  " * depth + text + (":" if children else ""), getattr(node, "location", None)
        yield from _block(children, depth + 1)


def _heading(node: Any) -> tuple[str, tuple[Any, ...]]:
    match node:
        case code.Loop():
            return f"for {node.counter} < {node.count}", node.body
        case code.When():
            return f"when {node.condition}", node.body
        case code.Sweep():
            prologue = "".join(f", {_line(setup)}" for setup in node.prologue)
            return f"sweep {node.rows}x{node.columns} by {node.height}x{node.width}{prologue}", node.ops
        case code.ScalarCode():
            staging = f", through {node.staging.name}" if node.staging else ""
            return f"for each row < {node.rows}, column < {node.columns}{staging}", node.steps
        case scalar_ops.Accumulate():
            operands = f"left={_value(node.left)}, right={_value(node.right)}, combined={_value(node.combined)}"
            return f"{', '.join(node.names)} = accumulate {', '.join(node.inputs)}, {operands}", node.body
    return _line(node), ()


def _line(node: Any) -> str:
    how = ", on both networks" if getattr(node, "crossings", ()) else ""
    how += f", {node.burst} pages at a time" if getattr(node, "burst", 0) else ""
    match node:
        case code.Lookup():
            return f"{node.name} = {list(node.table)}[{node.value}]"
        case code.Let():
            return f"{node.name} = {node.value}"
        case code.Peek():
            return f"{node.name} = peek {node.buffer.name}"
        case code.Read():
            return f"read {node.tensor.name}[page {node.page}] {_value(node.region)} -> {_value(node.tiles)}{how}"
        case code.Write():
            return f"write {_value(node.tiles)} -> {node.tensor.name}[page {node.page}] {_value(node.region)}{how}"
        case tile_ops.Setup():
            return f"setup {_word(node.op)}"
        case tile_ops.Vector():
            operands = [f"r{source}" for source in node.sources]
            operands += [] if node.immediate is None else [str(node.immediate)]
            return f"r{node.register} = {node.primitive}.{node.dtype} {', '.join(operands)}"
        case tile_ops.Move():
            return f"r{node.register} = r{node.source}"
        case tile_ops.Pack():
            accumulate = "" if node.accumulate == Expr() else f", adding if {node.accumulate}"
            return f"pack r{node.register} -> {_value(node.target)}{accumulate}"
        case tile_ops.TileOp():
            return f"r{vars(node)['register']} = {_generic(node, 'register')}"
        case scalar_ops.Compute():
            return f"{node.name}: {node.dtype} = {node.primitive} {', '.join(node.operands)}"
        case scalar_ops.Evaluate() | scalar_ops.Literal():
            return f"{node.name}: {node.dtype} = {node.value}"
        case scalar_ops.Get() | scalar_ops.Fetch():
            return f"{node.name}: {node.dtype} = {_generic(node, 'name', 'dtype')}"
    return _generic(node)


def _word(node: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(node).__name__).lower()


def _generic(node: Any, *shown: str) -> str:
    """The node's name and its fields, less those already shown or at their defaults. Only the first is unlabelled."""
    given = [field for field in fields(node) if field.name not in ("location", *shown) and not _is_default(node, field)]
    parts = [(f"{f.name}=" if place else "") + _value(getattr(node, f.name)) for place, f in enumerate(given)]
    return f"{_word(node)} {', '.join(parts)}".rstrip()


def _is_default(node: object, field: Field[Any]) -> bool:
    return field.default is not MISSING and getattr(node, field.name) == field.default


def _value(value: object) -> str:
    match value:
        case Buffer() | DeviceTensor():
            return value.name
        case Tiles():
            place = value.base + Expr.of("%r") * value.row_pitch + Expr.of("%c") * value.column_pitch
            return f"{value.buffer.name}[{place}]"
        case code.Region():
            edges = " and ".join(map(_value, value.edges))
            return f"{value.rows}x{value.columns}" + (f" where {edges}" if edges else "")
        case code.Edge():
            place = Expr.of(scalar_ops.ROW) * value.row_step + Expr.of(scalar_ops.COLUMN) * value.column_step
            return f"{place} < {value.bound}"
        case code.Cores():
            return f"{value.width}x{value.height} at ({value.x}, {value.y})"
        case tuple():
            return f"({', '.join(map(_value, value))})"
    return str(value)
