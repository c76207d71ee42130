"""How the hot loops are compiled. None of them allocates, so reference counting is off."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def entry(function: Function) -> Function:
    """A function that Python calls. Its machine code is cached on disk.

    Numba notices changes only to the function's own file, so its name is made to depend on its callees' too.
    """
    files = {*Path(function.__code__.co_filename).parent.glob("*.py"), Path(__file__).with_name("alu.py")}
    sources = (text for file in sorted(files) if b"from tilewright.cgra.compiled" in (text := file.read_bytes()))
    function.__qualname__ += f"_{zlib.crc32(b''.join(sources)):08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def inner(function: Function, *, inline: bool = False) -> Function:
    """A function that only compiled code calls.

    Numba would compile it again for each width of integer, and for each literal, that it is called with.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(forceinline=inline, error_model="numpy", **options)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template(
        tuple(numba.int64 if isinstance(each, numba.types.Integer) else each for each in types), named
    )
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """The same, for one that is too small and too hot to be worth a call."""
    return inner(function, inline=True)
