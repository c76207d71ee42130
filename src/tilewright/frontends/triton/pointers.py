"""What stands in for Triton's pointers and descriptors, and how they pass through control flow as plain integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import BlockArgument, SSAValue

from tilewright.frontends.refusal import Refusal
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.tle.dialect import AllocOp


@dataclass(frozen=True)
class Pointer:
    """Offsets, as i64 counts of the type pointed to, into one of `buffers`. `which` chooses by `number_of`."""

    buffers: tuple[SSAValue, ...]
    offsets: SSAValue
    which: SSAValue | None = None

    def map(self, move: Callable[[SSAValue], SSAValue]) -> Pointer:
        return Pointer(self.buffers, move(self.offsets), self.which and move(self.which))


@dataclass(frozen=True)
class Descriptor:
    base: Pointer
    shape: tuple[SSAValue, ...]
    strides: tuple[SSAValue, ...]
    pads_with_nan: bool


Value = SSAValue | Pointer | Descriptor


def start_of(builder: Builder, buffer: SSAValue) -> Pointer:
    return Pointer((buffer,), builder.constant(0, DType.I64))


def number_of(buffer: SSAValue) -> int:
    """Parameters count up from 0, and local buffers down from -1."""
    if isinstance(buffer, BlockArgument):
        return buffer.index
    if isinstance(buffer.owner, AllocOp):
        return -1 - buffer.owner.number.value.data
    raise Refusal("choosing at run time between a remote buffer and another", "choose the peer, then call `tle.remote`")


def buffers_of(value: Value) -> tuple[SSAValue, ...]:
    if isinstance(value, Descriptor):
        return value.base.buffers
    return value.buffers if isinstance(value, Pointer) else ()


def join(value: Value, other: Value) -> Value:
    """A form that can hold either value. Only its structure matters, and its buffers."""
    if isinstance(value, Descriptor):
        assert isinstance(other, Descriptor)
        if value.pads_with_nan != other.pads_with_nan:
            raise Refusal("choosing between descriptors with different padding", "give both the same padding")
        base = join(value.base, other.base)
        assert isinstance(base, Pointer)
        return replace(value, base=base)
    if isinstance(value, Pointer):
        buffers = {*value.buffers, *buffers_of(other)}
        return replace(value, buffers=tuple(sorted(buffers, key=number_of) if len(buffers) > 1 else buffers))
    return value


def flatten(builder: Builder, values: Sequence[Value], forms: Sequence[Value]) -> list[SSAValue]:
    """The integers and tiles that carry each value, in the form that `join` gave for it."""
    parts: list[SSAValue] = []
    for value, form in zip(values, forms, strict=True):
        if isinstance(value, Descriptor):
            parts += [*value.shape, *value.strides]
            value = value.base
        if not isinstance(value, Pointer):
            parts.append(value)
            continue
        parts.append(value.offsets)
        if len(buffers_of(form)) > 1:
            only = number_of(value.buffers[0]) if value.buffers else 0
            parts.append(value.which or builder.constant(only, DType.I32, shape_of(value.offsets)))
    return parts


def unflatten(parts: Sequence[SSAValue], forms: Sequence[Value]) -> list[Value]:
    rest = iter(parts)
    return [_rebuild(rest, form) for form in forms]


def _rebuild(parts: Iterator[SSAValue], form: Value) -> Value:
    if isinstance(form, Descriptor):
        shape, strides = tuple(next(parts) for _ in form.shape), tuple(next(parts) for _ in form.strides)
        return Descriptor(_rebuild_pointer(parts, form.base), shape, strides, form.pads_with_nan)
    return _rebuild_pointer(parts, form) if isinstance(form, Pointer) else next(parts)


def _rebuild_pointer(parts: Iterator[SSAValue], form: Pointer) -> Pointer:
    return Pointer(form.buffers, next(parts), next(parts) if len(form.buffers) > 1 else None)
