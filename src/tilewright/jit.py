"""Compiles hot loops with numba. Nothing in them allocates, so reference counting is off."""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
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


def cached(function: Function, version: str = "", *, meanwhile: Sequence[str] = ()) -> Function:
    """Compile a function that Python calls, and keep it on disk for as long as its own file and `version` last.

    While it is being compiled, other cores run `python -m` with each of `meanwhile`, to compile what is needed next.
    """
    dispatcher = numba.njit(**_EXTERNAL)(function)
    with suppress(RuntimeError):  # There is no folder that numba may write to.
        dispatcher._cache = _Cache(function, version)
        dispatcher._compiler.compile = _alongside(meanwhile)(dispatcher._compiler.compile)
    return cast(Function, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own has no checksums, and its index can name another process's code. Ours has a file for each key."""

    def __init__(self, function: Callable[..., Any], version: str) -> None:
        super().__init__(function)
        self._version = numba.__version__, version, digest(Path(__file__), Path(inspect.getfile(function)))
        self._cache_file = self

    def load(self, key: Any) -> Any:
        content = read_entry(self._entry(key), repr((key, self._version)))
        return content and pickle.loads(content)

    def save(self, key: Any, compiled: Any) -> None:
        write_entry(self._entry(key), repr((key, self._version)), serialize.dumps(compiled))

    def _entry(self, key: Any) -> Path:
        """By the arguments' types and the processor, so that a new version takes an old one's place."""
        variant = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")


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


def entry(function: Function) -> Function:
    """`cached`, for as long as the source of every function and class that it reaches is the same."""
    reached: list[Any] = [function]
    for each in reached:
        used: Iterable[Any] = map(each.__globals__.get, each.__code__.co_names) if inspect.isfunction(each) else ()
        ours = (inspect.unwrap(other) for other in used if getattr(other, "__module__", "").startswith("tilewright"))
        reached += [other for other in dict.fromkeys(ours) if other not in reached]
    return cached(function, digest(*{Path(inspect.getfile(each)) for each in reached}))


def digest(*paths: Path) -> str:
    """Of source files, and of those directly in folders."""
    sources = sorted(file for path in paths for file in (path.glob("*.py") if path.is_dir() else [path]))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    """A structured type, from the names of its fields."""
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])
