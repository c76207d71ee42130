"""The wording of a kernel's prints and assertions, which is the reference interpreter's."""

from __future__ import annotations

from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Node, apply

_BITS = {1: DType.I8, 2: DType.I16, 4: DType.I32, 8: DType.I64}


def describe(op: tw.AssertOp | tw.PrintOp, number: int, value: Node | None, rank: int) -> tuple[str, list[Node]]:
    """A format for the three program ids, the element's indices, and then the values returned with it."""
    text, element = op.text.data.replace("{", "{{").replace("}", "}}"), f"({', '.join(['{}'] * rank)})"
    if isinstance(op, tw.AssertOp):
        return f"an assertion failed{': ' * bool(text)}{text}, in program ({{}}, {{}}, {{}}) at {element}", []
    if value is None:
        return f"pid ({{}}, {{}}, {{}}){text}", []
    label = f"pid ({{}}, {{}}, {{}}) idx {element}{text}" + f"(operand {number}) " * (len(op.inputs) > 1)
    if not op.hex.value.data:
        return label + ("{:f}" if value.dtype.is_float else "{:d}"), [value]
    width = value.dtype.numpy.itemsize
    bits = apply("ucast", apply("bitcast", value, dtype=_BITS[width]), dtype=DType.I64)
    halves = [apply("and", apply("ushr", bits, _wide(shift)), _wide(2**32 - 1)) for shift in (32, 0)]
    return (label + "0x{:08x}{:08x}", [*halves]) if width == 8 else (label + f"0x{{:0{2 * width}x}}", [bits])


def _wide(number: int) -> Node:
    return n.Constant(number, dtype=DType.I64)
