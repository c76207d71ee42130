"""What all the extensions are made of: markers, and values that Triton can pass to functions and carry in loops."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from triton.language import core

from tilewright.diagnostics import KernelError

MARKER = "tle."
_Function = TypeVar("_Function", bound=Callable[..., Any])


def builtin(function: _Function) -> _Function:
    """Let kernels call it. Unlike Triton's own decorator, this lets the host call it too."""
    setattr(function, core.TRITON_BUILTIN, True)
    return function


def mark(semantic: Any, name: str, operands: Sequence[Any] = (), result: Any = core.int32, **fields: Any) -> Any:
    """Leave a call of an unknown, impure function, which no pass of Triton's will move or remove."""
    handles, builder = [semantic.to_tensor(operand).handle for operand in operands], semantic.builder
    symbol = f"{MARKER}{name} {json.dumps(fields)}"
    return core.tensor(builder.create_extern_elementwise("", "", symbol, handles, result.to_ir(builder), False), result)


def plain(value: Any) -> Any:
    """A compile-time value without Triton's wrappers, with tuples for its lists."""
    while isinstance(value, core.constexpr):
        value = value.value
    return tuple(map(plain, value)) if isinstance(value, list | tuple | core.tuple) else value


def require(holds: object, problem: str, hint: str) -> None:
    if not holds:
        raise KernelError(problem, hint=hint)


def sizes(value: Any, what: str) -> tuple[int, ...]:
    found: tuple[int, ...] = plain(value)
    fits = isinstance(found, tuple) and found and all(isinstance(size, int) and size > 0 for size in found)
    require(fits, f"{what} must be a list of positive numbers known at compile time", "use `tl.constexpr` sizes")
    return found


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(plain(value.shape))


def index(semantic: Any, value: Any, what: str, limit: int | None = None) -> Any:
    """A scalar as i32. If it is known at compile time, it must lie below `limit`."""
    if isinstance(number := plain(value), int) and limit is not None:
        require(0 <= number < limit, f"{what} is {number}", f"it must be from 0 to {limit - 1}")
    scalar = semantic.to_tensor(number)
    require(scalar.dtype.is_int() and not scalar.shape, f"{what} must be one integer", "pass a scalar")
    return semantic.cast(scalar, core.int32)


def along(semantic: Any, shape: Sequence[int], dim: int) -> Any:
    """Each element's index along one dimension, with size 1 along the others."""
    line = semantic.arange(0, shape[dim])
    for other in range(len(shape)):
        line = line if other == dim else semantic.expand_dims(line, other)
    return line


class Composite(core.base_value):  # type: ignore[misc]
    """A dataclass whose fields are Triton's values or compile-time ones."""

    @property
    def type(self) -> _CompositeType:
        fields = vars(self).items()
        return _CompositeType(
            type(self),
            tuple((name, value.type) for name, value in fields if isinstance(value, core.base_value)),
            tuple((name, value) for name, value in fields if not isinstance(value, core.base_value)),
        )

    def _flatten_ir(self, handles: list[Any]) -> None:
        for name, _ in self.type.dynamic:
            getattr(self, name)._flatten_ir(handles)

    def _set_name(self, builder: Any, name: str) -> None:
        """The fields keep their own names."""


@dataclass(frozen=True)
class _CompositeType(core.base_type):  # type: ignore[misc]
    kind: type
    dynamic: tuple[tuple[str, Any], ...]
    static: tuple[tuple[str, Any], ...]

    def mangle(self) -> str:
        text = repr(([kind.mangle() for _, kind in self.dynamic], self.static))
        return self.kind.__name__ + hashlib.sha256(text.encode()).hexdigest()[:16]

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        for _, kind in self.dynamic:
            kind._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[Any, int]:
        fields = dict(self.static)
        for name, kind in self.dynamic:
            fields[name], cursor = kind._unflatten_ir(handles, cursor)
        return self.kind(**fields), cursor
