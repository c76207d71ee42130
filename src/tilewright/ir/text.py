"""Kernel IR as text."""

from __future__ import annotations

from io import StringIO

from xdsl.ir import Operation
from xdsl.printer import Printer


def format_ir(op: Operation) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=True).print_op(op)
    return stream.getvalue() + "\n"
