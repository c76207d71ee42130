"""Who gets a contended link or bank, against what round-robin arbitration gives on paper."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.silicon.programs import TURN, X, Y, assemble, batch, on_core, transfer
from tilewright.ir.index import Expr
from tilewright.machine.files import load_mesh
from tilewright.machine.routing import routes
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.tensors import Layout

MACHINE = load_mesh("wormhole").changed({"launch_cycles": 0})


def ends(machine, streams, reads, layout, count=512):
    """When each of some cores of the first row has moved its pages to or from one home, on the first network."""
    code = [on_core(core, 8, batch(count, transfer(reads, 2048, layout, Expr(home)))) for core, home in streams.items()]
    return execute(assemble((8, 1), code), machine, {}).core_cycles[list(streams)]


def test_a_writers_share_halves_at_each_merge():
    """The nearest has half of the link, the next a quarter, and the last two an eighth each."""
    alone = ends(MACHINE, {0: 7}, False, Layout.L1)
    together = ends(MACHINE, dict.fromkeys(range(4), 7), False, Layout.L1)
    assert together / alone == pytest.approx([4, 4, 3, 2], rel=0.01)


def test_a_bank_serves_near_readers_first_only_if_requests_back_up():
    readers, roomy = dict.fromkeys(range(4), 0), MACHINE.changed({"noc": {"port_requests": 4096}})
    alone = ends(MACHINE, {0: 0}, True, Layout.DRAM, 4096)
    assert ends(MACHINE, readers, True, Layout.DRAM, 4096) / alone == pytest.approx([4, 4, 3, 2], rel=0.1)
    assert ends(roomy, readers, True, Layout.DRAM, 4096) / alone == pytest.approx([4] * 4, rel=0.05)


def test_requests_for_an_idle_bank_wait_behind_those_for_a_busy_one():
    streams, roomy = {0: 1, 1: 0, 2: 0, 3: 0}, MACHINE.changed({"noc": {"port_requests": 4096}})
    assert ends(MACHINE, streams, True, Layout.DRAM)[0] > 1.8 * ends(roomy, streams, True, Layout.DRAM)[0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(["wormhole", "blackhole", "triple-ring"]),
    st.fixed_dictionaries(dict.fromkeys(("reply_channels", "router_requests", "port_requests"), st.integers(1, 2))),
    st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=3),
)
def test_any_traffic_round_the_torus_arrives_by_its_route(name, noc, batches):
    machine = load_mesh(name).changed({"noc": noc})
    tables, code, expected = routes(machine), [], 0
    core, turn = np.mgrid[: machine.cores, :12]
    for reads, in_l1, spread, stride in batches:
        page = (Y * machine.grid[0] + X) * spread + TURN * stride
        code.append(batch(12, transfer(reads, 1024, Layout.L1 if in_l1 else Layout.DRAM, page)))
        first, homes = (0, machine.cores) if in_l1 else (machine.cores, len(machine.dram.banks))
        home = first + (core * spread + turn * stride) % homes
        paths = tables.paths[:, home, core] if reads else tables.paths[:, core, home]
        for network, crossed in enumerate(paths):
            cycles = (1024 + machine.noc.header_bytes) / machine.link_bytes_per_cycle(network)
            expected += cycles * np.bincount(crossed.ravel(), minlength=tables.links + 1)[:-1]
    loops, barriers = zip(*code, strict=True)
    timing = execute(assemble(machine.grid, reader=loops + barriers, writer=loops + barriers), machine, {})
    assert not timing.blocked
    assert timing.link_cycles[: tables.links] == pytest.approx(expected)
    assert timing.cycles > timing.link_cycles.max()


@pytest.mark.parametrize(("reads", "more"), [(True, 0), (False, 500)])
def test_a_write_may_have_its_own_latency(reads, more):
    other = MACHINE.changed({"dram": {"write_latency_cycles": MACHINE.dram.latency_cycles + 500}})
    before, after = (ends(machine, {0: 0}, reads, Layout.DRAM, 1) for machine in (MACHINE, other))
    assert after - before == pytest.approx([more])


def test_a_stored_machine_with_the_retired_fields_opens(tmp_path):
    path = tmp_path / "card.toml"
    path.write_text('format = 1\nbase = "wormhole"\n[noc]\nmerge_penalty = 0.6\nstalled_share = 0.84\n')
    assert load_mesh(path).noc == MACHINE.noc
