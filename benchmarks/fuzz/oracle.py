"""Runs samples in Triton's interpreter, which can only be chosen before Triton is imported: hence a process apart."""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fuzz.generator import OUTPUTS, Sample, generate


def load_kernel(sample: Sample, seed: int, folder: Path) -> Any:
    (path := folder / f"seed_{seed}.py").write_text(sample.source)
    return runpy.run_path(str(path))["kernel"]


def expected_outputs(seeds: range, folder: Path) -> list[dict[str, np.ndarray]]:
    command = [sys.executable, "-m", __name__, str(seeds.start), str(seeds.stop), str(folder.resolve())]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, cwd=Path(__file__).parents[2], check=True)
    return [dict(np.load(folder / f"seed_{seed}.npz")) for seed in seeds]


def _interpret(seeds: range, folder: Path) -> None:
    import torch

    for seed in seeds:
        sample = generate(seed)
        tensors = {name: torch.from_numpy(x) for name, x in sample.arguments.items() if isinstance(x, np.ndarray)}
        with np.errstate(all="ignore"):
            load_kernel(sample, seed, folder)[sample.grid](**sample.arguments | tensors)
        np.savez(folder / f"seed_{seed}.npz", **{name: tensors[name].numpy() for name in OUTPUTS})


if __name__ == "__main__":
    _interpret(range(int(sys.argv[1]), int(sys.argv[2])), Path(sys.argv[3]))
