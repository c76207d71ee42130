"""From a nest to tasks: what each processor does to whole blocks, before any plan says how large they are."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.dialect import dtype_of
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div
from tilewright.ir.launch import Launch
from tilewright.machine.formats import TILE, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis.atomics import contended_axes
from tilewright.mesh.analysis.lift import runtime_variable
from tilewright.mesh.options import Accumulate, Options, Storage, Technique
from tilewright.mesh.tasks.build import Builder
from tilewright.mesh.tasks.graph import Compute, TaskGraph
from tilewright.mesh.tasks.legalize import legalize
from tilewright.mesh.tasks.placement import Placement, by_core
from tilewright.mesh.tasks.rescaling import find_rescalings
from tilewright.mesh.tasks.room import share_out
from tilewright.mesh.tasks.units import Units
from tilewright.mesh.tensors import DeviceTensor, Layout


def build_tasks(launch: Launch, analysis: Analysis, machine: Mesh, options: Options) -> TaskGraph:
    analysis = legalize(analysis)
    for wide in (options.accumulate is Accumulate.FP32, True):
        storage = {**_scratch(launch, machine, options), **options.tensors}
        placement = Placement(analysis, machine, storage, launch.kernel.per_core)
        builder = Builder(analysis, Units(machine, wide), placement)
        body = tuple(map(builder.effect, analysis.nest.body))
        if wide or not any(_holds_integers(task) for task in builder.tasks if isinstance(task, Compute)):
            break
    steering = {name for limit in analysis.limits.values() for guard in limit.guards for name in guard.variables}
    tasks = share_out(builder.tasks, steering, machine)
    _check_room(placement.tensors, machine, launch)
    used = frozenset[str]().union(*(node.free for node in analysis.nest.nodes))
    parameters = enumerate(launch.kernel.op.arguments.items())
    scalars = {runtime_variable(number): (name, dtype_of(value)) for number, (name, value) in parameters}
    order = [memory.name for memory in launch.memories]
    return TaskGraph(
        name=launch.kernel.name,
        analysis=analysis,
        body=body,
        tasks=tasks,
        tensors=tuple(sorted(placement.tensors, key=lambda tensor: order.index(tensor.name))),
        fidelity=options.fidelity or machine.matrix.fidelity,
        wide_registers=wide,
        serial=contended_axes(analysis.nest, launch.kernel.scratch),
        scalars={variable: parameter for variable, parameter in scalars.items() if variable in used},
        location=launch.kernel.location,
        depths=dict(launch.kernel.depths),
        rescalings=() if Technique.RESCALING in options.without else find_rescalings(tasks),
    )


def _scratch(launch: Launch, machine: Mesh, options: Options) -> dict[str, Storage]:
    """Local buffers stay in L1, unless those of all the programs together would take more than half of it."""
    scratch, per_core, size = launch.kernel.scratch, launch.kernel.per_core, 0
    for memory in (memory for memory in launch.memories if memory.name in scratch):
        *outer, rows, columns = by_core(memory).sizes if memory.name in per_core else (memory.size // TILE, TILE)
        size += math.prod(outer) * ceil_div(rows, TILE) * ceil_div(columns, TILE) * Format.FP32.tile_bytes
    fits = 2 * size <= machine.cores * min(machine.l1.core_bytes, options.l1_budget or machine.l1.core_bytes)
    layouts = {name: Layout.L1_HEIGHT if name in per_core else Layout.L1 for name in scratch}
    return {name: Storage(layout=layout if fits else Layout.DRAM) for name, layout in layouts.items()}


def _check_room(tensors: Iterable[DeviceTensor], machine: Mesh, launch: Launch) -> None:
    size = sum(tensor.pages * tensor.format.tile_bytes for tensor in tensors if not tensor.layout.in_l1)
    if size > (room := machine.dram.bank_bytes * len(machine.dram.banks)):
        message = f"as tiles the tensors take {size / 2**30:,.1f} GiB, and the DRAM has {room / 2**30:,.1f}"
        raise UnsupportedError(message, launch.kernel.location, hint="launch the kernel on a part at a time")


def _holds_integers(task: Compute) -> bool:
    blocks = (part.block for part in (task, *task.inputs))
    in_registers = any(getattr(op, "dtype", None) is DType.I32 for op in task.ops)
    return in_registers or any(block is not None and block.format is Format.INT32 for block in blocks)
