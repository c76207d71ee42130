"""Write the folder for one launch: the kernels, their headers, `host.py`, `plan.json` and `inputs.npz`."""

from __future__ import annotations

import json
from importlib import resources
from pathlib import Path
from pprint import pformat
from typing import Any

import numpy as np

from tilewright.files import Content, write_folder
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import ceil_div
from tilewright.ir.launch import Launch, Memory, Tensor
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.mesh.metalium.arguments import Arguments
from tilewright.mesh.metalium.kernel import print_kernel
from tilewright.mesh.plan import Plan
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.tensors import DeviceTensor, Layout
from tilewright.target import HOST_RESULTS

_SUPPORT = resources.files(__package__) / "support"


def emit(program: MeshProgram, machine: Mesh, directory: Path, launch: Launch, plan: Plan | None = None) -> None:
    """Write everything that runs the program on Tenstorrent's runtime, replacing what an earlier call left there.

    The plan that the program was lowered under goes into `plan.json`, and beside any time that `host.py` measures.
    """
    tables = "\n\n".join(f"{name} = {_python(table)}" for name, table in _tables(program, machine, launch).items())
    files: dict[str, Content] = {"host.py": (_SUPPORT / "host.py.in").read_text().replace("@TABLES@", tables)}
    if plan:
        files["plan.json"] = json.dumps(plan.to_json(), indent=2) + "\n"
    for role in Role:
        files[f"{role}.cpp"], headers = print_kernel(program, role)
        files |= {header: (_SUPPORT / header).read_text() for header in headers if header.startswith("tw_")}
    if launch.has_contents:
        files["inputs.npz"] = {memory.name: _contents(launch, memory) for memory in launch.memories}
    write_folder(directory, files, HOST_RESULTS)


def _python(table: object) -> str:
    """A literal in ASCII. Only strings hold other characters, and there an escape means the same."""
    return pformat(table, width=110, sort_dicts=False).encode("ascii", "backslashreplace").decode()


def _portable(launch: Launch, parameter: str, dtype: DType) -> np.dtype[Any]:
    """The type in which a parameter's elements travel: one that plain NumPy has."""
    if dtype.is_float:
        return np.dtype(np.float32)
    argument = launch.arguments[parameter]
    assert isinstance(argument, np.ndarray | Tensor)
    return argument.dtype if argument.dtype.kind in "iub" else dtype.numpy


def _contents(launch: Launch, memory: Memory) -> Array:
    """A memory's elements: in its argument's shape if that is contiguous and all there is, or else flat."""
    flat, dtype = launch.contents(memory), _portable(launch, memory.name, memory.dtype)
    flat = flat.astype(dtype, copy=False)
    argument = launch.arguments[memory.name]
    whole = isinstance(argument, np.ndarray) and argument.flags.c_contiguous and argument.size == memory.size
    return flat.reshape(memory.views[0].shape) if whole else flat


def _tables(program: MeshProgram, machine: Mesh, launch: Launch) -> dict[str, object]:
    labels = _labels(program)
    kernels = {}
    for role in Role:
        arguments = Arguments.of(program, role)
        kernels[str(role)] = {
            "tensors": [labels[tensor] for tensor in arguments.tensors],
            "scalars": [program.scalars[name][0] for name in arguments.scalars],
            "mesh": arguments.mesh is not None,
        }
    return {
        "PROGRAM": {
            "kernel": program.name,
            "machine": machine.name,
            "cores": program.cores,
            "fidelity": str(program.fidelity),
            "wide_registers": program.wide_registers,
            "semaphores": program.semaphores,
            "shares_networks": program.shares_networks,
            "has_inputs": launch.has_contents,
        },
        "MEMORIES": {memory.name: _memory(launch, memory) for memory in launch.memories},
        "TENSORS": {label: _tensor(tensor, machine) for tensor, label in labels.items()},
        "SCALARS": {
            parameter: {"type": dtype.numpy.name, "default": launch.scalars[parameter]}
            for parameter, dtype in program.scalars.values()
        },
        "BUFFERS": [
            {
                "index": buffer.index,
                "format": str(buffer.format),
                "tiles": buffer.slots * buffer.tiles,
                "exact": buffer.exact,
            }
            for buffer in program.buffers
        ],
        "KERNELS": kernels,
    }


def _labels(program: MeshProgram) -> dict[DeviceTensor, str]:
    """A tensor goes by its memory's name. If a memory is laid out twice, the second name ends in an underscore."""
    labels: dict[DeviceTensor, str] = {}
    parameters = {tensor.name for tensor in program.tensors} | {name for name, _ in program.scalars.values()}
    for tensor in program.tensors:
        label = tensor.name
        while label in labels.values() or (label != tensor.name and label in parameters):
            label += "_"
        labels[tensor] = label
    return labels


def _memory(launch: Launch, memory: Memory) -> dict[str, object]:
    outputs = {
        view.parameter: {"start": view.start, "shape": view.shape, "strides": view.strides}
        for view in memory.views
        if memory.written
    }
    return {"size": memory.size, "type": _portable(launch, memory.name, memory.dtype).name, "outputs": outputs}


def _tensor(tensor: DeviceTensor, machine: Mesh) -> dict[str, object]:
    table: dict[str, object] = {
        "memory": tensor.name,
        "start": tensor.start,
        "shape": tensor.shape,
        "strides": tensor.strides,
        "format": str(tensor.format),
        "layout": str(tensor.layout),
    }
    if tensor.shard:
        table |= {"shard": tuple(TILE * pages for pages in tensor.shard), "holders": _holders(tensor, machine)}
    return table


def _holders(tensor: DeviceTensor, machine: Mesh) -> list[tuple[int, int, int]]:
    """The cores or banks that hold the shards, as rectangles at the left edge: first row, width and height."""
    assert tensor.shard
    rows, columns = (ceil_div(pages, shard) for pages, shard in zip(tensor.page_grid, tensor.shard, strict=True))
    if tensor.layout is Layout.L1_BLOCK:
        return [(0, columns, rows)]
    width = machine.grid[0] if tensor.layout.in_l1 else rows * columns
    full, rest = divmod(rows * columns, width)
    return [holders for holders in ((0, width, full), (full, rest, 1)) if holders[1] and holders[2]]
