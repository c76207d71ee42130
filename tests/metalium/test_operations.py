"""Every statement, tile operation and scalar step, in hand-built programs, on the vendor's runtime."""

from dataclasses import replace

import numpy as np
import pytest

from tests.metalium import movement_cases, scalar_cases, sweep_cases
from tests.metalium.vendor import CHIPS, require, run_folders
from tilewright.machine.files import load_machine
from tilewright.machine.formats import Format
from tilewright.mesh.tile_ops import Buffer

pytestmark = pytest.mark.vendor

CASES = movement_cases.CASES | sweep_cases.CASES | scalar_cases.CASES
COMPILED = [
    *("edges-bf16", "edges-bfp8", "cleared-bf16", "layouts", "sends"),
    *("vector-f32", "vector-f32-library", "vector-i32", "registers-narrow", "reductions-f32", "matrix", "scratch"),
    *("integer-i64", "float-f16", "functions-f32", "convert-floats", "gather-bf16", "scan", "indices"),
]
"""Between them, these use every routine in the headers."""
TINY = {
    "wide": lambda: movement_cases.multicast_matmul((3, 2), (1, 1), 2),
    "narrow": lambda: movement_cases.multicast_matmul((2, 2), (1, 2), 2, wide=False),
}

# How far our simulator may be from the vendor's, in the norm. It must match formats and movement bit for bit.
DISTANCES = dict.fromkeys(("storage", "packing", "formats", "edges-bfp8", "edges-bfp4", "scratch"), 0)
DISTANCES |= {"registers": 1e-7, "matmul": 4e-4, "matrix": 4e-4, "matmul-narrow": 6e-3, "matrix-narrow": 6e-3}


def batch(device, builders):
    """A fixture that runs all the cases in one process for each chip, and gives each by name with its result."""

    @pytest.fixture(scope="module", params=CHIPS)
    def results(request, tmp_path_factory):
        require(device)
        machine, root = load_machine(request.param), tmp_path_factory.mktemp(device)
        cases = {name: build() for name, build in builders.items()}
        ran = run_folders(device, request.param, [case.emit(machine, root / name) for name, case in cases.items()])
        return {name: (case, result, machine) for (name, case), result in zip(cases.items(), ran, strict=True)}

    return results


on_mock = batch("mock", {name: CASES[name] for name in COMPILED})
on_wolfpine = batch("wolfpine", TINY)
on_ttsim = batch("ttsim", CASES)


@pytest.mark.parametrize("name", COMPILED)
def test_compiles_within_its_estimated_size(on_mock, name):
    case, result, _ = on_mock[name]
    result.check_size(case.program)


@pytest.mark.parametrize("name", TINY)
def test_multicast_matmul_is_right_on_wolfpine(on_wolfpine, name):
    case, result, _ = on_wolfpine[name]
    case.check(result.outputs)


@pytest.mark.parametrize("name", CASES)
def test_is_right_on_ttsim(on_ttsim, name):
    case, result, _ = on_ttsim[name]
    case.check(result.outputs)
    result.check_size(case.program)


@pytest.mark.parametrize("name", DISTANCES)
def test_our_simulator_agrees_with_ttsim(on_ttsim, name):
    case, result, machine = on_ttsim[name]
    for tensor, ours in case.simulate(machine).items():
        assert np.linalg.norm(ours - result.outputs[tensor]) <= DISTANCES[name] * np.linalg.norm(ours), tensor


@pytest.mark.parametrize("chip", CHIPS)
def test_program_at_the_machines_limits_loads(tmp_path, chip):
    """It has every circular buffer and semaphore, and fills L1. The runtime refuses one tile more."""
    machine, case, tile = load_machine(chip), CASES["strided"](), Format.BFP4.tile_bytes
    buffers = [*case.program.buffers]
    buffers += [Buffer(index, "spare", Format.BFP4, 1) for index in range(len(buffers), machine.limits.buffers - 1)]
    room = (machine.l1.usable_bytes - sum(buffer.bytes for buffer in buffers)) // tile
    folders = []
    for tiles in (room, room + 1):
        last = Buffer(len(buffers), "rest", Format.BFP4, tiles)
        program = replace(case.program, buffers=(*buffers, last), semaphores=machine.limits.semaphores)
        folders.append(replace(case, program=program).emit(machine, tmp_path / str(tiles)))
    full, over = run_folders("mock", chip, folders)
    assert full.error is None, full.error
    assert "beyond max L1 size" in over.error
