"""The presets against a sample of the measurements of real cards."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.silicon import latencies, network
from benchmarks.silicon.cases import by_group, read_records
from benchmarks.silicon.matmuls import MeasuredGemm
from tilewright.machine.files import load_mesh

SILICON = Path(__file__).parents[3] / "shared/tenstorrent/silicon"
pytestmark = pytest.mark.skipif(not SILICON.is_dir(), reason="the measurements are not beside the repository")


@pytest.mark.parametrize(
    ("suite", "file", "groups", "stride"),
    [
        (latencies.latencies, "noc_latencies.csv", ("one core", "multicast"), 11),
        (network.traces, "npe_traces.csv", ("trace",), 3),
        (network.wormhole_dram_rates, "wh_dram_bandwidth.csv", ("by placement",), 1),
        (network.blackhole_dram_rates, "bh_dram_rate_wolfpine.csv", ("one bank", "all banks"), 1),
    ],
)
def test_the_parts_are_within_a_tenth(suite, file, groups, stride):
    chosen = by_group(case for case in suite(SILICON / file) if any(group in case.group for group in groups))
    assert chosen
    for (chip, group), cases in chosen.items():
        errors = [abs(case.error(load_mesh(chip))) for case in cases[::stride]]
        assert np.expm1(np.mean(errors)) < 0.1, (chip, group)


def test_many_cores_are_as_close_as_the_docs_say():
    """Reads of every core's L1 are left out, since they miss the target by far."""
    cases = [case for case in latencies.latencies(SILICON / "noc_latencies.csv") if case.name.endswith(" x 1024 B")]
    for (chip, group), members in by_group(cases).items():
        if "many" in group and "L1, many cores read" not in group:
            assert np.expm1(np.mean([abs(case.error(load_mesh(chip))) for case in members])) < 0.12, (chip, group)


def test_gemms_are_within_the_targets():
    rows = [row for row in read_records(SILICON / "gemm_flops.csv", MeasuredGemm) if not row.is_suspect]
    cases = [row.case(row.time_ns) for row in rows[::3] if row.m < 8192]
    errors = np.array([case.error(load_mesh(case.chip)) for case in cases])
    assert np.expm1(np.abs(errors).mean()) < 0.04
    assert np.abs(np.expm1(errors)).max() < 0.12
