"""Whole models: the two ways in, which load their libraries only when they are used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.diagnostics import Location, require
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Device
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

if TYPE_CHECKING:
    from tilewright.graph.model import Style

_current: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def serving_models(run: Run) -> Iterator[None]:
    """Inside the block, models from `torch.compile` go to `run`."""
    token = _current.set(run)
    try:
        yield
    finally:
        _current.reset(token)


def torch_backend(module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """The back end `tilewright` of `torch.compile`. `options` describe the machine for calls outside any run."""
    from tilewright.frontends.torch.backend import compile_module

    others = dict(options or {})
    settings = Settings.of(others.pop("machine", "wormhole"), others)

    def machine() -> tuple[Device, Style]:
        run = _current.get() or Run(settings)
        return run, run.style

    return compile_module(module, examples, machine)


def run_onnx(path: Path, run: Run, inputs: Mapping[str, Array] | None) -> dict[str, Array]:
    require("onnx", "onnx")
    from tilewright.frontends.onnx.models import load_model, run_model

    return run_model(load_model(path), inputs, run, run.style, Location(str(path)))
