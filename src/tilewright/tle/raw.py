"""TLE-Raw: functions in a lower-level language, called from a kernel."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from triton.language import core
from triton.runtime.jit import JITFunction

from tilewright.diagnostics import InputError, Location, suggest
from tilewright.ir.native import Native, register
from tilewright.tle.buffers import Buffer, allocate
from tilewright.tle.mlir import TYPES, arith, math, memref, scf
from tilewright.tle.values import builtin, mark, plain, require, shape_of

__all__ = ["InOut", "Input", "arith", "call", "call_smem", "dialect", "math", "memref", "scf"]

_DIALECTS = ("mlir", "metalium", "cuda")
_MEMREF = re.compile(r"memref<((?:(?:\d+|\?)x)+)(\w+)(?:,\s*\d+)?>")


@dataclass(frozen=True)
class Input:
    """`Input["memref<?xf32>"]` annotates an operand with its MLIR type."""

    kind: str

    def __class_getitem__(cls, kind: str) -> Input:
        return cls(kind)


class InOut(Input):
    """A tile that `call` returns, as the function leaves it."""


class _MlirFunction(JITFunction):  # type: ignore[misc]
    """Triton's code generator walks its syntax tree, and each call of an MLIR operation builds that operation."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.operands = {}
        for argument in super().parse().body[0].args.args:
            match argument.annotation:
                case ast.Subscript(value=marker, slice=ast.Constant(str(kind))) if _is_type(kind):
                    self.operands[argument.arg] = (InOut if ast.unparse(marker).endswith("InOut") else Input)(kind)
                case _:
                    hint = 'annotate it as `Input["i32"]` or `InOut["memref<?xf32>"]`'
                    raise InputError(f"`{argument.arg}` is neither a scalar nor a memref", _where(function), hint=hint)

    def parse(self) -> Any:
        tree = super().parse()
        for argument in tree.body[0].args.args:
            argument.annotation = None
        return tree


class _NativeFunction(JITFunction):  # type: ignore[misc]
    """Being one of Triton's functions makes it part of its callers' cache keys."""

    def __init__(self, function: Any, name: str, code: str, cycles: float | None) -> None:
        super().__init__(function)
        self.native = Native(name, function.__name__, code, cycles, len(self.arg_names))
        problems = {
            "has no operands": not self.arg_names,
            "has code that is not ASCII": not code.isascii(),
            f"has code that never names `{function.__name__}`": function.__name__ not in code,
            "needs `cycles`, the time of one tile": name == "metalium" and not (cycles and cycles > 0),
            "returns nothing": function(*[np.ones(2, np.float32)] * len(self.arg_names)) is None,
        }
        for problem in (problem for problem, holds in problems.items() if holds):
            hint = "give `code` or `file` that defines the function, and its NumPy reference as the body"
            raise InputError(f"`{function.__name__}` {problem}", _where(function), hint=hint)
        self.primitive = register(self.native, function, self.src)

    @property
    def cache_key(self) -> str:
        return self.primitive


def _is_type(text: str) -> bool:
    return text in TYPES or _MEMREF.fullmatch(text) is not None


def _where(function: Any) -> Location:
    return Location(function.__code__.co_filename, function.__code__.co_firstlineno)


def dialect(
    *, name: str, code: str = "", file: str | Path | None = None, cycles: float | None = None
) -> Callable[..., Any]:
    """Decorates a function for `call`. A relative `file` starts from the function's own folder."""

    def decorate(function: Any) -> Any:
        if name not in _DIALECTS:
            raise InputError(f"there is no dialect `{name}`", _where(function), hint=suggest(name, _DIALECTS))
        if name == "mlir":
            return _MlirFunction(function)
        try:
            text = code if file is None else (Path(_where(function).file).parent / file).read_text(errors="replace")
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}", _where(function), hint="check the path") from None
        return _NativeFunction(function, name, text, cycles)

    return decorate


@builtin
def call(func: Any, args: Any, more: Any = (), _semantic: Any = None, _generator: Any = None) -> Any:
    """Inline a function. `more` continues `args`, for the form that lists outputs and inputs apart."""
    results = _call(_semantic, _generator, plain(func), [*args, *more])
    return _one_or_all([each.read(_semantic) if isinstance(each, Buffer) else each for each in results])


@builtin
def call_smem(func: Any, args: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """The same, but what is annotated `InOut` comes back as a buffer."""
    return _one_or_all(_call(_semantic, _generator, plain(func), list(args)))


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else core.tuple(results)


def _call(semantic: Any, generator: Any, func: Any, operands: list[Any]) -> list[Any]:
    require(isinstance(func, _MlirFunction | _NativeFunction), "this is not a raw function", "use `@tle.raw.dialect`")
    problem = f"`{func.__name__}` takes {len(func.arg_names)} operands, not {len(operands)}"
    require(len(operands) == len(func.arg_names), problem, "pass one for each parameter")
    if isinstance(func, _NativeFunction):
        return [_call_native(semantic, func, [semantic.to_tensor(operand) for operand in operands])]
    converted = [_convert(semantic, each, *named) for each, named in zip(operands, func.operands.items(), strict=True)]
    generator.call_JitFunction(func, converted, {})
    return [each for each, kind in zip(converted, func.operands.values(), strict=True) if isinstance(kind, InOut)]


def _call_native(semantic: Any, function: _NativeFunction, operands: list[Any]) -> Any:
    widest = operands[0]
    for operand in operands:
        require(
            operand.dtype.is_fp32(), f"`{function.__name__}` is given {operand.dtype}", "convert it to `tl.float32`"
        )
        widest = semantic.broadcast_impl_value(widest, operand)[0]
    operands = [semantic.broadcast_impl_value(operand, widest)[0] for operand in operands]
    return mark(semantic, "native", operands, widest.type, primitive=function.primitive)


def _convert(semantic: Any, value: Any, name: str, declared: Input) -> Any:
    """A tile becomes a buffer that holds it."""
    value = value if isinstance(value, Buffer) else semantic.to_tensor(value)
    shape, memory = shape_of(value), _MEMREF.fullmatch(declared.kind)
    sizes, kind = (memory[1].split("x")[:-1], memory[2]) if memory else ([], declared.kind)
    fits = len(sizes) == len(shape) and all(size in ("?", str(n)) for size, n in zip(sizes, shape, strict=True))
    problem = f"`{name}` is declared {declared.kind}, and is given {list(shape) or 'a scalar'} of {value.dtype}"
    require(fits and TYPES.get(kind) == value.dtype, problem, "convert the operand, or change the annotation")
    require(memory or not isinstance(declared, InOut), f"the scalar `{name}` cannot be `InOut`", "make it a memref")
    if isinstance(value, Buffer) or not memory:
        return value
    buffer = allocate(semantic, shape, value.dtype)
    buffer.write(value, semantic)
    return buffer
