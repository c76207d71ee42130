"""Programs from the whole compiler, emitted beside what our own simulator says that they compute."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.metalium.vendor import run_folders
from tilewright.mesh.program import MeshProgram


@dataclass
class Emitted:
    folder: Path
    program: MeshProgram
    simulated: dict

    @staticmethod
    def after_run(program, folder):
        """For a program that was emitted to the folder and then simulated."""
        launch = program.launch
        written = [view.parameter for memory in launch.memories if memory.written for view in memory.views]
        return Emitted(folder, program.executable.program, {name: launch.arguments[name].copy() for name in written})

    @staticmethod
    def of(program, folder):
        program.emit(folder)
        program.simulate()
        return Emitted.after_run(program, folder)


def run_all(device, chip, emitted):
    """Each with its `Result`."""
    return list(zip(emitted, run_folders(device, chip, [each.folder for each in emitted]), strict=True))


def distances(got, expected):
    """The relative error in the norm, and the worst element's error over the largest magnitude."""
    got, expected = (np.asarray(array).astype(np.float64).ravel() for array in (got, expected))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    error, expected = abs(got[finite] - expected[finite]), abs(expected[finite])
    if not error.any():
        return 0.0, 0.0
    return float(np.linalg.norm(error) / np.linalg.norm(expected)), float(error.max() / expected.max())
