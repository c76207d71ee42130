import itertools
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from examples.matmul import matmul_kernel
from tests.mesh import kernels
from tilewright.diagnostics import PlanError
from tilewright.frontends.triton.session import capture
from tilewright.machine.files import load_mesh
from tilewright.mesh.options import Options
from tilewright.mesh.planner import Belief, Effort, records, start_search
from tilewright.mesh.target import MeshTarget


def gemm(m, k, n, block=64):
    tensors = (tw.Tensor(shape, bfloat16) for shape in ((m, k), (k, n), (m, n)))
    return matmul_kernel, (-(-m // block), -(-n // block)), *tensors, m, n, k, block


def test_a_large_gemm_moves_little_more_than_its_compulsory_bytes():
    result = tw.compile(*gemm(2048, 2048, 2048), fidelity="hifi2").simulate()
    assert 3 * 2 * 2048**2 <= result.dram_bytes <= 1.5 * 3 * 2 * 2048**2
    assert result.bound_cycles == 64**3 * 32 // 64
    assert result.bottleneck == "matrix"


def test_the_kernels_own_blocks_and_order_do_not_matter():
    plain = tw.compile(*gemm(512, 256, 768, block=32))
    a, b, c = gemm(512, 256, 768)[2:5]
    arguments = (a, b, c, tw.Tensor((768,), bfloat16), 512, 768, 256, 256, 1, 768, 1, 768, 1, 128, 64, 16, 3, False)
    grouped = tw.compile(kernels.grouped_matmul, (4 * 12,), *arguments)
    assert (plain.plan.blocks, plain.simulate().cycles) == (grouped.plan.blocks, grouped.simulate().cycles)


def test_a_long_reduction_with_a_small_result_is_split():
    plan = tw.compile(*gemm(64, 16384, 64)).plan
    assert "k" in dict(plan.x + plan.y)


def test_pins_are_kept_and_the_rest_is_chosen():
    pins = {"blocks": {"k": 32}, "x": [["m", 4]], "loads": {"b_ptr": {"share": "none", "depth": 3}}}
    program = tw.compile(*gemm(1024, 1024, 1024), plan=pins)
    plan = program.plan
    assert (plan.blocks["k"], plan.x, plan.loads["b_ptr"].share, plan.loads["b_ptr"].depth) == (
        32,
        (("m", 4),),
        "none",
        3,
    )
    assert program.simulate().cycles > tw.compile(*gemm(1024, 1024, 1024)).simulate().cycles


def test_a_saved_plan_gives_the_same_program(tmp_path):
    first = tw.compile(*gemm(640, 320, 960))
    first.plan.save(tmp_path / "plan.json")
    again = tw.compile(*gemm(640, 320, 960), plan=tmp_path / "plan.json", cache=False)
    assert again.plan == first.plan
    assert again.executable.program == first.executable.program


def test_a_budget_binds_the_buffers():
    result = tw.compile(*gemm(2048, 2048, 2048), l1_budget=200_000).simulate()
    assert result.details["l1_bytes"] <= 200_000


@pytest.mark.parametrize(
    ("pins", "words"),
    [
        ({"kernel": "other"}, "for the kernel `other`"),
        ({"machine": "blackhole"}, "for the machine `blackhole`"),
        ({"blocks": {"mm": 32}}, "did you mean `m`"),
        ({"blocks": {"m": 48}}, "multiple of 32"),
        ({"x": [["m", 3], ["n", 3]]}, "needs 9 cores along x"),
        ({"x": [["k", 8]], "blocks": {"k": 512}}, "no part of a reduction"),
        ({"loads": {"a": {}}}, "no such load"),
        ({"blocks": {"m": 1024, "n": 1024}}, "no plan fits"),
    ],
)
def test_a_plan_that_does_not_suit_the_launch_is_refused(pins, words):
    with pytest.raises(PlanError, match=words):
        tw.compile(*gemm(1024, 1024, 1024), plan=pins)


def searched(shape, **options):
    target = MeshTarget(load_mesh("wormhole"), Options(**options))
    return target.searches(capture(*gemm(*shape)), Effort())[0]


def test_blocks_that_fill_l1_cost_the_outermost_queues_a_slot():
    plan = (
        searched((16384, 2048, 2048), plan=tw.Plan(blocks={"m": 256, "n": 32, "k": 2048}, waves=("m", "n")))
        .best(1)[0]
        .plan
    )
    assert plan.loads["a_ptr"].depth == 1 < plan.loads["b_ptr"].depth


def test_a_queue_has_no_more_slots_than_it_gets_blocks():
    pins = {"blocks": {"m": 64, "n": 64, "k": 32}, "x": [], "y": [], "loads": {"a_ptr": {"depth": 4}}}
    plan = tw.compile(*gemm(64, 96, 64), plan=pins).plan
    assert (plan.loads["a_ptr"].depth, plan.stores["c_ptr"]) == (3, 1)


def test_a_plan_that_disappoints_turns_the_search_from_its_like():
    def next_after(error):
        belief = Belief(searched((2048, 256, 2048)))
        first = belief.take(place := belief.most_promising(None)[1])
        belief.observe(place, first.cycles * error)
        gain, place = belief.most_promising(first.cycles * error)
        return gain, sum(map(operator.ne, first.genes, belief.take(place).genes))

    (small, near), (large, far) = next_after(0.8), next_after(1.3)
    assert small < 0.02 and large > 0.15 and near < far


@pytest.mark.parametrize("shape", [(128, 256, 64), (64, 64, 256), (32, 512, 32)])
def test_the_search_finds_the_exhaustive_optimum_of_a_small_space(shape):
    pins = tw.Plan(loads={name: {"sender": "first", "depth": 2} for name in ("a_ptr", "b_ptr")}, fan_in=2)
    target = MeshTarget(load_mesh("wormhole").with_cores(2, 2), Options(plan=pins))
    search = start_search(target.tasks(capture(*gemm(*shape))), target.machine, target.options, Effort())
    search.run()
    space, best = search.space, np.inf
    for layout in range(len(space.layouts)):
        domains = [(layout,), *space.domains[1:]]
        domains[records.BLOCKS : records.BLOCKS + 3] = [space.blocks(layout, axis) for axis in range(3)]
        rows = np.array(list(itertools.product(*domains)))
        fits = search.model.estimate(rows, played=False)["fits"] > 0  # This also makes equal plans equal rows.
        best = min([best, *search.model.estimate(np.unique(rows[fits], axis=0), played=True)["cycles"]])
    assert search.best(1)[0].cycles == pytest.approx(best, rel=0.005)
