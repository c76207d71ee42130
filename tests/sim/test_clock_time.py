"""How long things take: against bounds, and against a section-by-section pipeline."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.silicon.cases import kernel_cycles
from benchmarks.silicon.programs import X, Y, assemble, matrix
from tests.sim.programs import multicast_matmul
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, equal
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as ir
from tilewright.mesh.sim.compute_time import sweep_stages
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer, Matmul, Pack, Tiles, Unpack, Vector

MACHINE = load_mesh("wormhole")
A, B, C = (Tiles(Buffer(index, "block", Format.BF16, 64), 8, 1) for index in range(3))
small = st.integers(1, 4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["wormhole", "blackhole"]),
    st.tuples(st.integers(1, 8), st.integers(1, 8)),
    st.tuples(small, st.integers(1, 24), small),
    st.sampled_from([Format.FP32, Format.BF16, Format.BFP8, Format.BFP4]),
    st.sampled_from(Fidelity),
    st.booleans(),
)
def test_a_matmul_never_beats_the_datasheet(name, cores, tiles, format, fidelity, multicast):
    machine, (m, k, n) = load_mesh(name), (tiles[0] * cores[1], tiles[1], tiles[2] * cores[0])
    options = {"block": tiles[::2], "format": format, "fidelity": fidelity, "multicast": multicast}
    timing = execute(multicast_matmul(32 * m, 32 * k, 32 * n, cores, **options), machine, {})
    pages = m * n + (m * k + k * n if multicast else m * k * cores[0] + k * n * cores[1])
    assert not timing.blocked
    assert timing.dram_bytes == pages * format.tile_bytes
    assert timing.cycles > timing.dram_bytes / machine.dram.datasheet_gb_per_s * machine.clock_ghz
    assert timing.cycles > 16 * fidelity.phases * m * k * n / (cores[0] * cores[1])
    assert timing.cycles > max(timing.busy_cycles.values())


@pytest.mark.parametrize("sections", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("depths", [(1, 8), (8, 1), (1, 1, 8, 1)])
def test_sweeps_match_a_pipeline_stepped_section_by_section(sections, depths):
    sweeps = [ir.Sweep(sections, 4, 1, 4, (Matmul(0, A, B, depth), Pack(0, C, Expr(1)))) for depth in depths]
    stages = [sweep_stages(sweep, MACHINE, Fidelity.HIFI2, False) for sweep in sweeps]
    math, packed = stages[0].lead, [0, 0]
    for stage in np.repeat(stages, sections):
        math = max(math, packed[-2]) + stage.math
        packed.append(max(math, packed[-1]) + stage.pack + stage.accumulations[0][1])
    assert kernel_cycles(assemble((1, 1), compute=sweeps), MACHINE) == pytest.approx(packed[-1], rel=0.005)


@pytest.mark.parametrize(
    "ops", [(Matmul(0, A, B, 8),), (Unpack(0, A),), (Unpack(0, A), Vector(0, "exp", (0,), DType.F32))]
)
def test_sweeps_overlap_unless_a_fence_is_between(ops):
    sweep = ir.Sweep(4, 4, 2, 2, (*ops, Pack(0, C)))
    stage = sweep_stages(sweep, MACHINE, Fidelity.HIFI2, False)
    steady = max(stage.setup + stage.sections * stage.math, stage.sections * stage.pack)
    alone = stage.setup + stage.lead + stage.math + stage.pack + (stage.sections - 1) * max(stage.math, stage.pack)
    fill = alone - steady

    def ten(*body):
        return kernel_cycles(assemble((1, 1), compute=[ir.Loop("i", Expr(10), body)]), MACHINE)

    assert ten(sweep) == pytest.approx(10 * steady + fill, abs=2)
    assert ten(sweep, ir.Fence(C.buffer)) == pytest.approx(10 * (steady + fill + 2 * MACHINE.scalar.sync_cycles), abs=2)


def read_rate(readers, role="reader", **layout):
    """Bytes a cycle when each of eight cores reads 512 pages, which is more than it may have in flight."""
    read = ir.Read(matrix("a", 512, 1024, **layout), Expr(), ir.Region(16, 32), A)
    program = assemble((8, 8), **{role: [ir.When(equal(readers, 0), (read, ir.ReadBarrier()))]})
    return 8 * 512 * 2048 / kernel_cycles(program, MACHINE)


def test_a_line_of_readers_shares_one_link_on_the_wrong_network():
    link = MACHINE.noc.link_bytes_per_cycle
    assert read_rate(Y, "reader") > 3 * link > 2 * link > read_rate(Y, "writer")
    assert read_rate(X, "writer") > 2 * link > read_rate(X, "reader")


def test_one_shard_is_as_fast_as_its_home():
    assert read_rate(Y, layout=Layout.DRAM_WIDTH, shard=(16, 32)) == pytest.approx(267 / 12, rel=0.01)
    in_l1 = read_rate(Y, layout=Layout.L1_BLOCK, shard=(16, 32))
    assert in_l1 == pytest.approx(MACHINE.noc.link_bytes_per_cycle, rel=0.03)


def test_a_multicast_costs_about_one_send():
    def cycles(*body):
        return kernel_cycles(assemble((8, 1), [ir.When(equal(X, 0), (*body, ir.WriteBarrier()))]), MACHINE)

    one = cycles(ir.Send(A.buffer, B.buffer, Expr(), Expr(7), Y))
    assert one < cycles(ir.Multicast(A.buffer, ir.Cores(Expr(), Y, 8, 1))) < 1.1 * one
    assert cycles(ir.Loop("i", Expr(7), (ir.Send(A.buffer, B.buffer, Expr(), Expr.of("i") + 1, Y),))) > 6.5 * one
