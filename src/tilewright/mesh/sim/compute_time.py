"""How long a core takes over a sweep, or over scalar code, when nothing keeps it waiting.

A section passes through two stages. In the first, the unpacker feeds the math unit through a pair of source
registers, so the two move in step and each operation takes the longer of their times. In the second, the packer
drains one half of the destination registers while the next section fills the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, ceil_div
from tilewright.machine.formats import FACE, Fidelity
from tilewright.machine.mesh import Mesh
from tilewright.mesh import scalar_ops
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.program import Sweep

_FUNCTIONS = {"div", "rem", "pow", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"}


@dataclass
class Stages:
    """A sweep's times in cycles. All but `setup` are for one section."""

    sections: int
    setup: float = 0.0
    """The prologue."""
    math: float = 0.0
    """The first stage, from taking the registers to handing them to the packer."""
    lead: float = 0.0
    """How far the unpacker runs ahead of the math unit: the time to unpack the first operands."""
    tail: float = 0.0
    """What is left of the first stage once the unpacker has read its last tile."""
    pack: float = 0.0
    """The second stage, if nothing accumulates."""
    accumulations: tuple[tuple[Expr, float], ...] = ()
    """What the second stage takes on top of that, for each condition that holds."""
    unpack_busy: float = 0.0
    matrix_busy: float = 0.0
    vector_busy: float = 0.0


def sweep_stages(sweep: Sweep, machine: Mesh, fidelity: Fidelity, wide_registers: bool) -> Stages:
    stages = Stages(sweep.rows // sweep.height * (sweep.columns // sweep.width), math=machine.matrix.section_cycles)
    period = 1 / machine.sustained_clock if any(isinstance(op, ops.Matmul) for op in sweep.ops) else 1.0
    stages.setup = period * sum(_setup_cycles(setup, machine) for setup in sweep.prologue)
    stages.math *= period
    tiles = sweep.height * sweep.width
    for op in sweep.ops:
        if isinstance(op, ops.Pack):
            plain, adding = (period * tiles * cycles for cycles in _pack_cycles(op, machine, wide_registers))
            stages.pack += plain
            if op.accumulate != Expr():
                stages.accumulations += ((op.accumulate, adding - plain),)
        elif isinstance(op, ops.Setup) and isinstance(op.op, ops.Pack):
            stages.pack += period * _setup_cycles(op, machine)
        else:
            unpack, matrix, vector = (period * cycles for cycles in _work(op, sweep, machine, fidelity))
            cycles = max(unpack, matrix + vector)
            stages.math += cycles
            stages.tail += cycles
            if unpack:
                count = tiles * (
                    op.depth if isinstance(op, ops.Matmul) else op.count if isinstance(op, ops.Fold) else 1
                )
                stages.lead = stages.lead or unpack / count
                stages.tail = cycles / count
            stages.unpack_busy += unpack
            stages.matrix_busy += matrix
            stages.vector_busy += vector
    return stages


def _work(op: ops.TileOp, sweep: Sweep, machine: Mesh, fidelity: Fidelity) -> tuple[float, float, float]:
    """What an operation takes of the unpacker, the matrix unit and the vector unit in one section."""
    tiles, matrix, vector = sweep.height * sweep.width, machine.matrix, machine.vector
    match op:
        case ops.Matmul():
            unpack, math = _matmul_step(op, sweep, machine, fidelity)
            sides = sweep.height, sweep.width, op.depth
            charged = prod(ceil_div(side, matrix.tiles) * matrix.tiles for side in sides)
            return op.depth * unpack, charged / tiles * math, 0
        case ops.Unpack():
            return tiles * _unpack_cycles(machine, op.source), tiles * matrix.element_cycles, 0
        case ops.Combine():
            phases = fidelity.phases if op.primitive == "mul" else 1
            unpack = _unpack_cycles(machine, op.lhs, op.rhs)
            return tiles * unpack, tiles * phases * matrix.element_cycles, 0
        case ops.Fold():
            count, unpack = tiles * op.count, _unpack_cycles(machine, op.source)
            return count * unpack, count * matrix.element_cycles, count * _vector_cycles(op, machine)
        case ops.Vector():
            return 0, 0, tiles * _vector_cycles(op, machine)
        case ops.Fill() | ops.Spread() | ops.Move():
            return 0, 0, tiles * vector.move_cycles
        case ops.Mask():  # Six instructions for each vector, where a move has three.
            return 0, 0, tiles * 2 * vector.move_cycles
        case ops.Collapse() | ops.Cumsum():
            return 0, 0, tiles * vector.reduce_cycles
    assert isinstance(op, ops.Setup), op
    cycles = _setup_cycles(op, machine)
    return (0, cycles, 0) if isinstance(op.op, ops.Unpack | ops.Combine | ops.Matmul) else (0, 0, cycles)


def _vector_cycles(op: ops.Vector | ops.Fold, machine: Mesh) -> float:
    return (machine.vector.float_cycles if op.dtype is DType.F32 else machine.vector.integer_cycles)[op.primitive]


def _matmul_step(op: ops.Matmul, sweep: Sweep, machine: Mesh, fidelity: Fidelity) -> tuple[float, float]:
    """The unpacker's and the matrix unit's times for one step in depth, as llk_unpack_AB_matmul.h orders it.

    The tiles along the sub-block's longer side stream past one or two tiles of the other operand. Holding two saves
    unpacking, but fills both banks: the next pair can only be loaded during the last product, and after it.
    """
    short, long = sorted((sweep.height, sweep.width))
    operands = (op.lhs, op.rhs) if sweep.width >= sweep.height else (op.rhs, op.lhs)
    held, streamed = (tiles.buffer.format.tile_bytes / machine.unpack.bytes_per_cycle for tiles in operands)
    product = fidelity.phases * machine.matrix.phase_cycles + machine.matrix.product_cycles
    runs = ceil_div(short, machine.matrix.held_tiles)
    unpack = short * held + runs * (machine.unpack.call_cycles + long * streamed)
    return unpack, short * long * product + (short - runs) * max(2 * held - product, 0)


def _unpack_cycles(machine: Mesh, *sources: ops.Tiles) -> float:
    """One call that reads a tile of each source. Each has an unpacker, and the two share L1's ports."""
    unpack, sizes = machine.unpack, [source.buffer.format.tile_bytes for source in sources]
    return unpack.call_cycles + max(max(sizes) / unpack.bytes_per_cycle, sum(sizes) / unpack.dual_bytes_per_cycle)


def _pack_cycles(op: ops.Pack, machine: Mesh, wide_registers: bool) -> tuple[float, float]:
    """To write a tile, and to add to one."""
    size, least = op.target.buffer.format.tile_bytes, machine.pack.tile_cycles * (2 if wide_registers else 1)
    plain = max(least, size / machine.pack.bytes_per_cycle)
    return plain, max(plain, size / machine.pack.accumulate_bytes_per_cycle)


def _setup_cycles(setup: ops.Setup, machine: Mesh) -> float:
    on_matrix = isinstance(setup.op, ops.Unpack | ops.Combine | ops.Matmul | ops.Pack)
    return machine.matrix.setup_cycles if on_matrix else machine.vector.call_cycles


class ScalarCost(NamedTuple):
    element_cycles: float
    face_row_cycles: float
    """On top of that, for each `FACE` elements of a row."""
    element_dram_bytes: int
    face_row_dram_bytes: int


def scalar_cost(steps: Sequence[scalar_ops.Step], machine: Mesh) -> ScalarCost:
    """Masks are taken to hold, and a fetch that is not known to be contiguous to need a read for every element."""
    unit, noc = machine.scalar, machine.noc
    issue = unit.page_cycles + noc.issue_cycles + unit.sync_cycles
    cycles, dram_bytes, by_lines = [2 * unit.integer_cycles, 0.0], [0, 0], False
    for step in steps:
        match step:
            case scalar_ops.Fetch(by_lines=True) | scalar_ops.Deposit(by_lines=True):
                size, by_lines = step.tensor.format.tile_bytes // (4 * FACE), True
                # A line that is shorter than DRAM's alignment may have to be copied from a staging window.
                staged = isinstance(step, scalar_ops.Fetch) and size < machine.dram.read_alignment
                cycles[1] += (
                    unit.access_cycles + issue + staged * (size * unit.integer_cycles / 2 + noc.read_cycles / 4)
                )
                dram_bytes[1] += 0 if step.tensor.layout.in_l1 else machine.dram.read_alignment if staged else size
            case scalar_ops.Evaluate():
                cycles[0] += unit.integer_cycles * sum(len(total.terms) for total in step.value.sums())
            case scalar_ops.Compute() if step.dtype.is_float:
                cycles[0] += unit.function_cycles if step.primitive in _FUNCTIONS else unit.float_cycles
            case scalar_ops.Compute():
                cycles[0] += unit.integer_cycles
            case scalar_ops.Get() | scalar_ops.Put():
                cycles[0] += unit.access_cycles
            case scalar_ops.Accumulate():
                cycles[0] += scalar_cost(step.body, machine).element_cycles
            case scalar_ops.Fetch():
                in_dram = not step.tensor.layout.in_l1
                trip = noc.read_cycles + sum(noc.size) * noc.hop_cycles + in_dram * machine.dram.latency_cycles
                size = max(step.tensor.format.tile_bytes // (4 * FACE), machine.dram.read_alignment)
                cycles[0] += unit.access_cycles
                cycles[step.contiguous] += step.pitch * (issue + trip)
                dram_bytes[step.contiguous] += step.pitch * in_dram * size
            case scalar_ops.Deposit():
                is_atomic = any(isinstance(other, scalar_ops.Fetch) and other.tensor == step.tensor for other in steps)
                trip = noc.write_cycles + sum(noc.size) * noc.hop_cycles + machine.dram.latency_cycles
                cycles[0] += unit.access_cycles + issue + is_atomic * trip
                dram_bytes[0] += 0 if step.tensor.layout.in_l1 else machine.dram.write_alignment
    if by_lines:
        return ScalarCost(0, sum(cycles), 0, sum(dram_bytes))
    return ScalarCost(cycles[0], cycles[1], dram_bytes[0], dram_bytes[1])
