"""Writes, beside the folders of a model's kernels, what runs them all as one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from tilewright.documents import FORMAT
from tilewright.files import write_file, write_folder
from tilewright.ir.launch import Stage


def emit_model(directory: Path, stages: Sequence[tuple[str, Stage]], first: int) -> None:
    """`stages` has each kernel's folder. `first` counts the launches that came before the model's."""
    tensors = {tensor["key"]: tensor for _, stage in stages for tensor in stage.tensors.values()}
    steps = [
        {"folder": folder, "tensors": {name: tensor["key"] for name, tensor in stage.tensors.items()}}
        for folder, stage in stages
    ]
    text = json.dumps({"format": FORMAT, "tensors": tensors, "steps": steps})
    write_file(directory / (f"model-{first:03}.json" if first else "model.json"), text + "\n")
    write_folder(directory, {"model.py": files("tilewright.pipeline").joinpath("support/model.py.in").read_text()})
