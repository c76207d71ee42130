"""host.py as a card's owner uses it: run as a script, imported into a model, and timed."""

import json

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from tests.metalium.movement_cases import multicast_matmul
from tests.metalium.vendor import CHIPS, HERE, require, run_script
from tilewright.frontends.triton.session import launching_on
from tilewright.machine.files import load_machine
from tilewright.mesh.metalium import emit
from tilewright.mesh.plan import Delivery, Plan, Share
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects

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


@triton.jit
def adding_kernel(a_ptr, b_ptr, c_ptr):
    rows, columns = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None], tl.program_id(1) * 32 + tl.arange(0, 32)
    depth, c = tl.arange(0, 64), c_ptr + rows * 64 + columns[None, :]
    a, b = tl.load(a_ptr + rows * 64 + depth[None, :]), tl.load(b_ptr + depth[:, None] * 64 + columns[None, :])
    tl.store(c, tl.load(c) + tl.dot(a, b))


@pytest.mark.parametrize("chip", CHIPS)
def test_every_candidate_replays_from_a_trace_and_the_fastest_is_pinned(tmp_path, chip):
    """The times are of ttsim itself. Each launch adds to the result, which shows that every replay ran in full."""
    require("ttsim")
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float32)
    shared = Plan(x=(("n", 2),), loads={"a_ptr": Delivery(share=Share.X)})
    with launching_on(Run(Settings(machine=chip, top_k=3, plan=shared), Effects.NONE, emit=tmp_path)):
        adding_kernel[2, 2](a, b, np.zeros_like(a))
    folders = sorted(path.parent for path in tmp_path.rglob("host.py"))
    assert len(folders) == 3 and any("multicast" in path.read_text() for path in folders[0].glob("*.cpp"))
    process = run_script("ttsim", chip, HERE / "vendor_timing.py", *folders)
    assert process.returncode == 0, process.stdout
    for folder in folders:
        replayed = np.load(folder / "replayed.npz")
        assert replayed["launches"] > 10
        np.testing.assert_array_equal(replayed["c_ptr"].reshape(64, 64), replayed["launches"] * (a @ b))
    timings = [json.loads((folder / "timing.json").read_text()) for folder in folders]
    with tw.simulate(machine=chip, plan=tmp_path) as run:
        adding_kernel[2, 2](a, b, np.zeros_like(a))
    assert run.launches[0].plan == min(timings, key=lambda timing: timing["nanoseconds"])["plan"]
