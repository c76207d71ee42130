"""Element-wise primitives that an author wrote in a machine's own language, each with a reference in NumPy."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation

from tilewright.diagnostics import UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.primitives import PRIMITIVES, Primitive


@dataclass(frozen=True)
class Native:
    dialect: str
    entry: str
    """The function of `code` that takes and gives fp32."""
    code: str
    cycles: float | None
    """On a mesh, for each tile."""
    arity: int


NATIVE: dict[str, Native] = {}


def register(native: Native, reference: Callable[..., Any], version: str) -> str:
    """Returns the primitive's name, which changes with the code, the cost and the reference's `version`."""
    name = f"raw_{hashlib.sha256(repr((native, version)).encode()).hexdigest()[:12]}"
    NATIVE[name], PRIMITIVES[name] = native, Primitive(native.arity, reference)
    return name


def natives_in(kernel: Operation, dialect: str, machine: str) -> dict[str, Native]:
    """Those that a kernel uses, all of which must be in the machine's dialect."""
    found = {}
    for op in kernel.walk():
        if isinstance(op, tw.ApplyOp) and (native := NATIVE.get(op.primitive.data)):
            if native.dialect != dialect:
                message = f"`{native.entry}` is written in {native.dialect}, which {machine} cannot run"
                raise UnsupportedError(message, tw.location_of(op), hint=f"write it in {dialect} or mlir")
            found[op.primitive.data] = native
    return found
