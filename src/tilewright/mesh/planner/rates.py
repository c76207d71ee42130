"""What each task costs for a tile, a section and a sweep, whatever the sizes of its blocks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import Expr, ceil_div
from tilewright.machine.formats import TILE, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import scalar_ops
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.friction import FRICTION
from tilewright.mesh.sim.compute_time import scalar_cost
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.units import Units

_Work = tuple[object, float]
"""What a unit must be set up for, if anything, and the cycles for a tile."""


class Rates:
    def __init__(self, graph: t.TaskGraph, machine: Mesh) -> None:
        self.graph, self.machine = graph, machine
        self.product = graph.fidelity.phases * machine.matrix.phase_cycles + machine.matrix.product_cycles
        self.sweep, self.scalar = cache(self._sweep), cache(self._scalar)
        self.start, self.rescale = cache(self._start), cache(self._rescale)
        self.page_steps = cache(self._page_steps)

    def constants(self, l1_budget: int | None) -> Array:
        machine, noc = self.machine, self.machine.noc
        resident = sum(
            (int(np.prod(tensor.shard)) if tensor.shard else ceil_div(tensor.pages, machine.cores))
            * tensor.format.tile_bytes
            for tensor in self.graph.tensors
            if tensor.layout.in_l1
        )
        values = FRICTION | {
            "sharing": noc.sharing_cycles or 0,
            "access": machine.dram.access_cycles,
            "banks": len(machine.dram.banks),
            "linked": noc.linked_multicast,
            "unit": machine.matrix.tiles,
            "held_tiles": machine.matrix.held_tiles,
            "semaphores": machine.limits.semaphores,
            "l1_bytes": min(machine.l1.core_bytes, l1_budget or machine.l1.core_bytes) - resident,
            "grid_x": machine.grid[0],
            "cores": machine.cores,
            "launch": machine.launch_cycles,
            "link": 1 / machine.link_bytes_per_cycle(0),
            "last_link": 1 / machine.link_bytes_per_cycle(-1),
            "bank": 1 / machine.bank_bytes_per_cycle,
            "header": noc.header_bytes,
            "packet": noc.packet_bytes,
            "hop": noc.hop_cycles,
            "read": noc.read_cycles,
            "write": noc.write_cycles,
            "dram_latency": machine.dram.latency_cycles,
            "issue": noc.issue_cycles,
            "page": machine.scalar.page_cycles,
            "sync": machine.scalar.sync_cycles,
            "turnaround": machine.dram.turnaround_share,
            "fill": 1 / machine.scalar.fill_bytes_per_cycle,
            "product": self.product,
            "unpack": 1 / machine.unpack.bytes_per_cycle,
            "unpack_call": machine.unpack.call_cycles,
        }
        return np.array([tuple(values[name] for name in r.RATES.names or ())], r.RATES)

    def _page_steps(self, task: t.Transfer) -> list[tuple[int, int]]:
        """For each axis. An axis that an index has only inside a division or the like is taken to move nothing."""
        steps = []
        for axis in self.graph.analysis.nest.axes:
            *leading, row, column = (coordinate.coefficient(axis) for coordinate in task.coordinates)
            unit = 1 if axis in task.frame else TILE
            steps.append((task.tensor.page_row((*leading, row // unit)), column // unit))
        return steps

    def _unpack(self, *formats: Format) -> _Work:
        unpack, sizes = self.machine.unpack, [kind.tile_bytes for kind in formats]
        moving = max(max(sizes) / unpack.bytes_per_cycle, sum(sizes) / unpack.dual_bytes_per_cycle)
        return formats, max(unpack.call_cycles + moving, self.machine.matrix.element_cycles)

    def _pack(self, kind: Format, adds: bool = False) -> float:
        pack = self.machine.pack
        rate = min(pack.bytes_per_cycle, pack.accumulate_bytes_per_cycle) if adds else pack.bytes_per_cycle
        return max(pack.tile_cycles * (1 + self.graph.wide_registers), kind.tile_bytes / rate)

    def _vector(self, primitive: str, dtype: DType) -> _Work:
        vector = self.machine.vector
        return primitive, (vector.float_cycles if dtype is DType.F32 else vector.integer_cycles)[primitive]

    def _work(self, op: ops.TileOp) -> _Work:
        match op:
            case t.Take(_, operand):
                return self._unpack(operand.task.result.format)
            case t.Pairwise(_, _, lhs, rhs):
                return self._unpack(lhs.task.result.format, rhs.task.result.format)
            case ops.Vector():
                return self._vector(op.primitive, op.dtype)
            case t.Clip():
                return None, 0.0 if self._is_rare(op) else 2 * self.machine.vector.move_cycles
            case ops.Collapse() | ops.Cumsum():
                return "within a tile", self.machine.vector.reduce_cycles
        return None, self.machine.vector.move_cycles

    def _is_rare(self, op: ops.TileOp) -> bool:
        """Along an axis with a limit, only the few tiles that the edge cuts are masked."""
        return isinstance(op, t.Clip) and any(op.guard.coefficient(axis) == 1 for axis in self.graph.analysis.limits)

    def _setups(self, kinds: Iterable[object], has_dot: bool) -> tuple[float, float]:
        """Once, and in each section. A unit that does one kind of thing is set up once."""
        kinds, once, each = [kind for kind in kinds if kind], self.machine.matrix.setup_cycles, 0.0
        vector = [kind for kind in kinds if isinstance(kind, str)]
        operands = [kind for kind in kinds if kind not in vector] + ["dot"] * has_dot
        for used, cycles in ((vector, self.machine.vector.call_cycles), (operands, once)):
            changes = sum(kind != used[place - 1] for place, kind in enumerate(used))
            changes = max(changes, has_dot and bool(vector))
            once, each = once + cycles * (bool(used) and not changes), each + cycles * changes
        return once, each

    def _sweep(self, task: t.Compute, piece: bool = False, first: bool = False, last: bool = False) -> dict[str, float]:
        """It may take in a `piece` of the task's reduction, start the total if `first`, and end it if `last`."""
        reduction, fields = task.reduction, {"period": 1.0}
        works = [*map(self._work, task.before if first else ()), *map(self._work, task.ops if last else ())]
        registers, has_dot = task.registers if last else 1, bool(reduction and reduction.is_dot and piece)
        if reduction and not first and (last or not has_dot):
            works.insert(0, self._unpack(reduction.partial))
        if reduction and has_dot:
            lhs, rhs = (side.task.result.format.tile_bytes for side in reduction.operands)
            fields = {"held_bytes": lhs, "tile_bytes": rhs, "period": 1 / self.machine.sustained_clock}
        elif reduction and piece:
            kind, unpacking = self._unpack(reduction.operands[0].task.result.format)
            primitive, combining = self._vector(reduction.primitive, reduction.dtype)
            fields["per_depth"] = folding = max(unpacking, combining + self.machine.matrix.element_cycles)
            works, registers = [(kind, unpacking - folding), (primitive, 0 if first else combining), *works], 2
        once, each = self._setups((kind for kind, _ in works), has_dot)
        target = task.result.format if last or not reduction else reduction.partial
        return fields | {
            "registers": max(Units(self.machine, self.graph.wide_registers).register_tiles // registers, 1),
            "once": once + 2 * self.machine.scalar.sync_cycles,
            "per_section": self.machine.matrix.section_cycles + each,
            "per_tile": sum(cycles for _, cycles in works),
            "masking": 2 * self.machine.vector.move_cycles * sum(map(self._is_rare, task.ops)) * last,
            "pack": self._pack(target, task.accumulates or (has_dot and not (first or last))),
        }

    def _start(self, task: t.Task) -> tuple[t.Compute, dict[str, float]]:
        """Filling the total of a reduction, before its first piece."""
        assert isinstance(task, t.Compute)
        return self._pass(task, *task.before or [ops.Fill(0, Expr(), DType.F32)])

    def _rescale(self, rescaling: t.Rescaling) -> list[tuple[t.Compute, dict[str, float]]]:
        """The decay from one peak to the next, and each sum's product with that."""
        peak = t.Operand(rescaling.peak, rescaling.peak.result.frame)
        take, names = t.Take(0, peak), ("max", "sub", *["mul"] * (rescaling.scale != 1), rescaling.function)
        decay = self._pass(rescaling.peak, take, *(ops.Vector(0, name, (0,), DType.F32) for name in names))
        product = [take, take, ops.Vector(0, "mul", (0, 1), DType.F32)]
        product = product if self.graph.wide_registers else [t.Pairwise(0, "mul", peak, peak)]
        return [decay, *(self._pass(total, *product) for total in rescaling.sums)]

    def _pass(self, task: t.Compute, *body: ops.TileOp) -> tuple[t.Compute, dict[str, float]]:
        """Other work on the block of a task."""
        other = t.Compute(block=task.block, ops=body)
        return other, self._sweep(other, last=True)

    def merge(self, task: t.Compute) -> dict[str, float]:
        assert task.reduction
        partial, matrix = task.reduction.partial, self.machine.matrix
        combining = self._vector(task.reduction.primitive, task.reduction.dtype)[1] + matrix.element_cycles
        if self.graph.adds_in_pairs(task.reduction):
            combining = (combining + self._unpack(partial, partial)[1]) / 2
        return {
            "tile_bytes": partial.tile_bytes,
            "once": 4 * matrix.setup_cycles + self.machine.vector.call_cycles + 2 * matrix.section_cycles,
            "pack": max(self._pack(partial), self._unpack(partial)[1]) + 2 * self._unpack(partial)[1],
            "per_depth": combining,
        }

    def _scalar(self, task: t.Scalar) -> dict[str, float]:
        """Scalar code runs at a fixed rate for each element, so here the model and the simulator have one formula."""
        steps = [step for step in task.steps if not isinstance(step, t.Element)]
        accesses = len(task.steps) - len(steps) + bool(task.value)
        cost, unit = scalar_cost(steps, self.machine), self.machine.scalar
        deposits = any(isinstance(step, scalar_ops.Deposit) for step in steps)
        getting, by_lines = accesses * unit.access_cycles, not cost.element_cycles
        return {
            "once": 2 * unit.sync_cycles + deposits * self.machine.noc.write_cycles,
            "per_tile": cost.element_cycles + getting * (not by_lines),
            "per_section": cost.face_row_cycles + getting * by_lines,
        }
