"""Rules for `tl.device_print` and `tl.device_assert`. Triton emits the latter only for a kernel with `debug=True`."""

from __future__ import annotations

from xdsl.dialects.builtin import BoolAttr, StringAttr
from xdsl.ir import SSAValue

from tilewright.frontends.triton.pointers import Pointer
from tilewright.frontends.triton.rules import translates
from tilewright.frontends.triton.ttir import Op
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType


@translates("tt.assert")
def _assert(builder: Builder, op: Op, condition: SSAValue) -> None:
    builder.require(condition, op.attributes["message"])


@translates("tt.print")
def _print(builder: Builder, op: Op, *operands: SSAValue | Pointer) -> None:
    """A pointer prints as its offset."""
    in_hex, inputs = bool(op.attributes["hex"]), []
    for operand, signed in zip(operands, op.attributes["isSigned"], strict=True):
        value = operand.offsets if isinstance(operand, Pointer) else operand
        as_it_is = signed or in_hex or tw.dtype_of(value).is_float
        inputs.append(value if as_it_is else builder.cast(value, DType.I64, "ucast"))
    properties = {"text": StringAttr(op.attributes["prefix"]), "hex": BoolAttr.from_bool(in_hex)}
    builder.insert(tw.PrintOp(operands=[inputs], properties=properties))
