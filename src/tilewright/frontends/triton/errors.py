"""Diagnostics for what Triton itself refuses: a kernel, a grid or arguments."""

from __future__ import annotations

import inspect
import operator
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.jit import mangle_type

from tilewright.diagnostics import InputError, KernelError, Location, suggest
from tilewright.frontends.triton.arguments import adapt
from tilewright.frontends.triton.compiler import Options
from tilewright.frontends.triton.origins import original_line
from tilewright.frontends.triton.ttir import is_library


def definition_of(kernel: Any) -> Location:
    """The line of a kernel's `def`, through any decorators."""
    while not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    decorators = next(n for n, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def "))
    return Location(kernel.fn.__code__.co_filename, kernel.starting_line_number + decorators)


def check_grid(grid: Any, kernel: Any) -> Sequence[int]:
    with suppress(TypeError):
        sizes = [operator.index(size) for size in grid]
        if 1 <= len(sizes) <= 3 and all(0 <= size < 2**31 for size in sizes):
            return sizes
    raise InputError(
        f"the grid must be one to three whole numbers from 0 to 2**31 - 1, but it is {grid!r}",
        definition_of(kernel),
        hint="launch with a tuple, as in `kernel[(triton.cdiv(size, block),)](...)`",
    )


def check_arguments(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raise a diagnostic if the arguments explain why Triton refused a launch."""
    where, known = definition_of(kernel), [*kernel.arg_names, *vars(Options()), "warmup"]
    for name in kwargs:
        if name not in known:
            raise InputError(
                f"`{name}` is neither a parameter nor an option", where, hint=suggest(name, known)
            ) from None
    try:
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kernel.arg_names if name in kwargs})
    except TypeError as error:
        hint = f"the parameters are {', '.join(kernel.arg_names)}"
        raise InputError(f"the launch does not fit the kernel: {error}", where, hint=hint) from None
    for parameter in kernel.params:
        value = bound.arguments.get(parameter.name)
        try:
            hash(value) if parameter.is_constexpr else mangle_type(adapt(value))
        except (TypeError, KeyError):
            kind = type(value).__name__ + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
            hint = "pass a tensor of integers or floats, a number, None or a tuple of those"
            raise InputError(f"Triton cannot take `{parameter.name}`, which is a {kind}", where, hint=hint) from None


def diagnose(error: CompilationError, kernel: Any) -> KernelError:
    """The first cause of an error, at the innermost line that is the user's."""
    chain: list[BaseException] = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    lines = [line for link in chain for line in _lines_being_compiled(link)]
    location = lines[-1] if lines else definition_of(kernel)
    if isinstance(cause := chain[-1], KernelError):
        return KernelError(cause.message, location, notes=cause.notes, hint=cause.hint)
    reasons = [link.error_message if isinstance(link, CompilationError) else str(link) for link in chain]
    reason = next(filter(None, reversed(reasons)), "")
    if isinstance(chain[-1], CompileTimeAssertionFailure):
        message, hint = "a static assertion failed", "check the constexpr arguments of the launch"
    else:
        message, hint = "Triton cannot compile this", "Triton's own front end refuses this, as it would for a GPU"
    return KernelError(f"{message}: {reason}" if reason else message, location, hint=hint)


def _lines_being_compiled(error: BaseException) -> Iterator[Location]:
    """The error itself holds only a line within some function's text. The code generator's frames know the file."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        generator, line = frame.f_locals.get("self"), getattr(frame.f_locals.get("node"), "lineno", 0)
        if isinstance(generator, CodeGenerator) and not is_library(generator.file_name) and line:
            yield original_line(generator.file_name, generator.begin_line + line)
