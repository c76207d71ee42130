"""The arguments of a launch: made acceptable to Triton on the way in, and turned into arrays on the way out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from triton.runtime.jit import TensorWrapper

from tilewright.ir.dtypes import Array, DType
from tilewright.ir.launch import Argument, Tensor

Leaf = tuple[str, str, Any]
"""A parameter's name, its Triton type and its value."""


class HostTensor:
    """A NumPy array or a `Tensor`, with the few methods of a torch tensor that Triton calls."""

    def __init__(self, value: Array | Tensor) -> None:
        self.value, self.dtype = value, value.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name)

    def __len__(self) -> int:
        return int(self.value.shape[0])

    def data_ptr(self) -> int:
        """Triton reads only the alignment, which means nothing here."""
        return 0

    def stride(self) -> tuple[int, ...]:
        width = self.dtype.itemsize if isinstance(self.value, np.ndarray) else 1
        return tuple(stride // width for stride in self.value.strides)


def adapt(value: Any) -> Any:
    """An argument as Triton can take it."""
    if isinstance(value, np.ndarray | Tensor):
        return HostTensor(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        items = [adapt(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def leaves(name: str, kind: Any, value: Any) -> Iterator[Leaf]:
    """The TTIR parameters that one Python parameter becomes."""
    if isinstance(kind, tuple):
        for label, part, item in zip(getattr(value, "_fields", range(len(kind))), kind, value, strict=True):
            yield from leaves(f"{name}.{label}", part, item)
    elif kind != "constexpr":
        yield name, kind, value
        if kind.startswith("tensordesc"):
            yield from ((f"{name}.shape.{dim}", "i32", size) for dim, size in enumerate(value.shape))
            yield from ((f"{name}.stride.{dim}", "i64", stride) for dim, stride in enumerate(value.strides))


def as_scalar(value: Any, dtype: DType) -> Argument:
    """A number as the kernel sees it: rounded to its type, or with its bits read as signed."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float(dtype.numpy.type(value))
    low, high = dtype.limits
    return (int(value) - low) % (high - low + 1) + low


def as_tensor(value: Any, dtype: DType) -> Array | Tensor | None:
    """An array over the same memory as a tensor, a `Tensor` if it has no contents, or None if it is out of reach."""
    if isinstance(value, TensorWrapper):
        value = value.base
    if isinstance(value, HostTensor):
        return value.value
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    with torch._C.DisableTorchFunction():
        if value.is_meta:
            return Tensor(value.shape, dtype, value.stride())
        if not value.is_cpu:
            return None
        # NumPy lacks some of torch's types, so all cross over as integers.
        array: Array = value.detach().view(getattr(torch, f"int{8 * value.element_size()}")).numpy()
    return array.view(dtype.numpy) if array.itemsize == dtype.numpy.itemsize else None
