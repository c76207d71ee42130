"""Turns the errors of Triton's own front end into diagnostics."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator
from typing import Any

from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from tilewright.diagnostics import KernelError, Location
from tilewright.frontends.triton.ttir import is_library


def definition_of(kernel: Any) -> Location:
    """The line of a kernel's `def`, through any decorators."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    decorators = next(n for n, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def "))
    return Location(kernel.fn.__code__.co_filename, kernel.starting_line_number + decorators)


def diagnose(error: CompilationError, kernel: Any) -> KernelError:
    """The first cause of an error, at the innermost line that is the user's."""
    chain: list[BaseException] = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    lines = [line for link in chain for line in _lines_being_compiled(link)]
    reasons = [link.error_message if isinstance(link, CompilationError) else str(link) for link in chain]
    reason = next(filter(None, reversed(reasons)), "")
    if isinstance(chain[-1], CompileTimeAssertionFailure):
        message, hint = "a static assertion failed", "check the constexpr arguments of the launch"
    else:
        message, hint = "Triton cannot compile this", "Triton's own front end refuses this, as it would for a GPU"
    location = lines[-1] if lines else definition_of(kernel)
    return KernelError(f"{message}: {reason}" if reason else message, location, hint=hint)


def _lines_being_compiled(error: BaseException) -> Iterator[Location]:
    """The error itself holds only a line within some function's text. The code generator's frames know the file."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        generator, line = frame.f_locals.get("self"), getattr(frame.f_locals.get("node"), "lineno", 0)
        if isinstance(generator, CodeGenerator) and not is_library(generator.file_name) and line:
            yield Location(generator.file_name, generator.begin_line + line)
