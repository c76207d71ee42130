"""Compiles hot loops with numba. Nothing in them allocates, so reference counting is off."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
_INTERNAL = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}


def inlined(function: Function) -> Function:
    """Compile a function into its callers."""
    return cast(Function, numba.njit(forceinline=True, **_INTERNAL)(function))


def internal(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, numba.njit(**_INTERNAL)(function))


def cached(function: Function) -> Function:
    """Compile a function that Python calls, and keep it on disk. It should hold `digest` of its callees' folder."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, _nrt=False)(function))
    except RuntimeError:  # There is no folder that numba may write to.
        return cast(Function, numba.njit(nogil=True, _nrt=False)(function))


def digest(*folders: Path) -> str:
    """Numba's cache watches only a function's own file and its closure, so a closure holds this for the other files."""
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    """A structured type, from the names of its fields."""
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])
