"""host.py as a card's owner uses it: run as a script, imported into a model, and timed."""

import json

import numpy as np
import pytest

from tests.metalium.movement_cases import multicast_matmul
from tests.metalium.vendor import CHIPS, HERE, run_script
from tilewright.machine.files import load_machine
from tilewright.mesh.metalium import emit
from tilewright.mesh.plan import Plan

pytestmark = pytest.mark.vendor

WITHOUT_LAUNCHES = """
import os
del os.environ["TT_METAL_SLOW_DISPATCH_MODE"]
import host
host.ttnn.generic_op = host.ttnn.execute_trace = lambda *arguments, **options: None
host.main()
"""


def tiny():
    return multicast_matmul((3, 2), (1, 1), 2)


def test_script_writes_its_outputs(tmp_path):
    case = tiny()
    process = run_script("wolfpine", "wormhole", case.emit(load_machine("wormhole"), tmp_path) / "host.py")
    assert process.returncode == 0, process.stdout
    case.check(np.load(tmp_path / "outputs.npz"))


@pytest.mark.parametrize("chip", CHIPS)
def test_model_calls_it_on_its_own_tensors(tmp_path, chip):
    process = run_script("wolfpine", chip, HERE / "vendor_model.py", tiny().emit(load_machine(chip), tmp_path))
    assert "the model ran" in process.stdout, process.stdout


@pytest.mark.parametrize(
    ("cores", "message"),
    [((11, 2), "error: the kernel needs 11x2 cores, but this device has 8x"), ((2, 2), "compiled for blackhole")],
)
def test_wrong_device_is_refused(tmp_path, cores, message):
    folder = multicast_matmul(cores, (1, 1)).emit(load_machine("blackhole"), tmp_path)
    process = run_script("mock", "wormhole", folder / "host.py")
    assert process.returncode == 1 and message in process.stdout and "Traceback" not in process.stdout
    assert not (folder / "outputs.npz").exists()


def test_a_simulator_is_not_timed(tmp_path):
    process = run_script("mock", "wormhole", tiny().emit(load_machine("wormhole"), tmp_path) / "host.py", "--time")
    assert process.returncode == 1 and "--time needs a card" in process.stdout


def test_timing_records_the_plan(tmp_path):
    """The mock device can capture only an empty trace and can replay none, so the time here means nothing."""
    case, plan = tiny(), Plan(blocks={"m": 32})
    emit(case.program, load_machine("wormhole"), tmp_path, case.launch, plan)
    script = tmp_path / "fast.py"
    script.write_text(WITHOUT_LAUNCHES)
    process = run_script("mock", "wormhole", script, "--time")
    assert process.returncode == 0, process.stdout
    timing = json.loads((tmp_path / "timing.json").read_text())
    assert timing["nanoseconds"] > 0 and timing["plan"] == plan.to_json()
    assert Plan.load(tmp_path / "plan.json") == plan
