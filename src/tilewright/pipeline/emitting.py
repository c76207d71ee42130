"""What `--emit` writes: a folder for each launch, with its runners-up inside and a model's manifest beside it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from tilewright.documents import FORMAT
from tilewright.files import write_file, write_folder
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Launch, Stage
from tilewright.pipeline.program import Program
from tilewright.pipeline.timings import RUNNER_UP, forget_runners_up
from tilewright.target import Executable


def folder_name(number: int, launch: Launch) -> str:
    return f"{number:03}-{re.sub(r'[^A-Za-z0-9_]', '_', launch.kernel.name)[:64]}"


class Emitter:
    def __init__(self, directory: Path, *, joins_models: bool) -> None:
        """If it `joins_models`, a whole model also gets what runs its kernels as one."""
        self.directory, self._joins_models = directory, joins_models
        self._stages: list[tuple[str, Stage]] = []
        """Those of the model that is under way, with their folders."""
        self._finished: dict[int, Stage] = {}
        """By identity, the stages of whole models, which are written once however often they are called."""

    def emit(self, number: int, program: Program, runners_up: Iterable[Executable]) -> None:
        launch, name = program.launch, folder_name(number, program.launch)
        if id(launch.stage) in self._finished:
            return
        program.emit(self.directory / name)
        folders = []
        for place, executable in enumerate(runners_up, 1):
            folders.append(self.directory / name / f"{RUNNER_UP}{place}")
            executable.emit(launch, folders[-1])
        forget_runners_up(self.directory / name, folders)
        if (stage := launch.stage) and self._joins_models:
            self._stages[stage.number :] = [(name, stage)]
            if len(self._stages) == stage.count:
                self._write_model(first=number - stage.number)
                self._finished.update((id(each), each) for _, each in self._stages)

    def _write_model(self, first: int) -> None:
        """`first` counts the launches that came before the model's."""
        tensors = {tensor["key"]: tensor for _, stage in self._stages for tensor in stage.tensors.values()}
        steps = [
            {"folder": folder, "tensors": {name: tensor["key"] for name, tensor in stage.tensors.items()}}
            for folder, stage in self._stages
        ]
        manifest, copies = (
            self.directory / (f"model-{first:03}.json" if first else "model.json"),
            self._stages[0][1].copies,
        )
        arrays = (each.contents for each in copies.values())
        if contents := {str(place): _portable(array) for place, array in enumerate(arrays) if array is not None}:
            write_file(manifest.with_suffix(".npz"), contents)
        listed = [{"name": name, "of": each.of, "source": each.source} for name, each in copies.items()]
        text = json.dumps({"format": FORMAT, "tensors": tensors, "steps": steps, "copies": listed})
        write_file(manifest, text + "\n")
        script = files("tilewright.pipeline").joinpath("support/model.py.in").read_text()
        write_folder(self.directory, {"model.py": script})


def _portable(array: Array) -> Array:
    """The floats that plain NumPy lacks travel as float32."""
    return array.astype("float32") if array.dtype.name.startswith(("bfloat", "float8")) else array
