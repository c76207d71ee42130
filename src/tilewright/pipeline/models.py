"""Whole models: the two ways in, which load their libraries only when they are used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilewright.diagnostics import InputError, Location
from tilewright.graph.model import Style
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Device
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

_current: ContextVar[Device | None] = ContextVar("run", default=None)


@contextmanager
def serving_models(device: Device) -> Iterator[None]:
    """Inside the block, models from `torch.compile` run on `device`."""
    token = _current.set(device)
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
        return run, run.style if isinstance(run, Run) else Style()

    return compile_module(module, examples, machine)


def run_onnx(path: Path, run: Run, inputs: Mapping[str, Array] | None) -> dict[str, Array]:
    if not find_spec("onnx"):
        raise InputError("this needs `onnx`", hint="install it with `pip install 'tilewright[onnx]'`")
    from tilewright.frontends.onnx.models import load_model, run_model

    return run_model(load_model(path), inputs, run, run.style, Location(str(path)))
