"""Launches kept on disk, to be replayed against a back end without torch or the projects they came from.

for name, launch in saved_launches(Path("saved"), "helion/"):
    interpret(launch)
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tilewright.documents import FORMAT, open_document
from tilewright.ir.dialect import KernelOp, dtype_of
from tilewright.ir.dtypes import strided
from tilewright.ir.launch import Argument, Kernel, Launch
from tilewright.ir.text import format_ir, parse_ir


def save_launch(launch: Launch, folder: Path) -> None:
    """Keep a launch that has not yet run. Arguments that share memory still do when it is loaded."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.mlir").write_text(format_ir(launch.kernel.op), encoding="utf-8")
    np.savez(folder / "memories.npz", *(launch.contents(memory).view(np.uint8) for memory in launch.memories))
    views = {
        view.parameter: [place, view.start, view.shape, view.strides]
        for place, memory in enumerate(launch.memories)
        for view in memory.views
    }
    kernel = {"digest": launch.kernel.digest, "dynamic": sorted(launch.kernel.dynamic)}
    record = {"format": FORMAT, "grid": launch.grid, "scalars": launch.scalars, "views": views} | kernel
    (folder / "launch.json").write_text(json.dumps(record))


def load_launch(folder: Path) -> Launch:
    """A fresh copy of the launch each time."""
    record, op = open_document(folder / "launch.json").data, parse_ir(folder / "kernel.mlir").ops.first
    assert isinstance(op, KernelOp)
    with np.load(folder / "memories.npz") as archive:
        memories = list(archive.values())

    def argument(name: str) -> Argument:
        if name in record["scalars"]:
            return record["scalars"][name]
        place, *layout = record["views"][name]
        return strided(memories[place].view(dtype_of(op.arguments[name]).numpy), *layout)

    kernel = Kernel(op, record["digest"], frozenset(record["dynamic"]))
    return Launch(kernel, tuple(record["grid"]), {name: argument(name) for name in op.arguments})


def saved_launches(root: Path, pattern: str = "") -> Iterator[tuple[str, Launch]]:
    """The launches whose name, `suite/case/number-kernel`, matches a regular expression."""
    for file in sorted(root.rglob("launch.json")):
        if re.search(pattern, name := file.parent.relative_to(root).as_posix()):
            yield name, load_launch(file.parent)
