"""Whatever the kernel, shapes, strides, types, mesh and legal plan, the checker passes and NumPy agrees."""

import pytest

from tests.mesh.cases import KINDS, RAGGED, random_case
from tilewright.diagnostics import UnsupportedError
from tilewright.mesh.options import Accumulate


@pytest.mark.parametrize("seed", range(8 * len(KINDS)))
def test_a_random_plan_gives_numpys_result(seed):
    case = random_case(seed, ("wormhole", "blackhole")[seed // len(KINDS) % 2])
    result = case.compile().simulate()
    case.check()
    assert result.cycles >= result.bound_cycles


@pytest.mark.parametrize("seed", range(10 * len(RAGGED)))
def test_a_random_plan_of_a_ragged_loop_gives_numpys_result(seed):
    case = random_case(seed, ("wormhole", "blackhole")[seed % 2], largest=400, kinds=RAGGED)
    result = case.compile().simulate()
    case.check()
    assert result.cycles >= result.bound_cycles


@pytest.mark.parametrize("seed", range(2000, 2000 + len(KINDS) + len(RAGGED)))
def test_a_random_plan_in_16_bit_registers_is_near_numpys_result(seed):
    case = random_case(seed, kinds=KINDS + RAGGED, accumulate=Accumulate.BF16)
    case.tolerance += 0.03
    case.compile().simulate()
    case.check()


@pytest.mark.parametrize("seed", range(1000, 1000 + len(KINDS)))
def test_the_best_plan_gives_numpys_result_and_is_no_slower(seed):
    case = random_case(seed, most_cores=8)
    pinned = case.compile().simulate(values=False)
    best = case.compile(plan=None).simulate()
    case.check()
    assert best.bound_cycles <= best.cycles <= 1.05 * pinned.cycles


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_machine_of_rings_needs_only_its_file(seed, tmp_path):
    case = random_case(seed, "triple-ring", most_cores=2)
    program = case.compile(cores=None, plan=None)
    assert program.simulate().bound_cycles <= program.simulate(values=False).cycles
    case.check()
    with pytest.raises(UnsupportedError, match="triple-ring has no emitter"):
        program.emit(tmp_path)
