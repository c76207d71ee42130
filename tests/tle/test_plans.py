"""What TLE's directives do to a mesh's plan."""

import sys

import numpy as np
import pytest
import triton.language as tl
from triton import jit

import tilewright as tw
from examples.tle.lite import MESH, split_matmul
from examples.tle.staged import staged_matmul
from tests.tle import kernels

SQUARE = tw.Tensor((1024, 1024), "bf16")


def staged(stages, **pins):
    """An operand that is loaded once, or kept in L1, has no queue to pin."""
    loads = {name: {"keep": "none", **pins.get(name, {})} for name in ("a_ptr", "b_ptr")}
    plan = {"blocks": {"k": 128}, "loads": loads}
    return tw.compile(staged_matmul, (8, 8), SQUARE, SQUARE, SQUARE, 1024, 1024, stages, top_k=1, plan=plan)


def depths(plan):
    return {name: load["depth"] for name, load in plan["loads"].items()}


def test_stages_pin_the_queues_and_change_the_time():
    one, three = staged(1).simulate(), staged(3).simulate()
    assert depths(one.plan) == {"a_ptr": 1, "b_ptr": 1} and depths(three.plan) == {"a_ptr": 3, "b_ptr": 3}
    assert one.cycles > 1.1 * three.cycles


def test_a_plan_file_overrides_the_kernel():
    assert depths(staged(3, a_ptr={"depth": 2}).plan.to_json()) == {"a_ptr": 2, "b_ptr": 3}


def test_a_pipes_capacity_is_its_loads_depth():
    """With `k` in one block, each operand would be loaded once and have no queue to pin."""
    with tw.simulate(top_k=1, plan={"blocks": {"k": 32}, "loads": {name: {"keep": "none"} for name in "ab"}}) as run:
        kernels.partitions(slots=5)
    assert depths(run.launches[0].plan) == {"a": 5, "b": 5}


def test_a_sum_over_the_cluster_is_a_split_reduction():
    a, b, c = tw.Tensor((64, 2048), "bf16"), tw.Tensor((2048, 64), "bf16"), tw.Tensor((64, 64), "f32")
    program = tw.compile(split_matmul, (2,), a, b, c, 64, 256, MESH, top_k=1)
    assert not program.launch.kernel.scratch
    assert {axis for axis, _ in (*program.plan.x, *program.plan.y)} & program.executable.graph.analysis.nest.bound


def test_compile_gives_each_member_a_core_and_its_buffer_in_l1():
    x = tw.Tensor((3, 4, 32, 32), "f32")
    program = tw.compile(kernels.pass_around, (3,), x, x, kernels.FOUR, top_k=1)
    assert np.prod(program.simulate().details["cores"]) == 12
    assert {tensor.name for tensor in program.executable.graph.tensors if tensor.layout.in_l1} == {"local.0.buffer"}


def test_the_authors_cost_is_what_is_simulated():
    with tw.simulate(top_k=1) as run:
        for cycles in (100, 10_100):
            kernels.raw_native(kernels.square_plus("metalium", kernels.SFPI, cycles=cycles))
    assert run.launches[1].cycles - run.launches[0].cycles == pytest.approx(10_000, rel=0.05)


def test_flagtrees_import_paths_work_inside_a_run():
    with tw.simulate("reference"):
        import triton.experimental.tle.language as newer
        import triton.experimental.tle.language.gpu as older

        @jit
        def fill(out):
            buffer = older.alloc([8], tl.int32, scope=newer.gpu.smem)
            older.local_store(buffer, tl.arange(0, 8))
            newer.gpu.copy(buffer, out + tl.arange(0, 8), [8])

        fill[1,](out := np.zeros(8, np.int32))
    assert out.tolist() == list(range(8)) and "triton.experimental.tle" not in sys.modules
