"""Compiles hot loops with numba. Nothing in them allocates, so reference counting is off."""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from tilewright.cache import read_entry, write_entry

Function = TypeVar("Function", bound=Callable[..., Any])
_INTERNAL = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_EXTERNAL = {"_nrt": False, "nogil": True, "error_model": "numpy"}


def inlined(function: Function) -> Function:
    """Compile a function into its callers."""
    return internal(function, inline=True)


def internal(function: Function, *, inline: bool = False) -> Function:
    """Compile a function that only compiled code calls, once for all widths and literals of signed integers."""
    dispatcher = numba.njit(forceinline=inline, pipeline_class=_PartCompiler, **_INTERNAL)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template(tuple(map(_widened, types)), named)
    return cast(Function, dispatcher)


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked into its callers. Numba would optimise and assemble it at every level of calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps a copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _PartCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _widened(kind: Any) -> Any:
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.signed else kind


def entry(function: Function, *, meanwhile: Sequence[str] = ()) -> Function:
    """Compile a function that Python calls, and keep it on disk for as long as all that it reaches is the same.

    While it is being compiled, other cores run `python -m` with each of `meanwhile`, to compile what is needed next.
    """
    dispatcher = numba.njit(**_EXTERNAL)(function)
    with suppress(RuntimeError):  # There is no folder that numba may write to.
        dispatcher._cache = _Cache(function)
        dispatcher._compiler.compile = _alongside(meanwhile)(dispatcher._compiler.compile)
    return cast(Function, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own has no checksums, and its index can name another process's code. Ours has a file for each key."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = self

    @cached_property
    def _version(self) -> str:
        return _version(self._py_func)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all of its library, which only compiling needs."""
        return self._load_overload(signature, context)

    def load(self, key: Any) -> Any:
        content = read_entry(self._entry(key), repr((key, self._version)))
        return content and pickle.loads(content)

    def save(self, key: Any, compiled: Any) -> None:
        write_entry(self._entry(key), repr((key, self._version)), serialize.dumps(compiled))

    def _entry(self, key: Any) -> Path:
        """By the arguments' types and the processor, so that a new version takes an old one's place."""
        variant = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        name = f"{self._py_func.__module__}.{self._py_func.__name__}.{sys.implementation.cache_tag}"
        return Path(self.cache_path, f"{name}.{variant}.nbc")


def _version(function: Callable[..., Any]) -> str:
    """From the constants that it reaches, and the files of the functions, classes and modules of ours that it does."""
    reached: list[Any] = [function, sys.modules[__name__]]
    constants = []
    for each in filter(inspect.isfunction, reached):
        names = [*each.__code__.co_names, *re.findall(r"\w+", str(each.__annotations__))]
        modules = (used for used in map(each.__globals__.get, names) if inspect.ismodule(used) and _is_ours(used))
        for scope in (each.__globals__, *map(vars, modules)):
            for used in (scope[name] for name in names if name in scope):
                if isinstance(used, int | float | tuple | np.ndarray):
                    constants.append(repr(used.tolist() if isinstance(used, np.ndarray) else used))
                elif _is_ours(used) and (used := inspect.unwrap(used)) not in reached:
                    reached.append(used)
    sources = [Path(file).read_bytes() for file in sorted(set(map(inspect.getfile, reached)))]
    return hashlib.sha256(b"".join([repr((numba.__version__, constants)).encode(), *sources])).hexdigest()


def _is_ours(used: object) -> bool:
    return str(getattr(used, "__name__" if inspect.ismodule(used) else "__module__", "")).startswith("tilewright")


@contextmanager
def _alongside(commands: Sequence[str]) -> Iterator[None]:
    """Whatever they fail to compile is compiled here later, so their output and status do not matter."""
    if sys.stderr and sys.stderr.isatty():
        _announce()
    processes = [
        subprocess.Popen([sys.executable, "-P", "-m", *command.split()], stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
        for command in (commands if len(os.sched_getaffinity(0)) > 1 else ())
    ]
    try:
        yield
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
            process.wait()


@cache
def _announce() -> None:
    print("note: compiling Tilewright's own inner loops, which only a first run does", file=sys.stderr)


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    """A structured type, from the names of its fields."""
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])
