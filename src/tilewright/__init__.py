"""Tilewright: a compiler and simulator that maps kernels onto spatial accelerators.

This is the whole public API. Each name is imported on first use, because Triton imports this package whenever it is
installed, and the command line should start quickly.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright.diagnostics import TilewrightError
    from tilewright.explore.modaf import MoDAFSampler
    from tilewright.ir.launch import Tensor
    from tilewright.machine.files import load_machine
    from tilewright.mesh.plan import Plan
    from tilewright.pipeline.api import compile, simulate
    from tilewright.pipeline.program import Program

__all__ = ["MoDAFSampler", "Plan", "Program", "Tensor", "TilewrightError", "compile", "load_machine", "simulate"]

_HOMES = {
    "MoDAFSampler": "explore.modaf",
    "Plan": "mesh.plan",
    "Program": "pipeline.program",
    "Tensor": "ir.launch",
    "TilewrightError": "diagnostics",
    "compile": "pipeline.api",
    "load_machine": "machine.files",
    "simulate": "pipeline.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    return getattr(import_module(f"tilewright.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
