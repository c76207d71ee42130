"""The libraries of the `cgra` extra, which are loaded when they are first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tilewright.diagnostics import InputError


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs `{error.name}`", hint="install it with `pip install 'tilewright[cgra]'`"
        ) from None


def run_yosys(*commands: str) -> None:
    """Run a script on a new design. Standard output belongs to the user's program, so Yosys logs nothing."""
    yosys = require("pyosys.libyosys")
    design = yosys.Design()
    for command in commands:
        yosys.Pass.call(design, f"tee -q {command}")
