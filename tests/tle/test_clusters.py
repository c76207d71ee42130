"""Clusters that share memory: a core for each member, and its buffers in that core's L1."""

import math
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tests.tle import kernels
from tests.tle.clustered import CASES, cannon, halo, narrow_steps, through_a_tensor
from tilewright.diagnostics import CheckError
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.tle.cutting import cut_launch
from tilewright.mesh import program as p
from tilewright.mesh.executable import MeshExecutable
from tilewright.mesh.tensors import Layout
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

SPREAD = "each member has a core"


def checked(case, *args, machine="wormhole", **options):
    """The program and the result of a case that gives what NumPy does."""
    seen = []
    with launching_on(Run(Settings(machine, top_k=1, **options), listener=lambda *pair: seen.append(pair))):
        np.testing.assert_array_equal(*case(*args))
    return seen[0]


@pytest.mark.parametrize("name", CASES)
def test_result_is_numpys(name):
    checked(CASES[name], machine="reference")
    assert checked(CASES[name])[1].details["clusters"] == SPREAD


@pytest.mark.parametrize("seed", range(4))
def test_any_size_and_number_of_clusters(seed):
    random = np.random.default_rng(seed)
    size, clusters = int(random.choice([2, 5, 6, 8, 12])), tuple(random.integers(1, 8, 2).tolist())
    details = checked(halo, size, clusters, machine=("wormhole", "blackhole")[seed % 2])[1].details
    assert details["clusters"] == SPREAD and math.prod(details["cores"]) % size == 0


@pytest.mark.parametrize("machine", ["wormhole", "blackhole"])
def test_a_buffer_is_in_its_own_cores_l1_and_peers_read_it_there(machine):
    program, result = checked(cannon, machine=machine)
    width, local = program.machine.grid[0], [t for t in program.executable.program.tensors if t.layout.in_l1]
    assert result.details["cores"] == [3, 3] and [tensor.layout for tensor in local] == [Layout.L1_HEIGHT] * 2
    assert result.dram_bytes == 96 * 96 * (2 + 2 + 4)
    statements = [statement for _, statement in program.executable.program.statements]
    writes = [each for each in statements if isinstance(each, p.Write) and each.tensor in local]
    assert len(writes) == 2
    for write, (x, y) in ((write, core) for write in writes for core in np.ndindex(3, 3)):
        assert write.page.evaluate({p.CORE_X: x, p.CORE_Y: y}) // math.prod(write.tensor.shard) == y * width + x


def test_the_lowered_program_needs_its_barriers():
    program = checked(through_a_tensor)[0]

    def without(body):
        kept = (each for each in body if not (isinstance(each, p.Loop) and each.counter.startswith("meeting")))
        return tuple(replace(each, body=without(each.body)) if isinstance(each, p.Loop) else each for each in kept)

    good = program.executable
    bad = replace(good.program, code={role: without(body) for role, body in good.program.code.items()})
    with pytest.raises(CheckError) as caught:
        MeshExecutable(good.graph, good.plan, bad, good.machine, program.launch, ())
    assert "`x`" in caught.value.message


def test_a_cluster_that_is_no_rectangle_of_the_mesh_shares_a_core_and_says_so():
    assert "no rectangle of the 8x8 cores has 11" in checked(halo, 11, (2, 1))[1].details["clusters"]


def test_a_saved_plan_is_used_again():
    plan = checked(cannon)[1].plan
    again = checked(cannon, plan=plan)[1]
    assert again.plan == plan and again.details["clusters"] == SPREAD


def test_a_plan_from_before_programs_scattered_on_their_own_cores_still_opens():
    blocks = {"i": 32, "i2": 32, "j": 64, "j2": 32}
    plan = {"format": 1, "machine": "wormhole", "fan_in": 2, "x": [], "y": [], "blocks": blocks}
    assert checked(kernels.histogram, plan=plan)[1].plan["blocks"] == blocks


def test_a_plan_that_puts_the_members_on_one_core_is_obeyed():
    details = checked(kernels.ring, plan={"x": [], "y": []})[1].details
    assert details["cores"] == [1, 1] and "the members share a core" in details["clusters"]


class Cutter(Run):
    """Spreads each launch, and then cuts it wherever it can."""

    def run(self, launch):
        pending = [launch.kernel.spread(launch, self.machine.grid)]
        while pending:
            if parts := cut_launch(part := pending.pop()):
                pending += reversed(parts)
            else:
                super().run(part)


@pytest.mark.parametrize("case", [kernels.divergence, kernels.signals, CASES["store_that_changes_nothing"]])
def test_a_cut_leaves_turns_whole(case):
    with launching_on(run := Cutter(Settings(top_k=1))):
        np.testing.assert_array_equal(*case())
    assert len(run.launches) > 2


def test_steps_narrower_than_a_tile_are_joined():
    assert checked(narrow_steps)[1].details["busy_cycles"]["scalar"] == 0


def test_atomics_on_local_buffers_do_not_tie_programs_to_one_core():
    with tw.simulate(top_k=1) as run:
        kernels.histogram()
    assert math.prod(run.launches[0].details["cores"]) >= 3
