"""Seeded random pairs of kernel and legal plan on ttsim, against NumPy and against our own simulator."""

import os

import pytest

from tests.mesh.cases import random_case
from tests.metalium.compiled import Emitted, distances, run_all
from tests.metalium.vendor import CHIPS, require

pytestmark = pytest.mark.vendor

PAIRS, BATCH = int(os.environ.get("TILEWRIGHT_PAIRS", "200")), 20


def check(case, emitted, result):
    case.check(result.outputs)
    result.check_size(emitted.program)
    for name, ours in emitted.simulated.items():
        norm, worst = distances(result.outputs[name], ours)
        print(f"{emitted.folder.name} {emitted.program.name} {name} {ours.dtype}: {norm:.1e}, at worst {worst:.1e}")
        # The two may round an element in opposite directions.
        step = {"bfloat16": 2**-7, "float16": 2**-10}.get(ours.dtype.name, 2**-20)
        assert worst <= case.tolerance + step, f"`{name}` is {worst:.1e} from our simulator's"


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("first", range(0, PAIRS, BATCH))
def test_random_pairs(tmp_path, first, chip):
    require("ttsim")
    cases = {seed: random_case(seed, chip) for seed in range(first, min(first + BATCH, PAIRS))}
    emitted = [Emitted.of(case.compile(), tmp_path / f"seed-{seed}") for seed, case in cases.items()]
    faults = []
    for (seed, case), (each, result) in zip(cases.items(), run_all("ttsim", chip, emitted), strict=True):
        try:
            check(case, each, result)
        except AssertionError as error:
            faults.append(f"seed {seed}, {each.program.name}: {error}")
    assert not faults, "\n".join(faults)
