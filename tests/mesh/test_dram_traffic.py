"""The ways in which a plan spreads its traffic over the networks and the DRAM's banks."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from examples.matmul import matmul_kernel
from tests.mesh.test_planner import gemm
from tilewright.machine.files import load_mesh
from tilewright.machine.routing import routes
from tilewright.mesh import program as p
from tilewright.mesh.balance import balanced

TOKEN = gemm(32, 1024, 7168)
SEATED = {"placement": "near-banks", "networks": "balanced", "staggered": True}
SHARDED = {
    "columns": ("dram-width", {"x": [["n", 4]], "y": [["n", 3]], "blocks": {"n": 32}}),
    "merged": ("dram-height", {"x": [["k", 5]], "y": [["n", 2]], "blocks": {"n": 64, "k": 32}, "fan_in": 3}),
}


def cycles(launch, **options):
    return tw.compile(*launch, fidelity="hifi2", **options).simulate().cycles


def statements(program, kind):
    return [statement for _, statement in program.executable.program.statements if isinstance(statement, kind)]


def seated_matmul(name, **options):
    """With the result that NumPy gives."""
    (layout, pins), random = SHARDED[name], np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(bfloat16) for shape in ((40, 470), (470, 750)))
    c = np.zeros((40, 750), bfloat16)
    arguments = a, b, c, 40, 750, 470, 64
    program = tw.compile(matmul_kernel, (1, 12), *arguments, plan=SEATED | pins, tensors={"b_ptr": layout}, **options)
    assert statements(program, p.Lookup) and program.executable.program.shares_networks
    return program, c, a.astype("f8") @ b.astype("f8")


@pytest.mark.parametrize("chip", ["wormhole", "blackhole"])
@pytest.mark.parametrize("writing", [False, True])
def test_balancing_lightens_the_busiest_link(chip, writing):
    tables = routes(load_mesh(chip))
    paths = tables.core_to_bank if writing else tables.bank_to_core.swapaxes(1, 2)
    cores, banks = np.indices(paths.shape[1:3])
    chosen = balanced(tables, np.ones(cores.shape), writing)[:, None] >> banks & 1

    def busiest(network):
        return np.bincount(paths[network, cores, banks].ravel())[: tables.links].max()

    assert busiest(chosen) < 0.7 * min(busiest(0), busiest(1))


def test_balanced_networks_speed_up_a_launch_that_dram_limits():
    assert cycles(TOKEN) < 0.9 * cycles(TOKEN, plan={"networks": "own"})


def test_cores_near_their_banks_read_shards_faster():
    pins, tensors = {"x": [["n", 8]], "y": [["n", 8]], "networks": "own"}, {"b_ptr": "dram-width"}
    near, far = (cycles(TOKEN, plan=pins | {"placement": way}, tensors=tensors) for way in ("near-banks", "grid"))
    assert near < 0.9 * far


@pytest.mark.parametrize("name", SHARDED)
def test_cores_that_have_swapped_their_work_give_numpys_result(name):
    program, result, expected = seated_matmul(name)
    program.simulate()
    np.testing.assert_allclose(result.astype("f8"), expected, atol=np.abs(expected).max() / 128)


def test_a_layout_that_is_left_open_is_as_fast_as_the_best_one():
    launch = gemm(32, 1024, 1536)
    times = [cycles(launch, tensors={"b_ptr": layout}) for layout in ("dram", "dram-width", "dram-height")]
    assert cycles(launch, tensors={"b_ptr": "dram-any"}) in [time for time in times if time < 1.05 * min(times)]


def test_many_readers_ask_for_a_large_block_in_bursts():
    program = tw.compile(*TOKEN, plan={"x": [["n", 8]], "y": [["n", 7]], "blocks": {"n": 128, "k": 512}})
    assert 0 < next(read for read in statements(program, p.Read) if read.tensor.name == "b_ptr").burst < 16


def test_a_tensors_last_tiles_are_written_whole():
    (write,) = statements(tw.compile(*gemm(90, 64, 90), plan={"x": [], "y": [], "blocks": {"m": 96, "n": 96}}), p.Write)
    assert not write.region.edges


def test_a_plan_that_gave_a_load_to_both_processors_still_opens(tmp_path):
    (path := tmp_path / "plan.json").write_text(json.dumps({"format": 1, "loads": {"b_ptr": {"processor": "both"}}}))
    assert tw.compile(*TOKEN, plan=path).plan.networks == "balanced"
