"""Where a PyTorch script believes its tensors to be. All are in the CPU's memory, but a transfer must still copy.

Scripts count on that to keep an input which a kernel overwrites. So a storage that is "on the GPU" bears a mark, which
passes to whatever is computed from it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_TOLD_THE_TRUTH = ("torch", "triton", "helion", "tilewright")
_MARK = "tilewright_on_gpu"


def user_is_asking() -> bool:
    """Whether the caller's caller is the user's code."""
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] not in _TOLD_THE_TRUTH


def is_cuda(where: Any) -> bool:
    return (where if isinstance(where, str) else str(getattr(where, "type", ""))).startswith("cuda")


def placing_mode(torch: Any, claim_the_gpu: Callable[[], None]) -> Any:
    """A torch function mode that turns "cuda" into the CPU."""
    functional = torch.nn.functional
    accumulating = {getattr(owner, name) for owner in (torch, torch.Tensor) for name in ("matmul", "mm", "bmm")}
    accumulating |= {torch.Tensor.__matmul__, functional.linear, functional.layer_norm}
    transfers = (torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.cpu, torch.as_tensor, torch.asarray)

    def has_storage(value: Any) -> bool:
        return type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value)

    def on_gpu(value: Any) -> bool:
        return has_storage(value) and hasattr(value.untyped_storage(), _MARK)

    def marked(result: Any) -> Any:
        for tensor in filter(has_storage, result if isinstance(result, tuple) else [result]):
            setattr(tensor.untyped_storage(), _MARK, True)
        return result

    def is_view_of(result: Any, source: Any) -> bool:
        return result is source or (isinstance(source, np.ndarray) and result.data_ptr() == source.ctypes.data)

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs, source = kwargs or {}, args[0] if args else None
            if function is torch.device:
                where = function(*args, **kwargs)
                return function("cuda:0") if is_cuda(where) and user_is_asking() else where
            if function is torch.Tensor.unflatten:  # Under a mode, `torch.compile` cannot trace the method.
                return torch.unflatten(*args, **kwargs)
            if function is torch.Tensor.pin_memory:
                return source
            if kwargs.get("pin_memory"):
                kwargs = kwargs | {"pin_memory": False}

            where, is_traced = _destination(torch, function, args, kwargs), torch.compiler.is_dynamo_compiling()
            if to_gpu := is_cuda(where) or type(where) is int:
                claim_the_gpu()
                function, args, kwargs = _for_the_cpu(torch, function, args, kwargs)
            if function in accumulating and type(source) is torch.Tensor and not is_traced:
                result = _in_float32(torch, function, args, kwargs)
            else:
                result = function(*args, **kwargs)
            if is_traced:
                return result
            if where is None:
                first = source[0] if isinstance(source, list | tuple) and source else source
                return marked(result) if on_gpu(first) else result
            # To a library every device is the CPU, so by `y.to(x.device)` it means no transfer.
            moves = function in transfers and on_gpu(source) != to_gpu and (to_gpu or user_is_asking())
            result = result.clone() if moves and is_view_of(result, source) else result
            return marked(result) if to_gpu else result

    return Mode


def _destination(torch: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The device that a call names, or None."""
    if function in (torch.Tensor.cuda, torch.Tensor.cpu):
        return "cuda" if function is torch.Tensor.cuda else "cpu"
    if function is torch.Tensor.to and len(args) > 1 and isinstance(args[1], (str, int, torch.device)):
        return args[1]
    return kwargs.get("device")


def _for_the_cpu(torch: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """A call that names the GPU, with the CPU in its place."""
    if function is torch.Tensor.cuda:
        return torch.Tensor.cpu, args[:1], {}
    if kwargs.get("device") is None:
        return function, (args[0], "cpu", *args[2:]), kwargs
    return function, args, kwargs | {"device": "cpu"}


def _in_float32(torch: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Compute on 16-bit floats as a GPU does, in fp32 with one rounding.

    Scripts check kernels against these functions. The CPU's own 16-bit versions are a hundred times slower, or sum
    gradients in 16 bits and so fail the script's tolerance.
    """
    dtypes = {value.dtype for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)}
    if (
        dtypes not in ({torch.float16}, {torch.bfloat16})
        or "out" in kwargs
        or torch.dtype in map(type, (*args, *kwargs.values()))
    ):
        return function(*args, **kwargs)

    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) else value

    return function(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()}).to(dtypes.pop())
