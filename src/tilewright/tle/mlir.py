"""The operations that a `@dialect(name="mlir")` function may call, under the names of MLIR's Python bindings."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.language import core

from tilewright.diagnostics import suggest
from tilewright.tle.buffers import as_buffer
from tilewright.tle.values import builtin, plain, require

TYPES = {
    **{f"i{bits}": getattr(core, f"int{bits}") for bits in (1, 8, 16, 32, 64)},
    "index": core.int32,
    "bf16": core.bfloat16,
    "f16": core.float16,
    "f32": core.float32,
    "f64": core.float64,
}
_COMPARISONS = {"eq": "__eq__", "ne": "__ne__", "lt": "__lt__", "le": "__le__", "gt": "__gt__", "ge": "__ge__"}
_Operation = Callable[..., Any]


def _dialect(name: str, **operations: _Operation) -> ModuleType:
    """Kernels may name no global that is not a module, a function or a constant."""
    module = ModuleType(name)
    vars(module).update(operations)
    return module


def _type(name: Any) -> Any:
    require(plain(name) in TYPES, f"there is no type `{plain(name)}`", suggest(str(plain(name)), TYPES))
    return TYPES[plain(name)]


def _typed(function: _Operation, on_floats: bool) -> _Operation:
    """As in MLIR, nothing is converted implicitly."""

    @builtin
    def operation(*operands: Any, _semantic: Any = None) -> Any:
        values = [_semantic.to_tensor(operand) for operand in operands]
        fits = all(value.dtype == values[0].dtype and value.dtype.is_floating() == on_floats for value in values)
        problem = f"this needs {'floats' if on_floats else 'integers'} of one type"
        require(fits, f"{problem}, not {', '.join(str(value.dtype) for value in values)}", "convert them first")
        return function(*values, _semantic=_semantic)

    return operation


def _comparison(prefix: str, on_floats: bool) -> _Operation:
    known = {name if name in ("eq", "ne") and not on_floats else prefix + name: m for name, m in _COMPARISONS.items()}
    known.pop("one", None)  # Triton's `!=` holds for a NaN.

    @builtin
    def compare(predicate: Any, lhs: Any, rhs: Any, _semantic: Any = None) -> Any:
        name = str(plain(predicate))
        require(name in known, f"there is no predicate `{name}`", suggest(name, known))
        return _typed(getattr(core.tensor, known[name]), on_floats)(lhs, rhs, _semantic=_semantic)

    return compare


@builtin
def _convert(kind: Any, value: Any, _semantic: Any = None) -> Any:
    return _semantic.cast(_semantic.to_tensor(value), _type(kind))


@builtin
def _load(buffer: Any, indices: Any, _semantic: Any = None) -> Any:
    return core.load(as_buffer(buffer).at(plain(indices), _semantic), _semantic=_semantic)


@builtin
def _store(value: Any, buffer: Any, indices: Any, _semantic: Any = None) -> None:
    value = _semantic.to_tensor(value)
    require(value.dtype == as_buffer(buffer).dtype, f"{value.dtype} goes into {buffer.dtype}", "convert it first")
    core.store(buffer.at(plain(indices), _semantic), value, _semantic=_semantic)


@builtin
def _dim(buffer: Any, dim: Any) -> Any:
    return core.constexpr(as_buffer(buffer).shape[plain(dim)])


@builtin
def _yield(values: Any = ()) -> None:
    require(not len(values), "a loop carries the variables that it assigns", "assign them, and yield nothing")


_FLOATS = {"addf": core.add, "subf": core.sub, "mulf": core.mul, "divf": core.tensor.__truediv__}
_FLOATS |= {"negf": core.tensor.__neg__, "maxnumf": core.maximum, "minnumf": core.minimum}
_INTEGERS = {"addi": core.add, "subi": core.sub, "muli": core.mul, "maxsi": core.maximum, "minsi": core.minimum}
_INTEGERS |= {
    name: getattr(core.tensor, f"__{method}__")
    for name, method in [
        *[("divsi", "floordiv"), ("remsi", "mod"), ("andi", "and"), ("ori", "or"), ("xori", "xor")],
        *[("shli", "lshift"), ("shrsi", "rshift")],
    ]
}

arith = _dialect(
    "arith",
    **{name: _typed(function, True) for name, function in _FLOATS.items()},
    **{name: _typed(function, False) for name, function in _INTEGERS.items()},
    **dict.fromkeys(("constant", "index_cast", "extsi", "trunci", "extf", "truncf", "sitofp", "fptosi"), _convert),
    cmpi=_comparison("s", False),
    cmpf=_comparison("o", True),
    select=core.where,
)
math = _dialect(
    "math",
    absf=_typed(tl.abs, True),
    **{name: _typed(getattr(tl, name), True) for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos")},
    **{name: _typed(getattr(tl, name), True) for name in ("erf", "floor", "ceil", "fma")},
)
memref = _dialect("memref", load=_load, store=_store, dim=_dim)
scf = _dialect("scf", for_=core.range, yield_=_yield)
