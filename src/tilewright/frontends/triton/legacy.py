"""What Triton 3.9 took away and published kernels still use: block pointers, and tuning keys that name no parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl
from triton.language import core
from triton.runtime.autotuner import Autotuner

from tilewright.frontends.patching import Patches

_LOAD, _STORE, _MAKE_TUNER = core.load, core.store, Autotuner.__init__


def restore_removed_features(patches: Patches) -> None:
    if "boundary_check" in _LOAD.signature.parameters:
        return
    patches.set(Autotuner, "__init__", _make_tuner)
    for name, function in {"make_block_ptr": _make, "advance": _advance, "load": _load, "store": _store}.items():
        patches.set(tl, name, core.builtin(function))


def _make_tuner(tuner: Any, fn: Any, arg_names: Any, configs: Any, key: Any, *args: Any, **kwargs: Any) -> None:
    _MAKE_TUNER(tuner, fn, arg_names, configs, [name for name in key if name in arg_names], *args, **kwargs)


@dataclass(frozen=True)
class _BlockPointerType(core.base_type):  # type: ignore[misc]
    parts: Any
    block_shape: tuple[int, ...]

    @property
    def element_ty(self) -> Any:
        return self.parts[0].element_ty

    def mangle(self) -> str:
        return f"B{'_'.join(map(str, self.block_shape))}{self.parts.mangle()}"

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        self.parts._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[_BlockPointer, int]:
        parts, cursor = self.parts._unflatten_ir(handles, cursor)
        return _BlockPointer(parts, self.block_shape), cursor


@dataclass(frozen=True)
class _BlockPointer(core.base_value):  # type: ignore[misc]
    parts: Any
    """A Triton tuple: the base, then the shape, the strides and the offsets as tuples of i64."""
    block_shape: tuple[int, ...]

    @property
    def type(self) -> _BlockPointerType:
        return _BlockPointerType(self.parts.type, self.block_shape)

    dtype = type

    def advance(self, offsets: Any, _semantic: Any) -> _BlockPointer:
        *fixed, corner = self.parts
        moved = [_semantic.add(old, step, False) for old, step in zip(corner, _wide(offsets, _semantic), strict=True)]
        return replace(self, parts=core.tuple([*fixed, core.tuple(moved)]))

    def elements(self, checked: Any, semantic: Any) -> tuple[Any, Any]:
        """The block's pointers, and a mask along the `checked` dimensions, or None."""
        (pointers, shape, strides, corner), mask, rank = self.parts, None, len(self.block_shape)
        for dim, size in enumerate(self.block_shape):
            index = semantic.add(corner[dim], semantic.arange(0, size), False)
            for axis in (axis for axis in range(rank) if axis != dim):
                index = semantic.expand_dims(index, axis)
            pointers = semantic.add(pointers, semantic.mul(index, strides[dim], False), False)
            if dim in _items(checked):
                from_start = semantic.greater_equal(index, semantic.to_tensor(0))
                inside = semantic.and_(from_start, semantic.less_than(index, shape[dim]))
                mask = inside if mask is None else semantic.and_(mask, inside)
        return pointers, mask

    def _set_name(self, builder: Any, name: str) -> None:
        """The parts keep their own names."""

    def _flatten_ir(self, handles: list[Any]) -> None:
        self.parts._flatten_ir(handles)


def _items(value: Any) -> list[Any]:
    value = core._unwrap_if_constexpr(value)
    values = value if isinstance(value, Sequence | core.tuple) else [] if value is None else [value]
    return [core._unwrap_if_constexpr(item) for item in values]


def _wide(values: Any, semantic: Any) -> Any:
    return core.tuple([semantic.cast(semantic.to_tensor(value), core.int64) for value in _items(values)])


def _make(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any) -> Any:
    extents = [_wide(values, _semantic) for values in (shape, strides, offsets)]
    if {len(values) for values in extents} != {len(_items(block_shape))}:
        raise ValueError("a block pointer's shape, strides, offsets and block shape must have one length")
    return _BlockPointer(core.tuple([base, *extents]), tuple(_items(block_shape)))


def _advance(base: _BlockPointer, offsets: Any, _semantic: Any) -> _BlockPointer:
    return base.advance(offsets, _semantic)


def _load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    *hints: Any,
    _semantic: Any,
    **named_hints: Any,
) -> Any:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = _unmasked(pointer, mask).elements(boundary_check, _semantic)
        other = None if mask is None else float("nan") if padding_option == "nan" else 0
    return _LOAD(pointer, mask, other, _semantic=_semantic, **named_hints)


def _store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    *hints: Any,
    _semantic: Any,
    **named_hints: Any,
) -> Any:
    if isinstance(pointer, _BlockPointer):
        pointer, mask = _unmasked(pointer, mask).elements(boundary_check, _semantic)
    return _STORE(pointer, value, mask, _semantic=_semantic, **named_hints)


def _unmasked(pointer: _BlockPointer, mask: Any) -> _BlockPointer:
    if core._unwrap_if_constexpr(mask) is not None:
        raise ValueError("a block pointer takes `boundary_check`, not a mask")
    return pointer
