"""Compiles hot loops with numba. Nothing in them allocates, so reference counting is off."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
_INTERNAL = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_EXTERNAL = {"_nrt": False, "nogil": True, "error_model": "numpy"}


def inlined(function: Function) -> Function:
    """Compile a function into its callers."""
    return internal(function, inline=True)


def internal(function: Function, *, inline: bool = False) -> Function:
    """Compile a function that only compiled code calls, once for all widths and literals of signed integers."""
    dispatcher = numba.njit(forceinline=inline, **_INTERNAL)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template(tuple(map(_widened, types)), named)
    return cast(Function, dispatcher)


def _widened(kind: Any) -> Any:
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.signed else kind


def cached(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk. It should hold `digest` of its callees' folder."""
    try:
        return cast(Function, numba.njit(cache=True, **_EXTERNAL)(function))
    except RuntimeError:  # There is no folder that numba may write to.
        return cast(Function, numba.njit(**_EXTERNAL)(function))


def entry(function: Function) -> Function:
    """`cached`, under a name that changes with the source of any function or class that it reaches."""
    reached: list[Any] = [function]
    for each in reached:
        used: Iterable[Any] = map(each.__globals__.get, each.__code__.co_names) if inspect.isfunction(each) else ()
        ours = (inspect.unwrap(other) for other in used if getattr(other, "__module__", "").startswith("tilewright"))
        reached += [other for other in dict.fromkeys(ours) if other not in reached]
    sources = (Path(file).read_bytes() for file in sorted({inspect.getfile(each) for each in reached}))
    function.__qualname__ += f"_{hashlib.sha256(b''.join(sources)).hexdigest()[:8]}"
    return cached(function)


def digest(*folders: Path) -> str:
    """Numba's cache watches only a function's own file and its closure, so a closure holds this for the other files."""
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    """A structured type, from the names of its fields."""
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])
