"""Loop transformations and task flow. Every program is compared with gcc's build of it."""

import random

import pytest

from benchmarks.cgra.device import Recorder, loops_of
from benchmarks.cgra.nests import Scrambler, random_nests
from benchmarks.gcc import on_device
from benchmarks.random_c import agrees
from tilewright.cgra.check_commands import check_commands
from tilewright.cgra.features import Feature
from tilewright.cgra.loops.dependences import _least
from tilewright.cgra.mapping import CgraPlan
from tilewright.cgra.program import Awaited, Do
from tilewright.cgra.target import CgraTarget
from tilewright.cgra.transform.fuse import fuse
from tilewright.cgra.transform.structures import bands_in
from tilewright.diagnostics import CheckError
from tilewright.machine.files import load_fabric

pytestmark = pytest.mark.usefixtures("compilers")
PRODUCT = """for (int i = 0; i < 32; i++) for (int j = 0; j < 36; j++) {
    double s = 0; for (int k = 0; k < 40; k++) s += a[40 * i + k] / 8 * b[36 * k + j]; c[36 * i + j] = s; }"""
STREAM = "for (int i = 0; i < n; i++) c[i] = (a[i] * 3 + b[i]) * c[i];"


def result_with(source, machine="fusion-fp", changes=None, **options):
    device = Recorder(CgraTarget(load_fabric(machine).changed(changes or {}), **options))
    assert device.matches_gcc(source)
    return device.results[0]


@pytest.mark.parametrize(
    ("offset", "legal"), [("- 16", True), ("- 17", True), ("+ 1", True), ("- 15", False), ("+ 15", False)]
)
def test_interchange_jamming_and_tiling_follow_the_dependences(program, offset, legal):
    code = f"for (int i = 1; i < 7; i++) for (int j = 1; j < 13; j++) a[16 * i + j] += a[16 * i + j {offset}];"
    ((band, _),) = bands_in(loops_of(program(code)), {})
    assert [(1, 0) in band.orders(), band.allows((0, 1), (2, 1)), band.may_tile((0, 1), 1)] == [legal] * 3
    assert band.allows((0, 1), (1, 2))


@pytest.mark.parametrize(("offset", "loops"), [("- 1", 1), ("", 1), ("+ 1", 2)])
def test_loops_are_fused_unless_the_second_looks_ahead(program, offset, loops):
    code = f"for (int i = 1; i < 99; i++) b[i] = a[i] * 3; for (int i = 1; i < 99; i++) c[i] = b[i {offset}];"
    assert len(fuse(loops_of(program(code)))) == loops


@pytest.mark.parametrize("seed", [13, 46])
def test_random_schedules_of_random_nests(seed):
    device = Scrambler(random.Random(seed), 3)
    assert agrees(random_nests(seed), device) and not device.dissents


def test_a_product_gains_and_its_plan_can_be_pinned(program):
    source = program(PRODUCT, n=1500, type="double")
    plain, found = result_with(source, features=frozenset()), result_with(source)
    assert plain.cycles > 8 * found.cycles >= 8 * found.bound_cycles
    (loop,) = found.details["loops"]
    assert loop["ii"] < 0.2 and loop["unrolled"] > 8
    assert result_with(source, plan=CgraPlan.model_validate(found.plan)).cycles == found.cycles
    # A plan from before there were transformations names none.
    stored = CgraPlan.model_validate({"format": 1, "mappings": plain.plan["mappings"]})
    assert result_with(source, plan=stored).cycles == plain.cycles


def test_a_floating_point_sum_keeps_its_order_unless_allowed(program):
    source = program("double s = 0; for (int i = 0; i < n; i++) s += a[i]; c[0] = s;", n=4000, type="double")
    ordered, free = (result_with(source, reassociates=way).details["loops"][0] for way in (False, True))
    assert ordered["ii"] == 3 and free["ii"] <= 1


def test_dma_overlaps_the_array(program):
    source, small = program(STREAM, n=6000), {"scratchpad": {"bank_bytes": 2048}}
    turns, flowing = (result_with(source, "fusion", small, features=each) for each in (frozenset(), {Feature.FLOW}))
    busy = flowing.details["busy_cycles"]
    assert flowing.cycles < 0.7 * (busy["array"] + busy["dma"]) and flowing.cycles < 0.7 * turns.cycles


@pytest.mark.parametrize(
    ("wait", "code"), [(Do.AWAIT_DMA, STREAM), (Do.AWAIT_ARRAY, "for (int i = 0; i < n; i++) c[i & 63] = a[i] * b[i];")]
)
def test_the_checker_and_the_simulator_both_see_a_missing_dependence(program, wait, code):
    class Careless:
        def run(self, launch):
            fabric = load_fabric("fusion").changed({"scratchpad": {"bank_bytes": 2048}})
            executable = CgraTarget(fabric).compile(launch)
            for each in executable.compiled.program.instructions:
                if each.do is wait and each.number != Awaited.CONFIGURATION:
                    each.do, each.item, each.number = Do.BRANCH, 0, 0
            with pytest.raises(CheckError, match="does not wait"):
                check_commands(executable.compiled.program, fabric, None)
            with pytest.raises(AssertionError, match="does not wait"):
                executable.simulate(launch)
            self.ran = True

    on_device(program(code, n=6000), device := Careless())
    assert device.ran


def test_a_question_too_hard_even_to_parse_gets_the_safe_answer():
    names = [f"v{n}" for n in range(24)]
    assert _least(f"{{ [d, {', '.join(names)}] : d = 5 and {' and '.join(f'{name} != 0' for name in names)} }}") == 0
    with pytest.raises(AssertionError):
        _least("{ [d] : d = = 5 }")
