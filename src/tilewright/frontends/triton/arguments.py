"""The arguments of a launch: made acceptable to Triton on the way in, and turned into arrays on the way out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.ir.dtypes import Array, DType, strided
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
    return dtype.wrapped(int(value))


def slack(value: Any, array: Array) -> tuple[int, int]:
    """How many elements of a tensor's allocation lie below the tensor, and how many above. `array` is the tensor."""
    if isinstance(value, HostTensor):
        owner = link = array
        while (link := getattr(link, "base", None)) is not None:  # type: ignore[assignment]
            owner = link if isinstance(link, np.ndarray) else owner
        start, end = byte_bounds(owner)
    else:
        storage = _holder(value).untyped_storage()
        start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    low, high = byte_bounds(array)
    return max(low - start, 0) // array.itemsize, max(end - high, 0) // array.itemsize


def widen(array: Array, below: int, above: int) -> Array:
    """An array with the same first element that spans `below` and `above` more elements."""
    low, high = ((bound - array.ctypes.data) // array.itemsize for bound in byte_bounds(array))
    if below or low:
        return strided(np.atleast_1d(array), 0, (below - low + 1, high + above), (-1, 1))
    return strided(np.atleast_1d(array), 0, (high + above,), (1,))


def _holder(value: Any) -> Any:
    """A torch tensor, or the one inside a wrapper such as `triton.reinterpret` makes, or else None."""
    torch, candidates = sys.modules.get("torch"), [value, *getattr(value, "__dict__", {}).values()]
    return torch and next((each for each in candidates if isinstance(each, torch.Tensor)), None)


def _wrapped(wrapper: Any, tensor: Any, dtype: DType) -> Array | None:
    """A wrapper may have its own start, type and strides. If they do not fit, it gets the rest of the allocation."""
    storage, width = tensor.untyped_storage(), dtype.numpy.itemsize
    memory = tensor.new_empty(0, dtype=sys.modules["torch"].uint8).set_(storage).numpy()
    if not 0 <= (start := wrapper.data_ptr() - storage.data_ptr()) <= len(memory):
        return None
    if width == tensor.element_size() and hasattr(wrapper, "shape") and hasattr(wrapper, "stride"):
        with suppress(ValueError):
            strides = [width * stride for stride in wrapper.stride()]
            return np.ndarray(wrapper.shape, dtype.numpy, memory, start, strides)
    return np.ndarray(((len(memory) - start) // width,), dtype.numpy, memory, start)


def as_tensor(value: Any, dtype: DType) -> Array | Tensor | None:
    """An array over the same memory as a tensor, a `Tensor` if it has no contents, or None if it is out of reach."""
    if isinstance(value, HostTensor):
        return value.value
    if (tensor := _holder(value)) is None or tensor.layout != (torch := sys.modules["torch"]).strided:
        return None
    if tensor is not value:
        return _wrapped(value, tensor, dtype) if tensor.is_cpu else None
    with torch._C.DisableTorchFunction():
        if value.is_meta:
            return Tensor(value.shape, dtype, value.stride())
        if not value.is_cpu:
            return None
        # NumPy lacks some of torch's types, so all cross over as integers.
        array: Array = value.detach().view(getattr(torch, f"int{8 * value.element_size()}")).numpy()
    return array.view(dtype.numpy) if array.itemsize == dtype.numpy.itemsize else None
