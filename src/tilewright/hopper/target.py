"""The `hopper` machine. It has no simulator: a launch is compiled anywhere, and runs only on a GPU."""

from __future__ import annotations

import ctypes.util
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.diagnostics import UnsupportedError
from tilewright.files import Content, write_folder
from tilewright.hopper.primitives import number
from tilewright.ir import dialect as tw
from tilewright.ir.launch import Launch
from tilewright.ir.tle.lowering import check
from tilewright.target import HOST_RESULTS, Effects, Result

if TYPE_CHECKING:
    from tilewright.hopper.source import Binary, Source

_NOMINAL_SECONDS = 1e-6
"""What a tuner is told, so that it has something to divide by."""
_MOST_TERMS = 1 << 23
"""Of one product. It is unrolled whole, and twice this takes a minute to compile."""


def has_gpu() -> bool:
    return ctypes.util.find_library("cuda") is not None


def _check_products(launch: Launch) -> None:
    for op in launch.kernel.op.walk():
        sides = (*tw.shape_of(op.lhs), tw.shape_of(op.rhs)[-1]) if isinstance(op, tw.DotOp) else ()
        if math.prod(sides) > _MOST_TERMS:
            message = f"a product of {' x '.join(map(str, sides))} is too large for one program"
            hint = "use smaller blocks, or a mesh, which cuts a whole model's operators into blocks itself"
            raise UnsupportedError(message, tw.location_of(op), hint=hint)


class HopperTarget:
    """An H100 SXM's figures, from NVIDIA's Hopper tuning guide."""

    name = "hopper"
    cores = 132
    local_bytes = 227 << 10

    def estimated_seconds(self, launch: Launch) -> float:
        return _NOMINAL_SECONDS

    def compile(self, launch: Launch) -> HopperExecutable:
        import triton

        from tilewright.hopper.source import write_source

        where = launch.kernel.location
        if triton.__version__.split(".")[:2] != ["3", "9"]:
            raise UnsupportedError(
                "the Hopper target needs Triton 3.9's Gluon", where, hint="pip install triton==3.9.*"
            )
        _check_products(launch)
        source = write_source(launch, narrow_copies=True)
        check(launch)
        if isinstance(compiled := source.compile(), str):  # Only Triton knows if narrow elements come in aligned runs.
            compiled = (source := write_source(launch, narrow_copies=False)).compile()
        if isinstance(compiled, str):
            raise UnsupportedError(f"Gluon cannot express this kernel: {compiled}", where, hint="use a mesh")
        if (needed := compiled.shared_bytes) > self.local_bytes:
            message = f"the kernel needs {needed >> 10} KiB of shared memory, and Hopper has {self.local_bytes >> 10}"
            raise UnsupportedError(message, where, hint="use fewer stages, or smaller buffers")
        return HopperExecutable(source, compiled)


@dataclass(frozen=True)
class HopperExecutable:
    source: Source
    compiled: Binary

    @property
    def plan(self) -> dict[str, Any]:
        return {"warps": self.source.warps, "shared_bytes": self.compiled.shared_bytes, "copies": self.source.copies}

    def run(self, launch: Launch, effects: Effects) -> Result:
        summary = [("cubin", f"sm_90, {self.source.warps} warps, {self.compiled.shared_bytes:,} bytes shared")]
        summary += [("copy", words) for words in self.source.copies]
        seconds = _NOMINAL_SECONDS
        if effects is Effects.ALL and launch.has_contents:
            seconds = self._run_on_gpu(launch)
            summary.append(("GPU", f"{seconds * 1e6:.1f} us (measured)"))
        return Result(launch.kernel.name, 0, seconds, 0, "none", 0, self.plan, summary=summary)

    def _run_on_gpu(self, launch: Launch) -> float:
        """In another process, since this one's torch has been told that its CPU is the GPU."""
        if not has_gpu():
            hint = "`tilewright plan` compiles without one, and `--emit DIR` writes the cubin and its launcher"
            raise UnsupportedError(
                "running on hopper needs a GPU, and there is none", launch.kernel.location, hint=hint
            )
        with tempfile.TemporaryDirectory() as name:
            self.emit(launch, folder := Path(name))
            process = subprocess.run([sys.executable, folder / "host.py"], capture_output=True, text=True)
            if process.returncode:
                notes, hint = process.stderr.splitlines()[-3:], "it needs an sm_90 GPU, and torch built for CUDA"
                raise UnsupportedError("the launcher failed", launch.kernel.location, notes=notes, hint=hint)
            with np.load(folder / "outputs.npz") as outputs:
                for place, memory in enumerate(launch.memories):
                    if memory.written:
                        launch.contents(memory)[:] = outputs[f"arr_{place}"].view(memory.dtype.numpy)
            return float(json.loads((folder / "timing.json").read_text())["seconds"])

    def emit(self, launch: Launch, directory: Path) -> None:
        host = (resources.files(__package__) / "host.py.in").read_text().replace("@TABLES@", self._tables(launch))
        files: dict[str, Content] = {**dict(self.stages()), "host.py": host, "kernel.cubin": self.compiled.cubin}
        if launch.has_contents:
            files["inputs.npz"] = {f"arr_{n}": launch.contents(m).view(np.uint8) for n, m in enumerate(launch.memories)}
        write_folder(directory, files, HOST_RESULTS)

    def _tables(self, launch: Launch) -> str:
        places = {view.parameter: (n, view.start) for n, memory in enumerate(launch.memories) for view in memory.views}
        descriptors = "".join(
            f"\n    ({', '.join(map(str, places[each.parameter]))}, {each.shape}, {each.strides}, "
            f"{list(each.buffer.shape)}, {each.buffer.layout}, {each.padding!r}),"
            for each in self.source.descriptors
        )
        return (
            f"GRID, WARPS = {launch.grid}, {self.source.warps}\n"
            f"NAMES = {[memory.name for memory in launch.memories]!a}\n"
            f"TYPES = [{', '.join(f'torch.{memory.dtype.numpy.name}' for memory in launch.memories)}]\n"
            f"SCALARS = [{', '.join(number(launch.scalars[name]) for name in self.source.scalars)}]\n"
            f"LIBRARIES = {list(self.source.libraries)}\n"
            f"DESCRIPTORS = [{descriptors}\n]"
        )

    def stages(self) -> Sequence[tuple[str, str]]:
        libraries = [(f"{name}.ll", text) for name, text in self.source.libraries.items()]
        return [("kernel.py", self.source.text), *libraries, ("kernel.ptx", self.compiled.ptx)]
