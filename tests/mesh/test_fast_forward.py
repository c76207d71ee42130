from collections import Counter
from dataclasses import replace

import pytest

import tilewright as tw
from examples.attention import attention_kernel
from tests.mesh.test_planner import gemm
from tilewright.diagnostics import CheckError
from tilewright.mesh import program as p
from tilewright.mesh.executable import MeshExecutable
from tilewright.mesh.sim import shortening
from tilewright.mesh.sim.engine import execute

HEADS = tw.Tensor((40, 2048, 64), "bf16")
LAUNCHES = {
    "gemm": (gemm(4096, 4096, 2048), {"blocks": {"m": 32, "n": 256, "k": 64}, "loads": {"b_ptr": {"keep": "none"}}}),
    "attention": (
        (attention_kernel, (16, 40), HEADS, HEADS, HEADS, HEADS, 0.125, 2048, 1, 64, False, 128, 128),
        {"blocks": {"m": 64, "n": 32}, "x": [["m", 8]], "y": [["b", 2]], "loads": {"k_ptr": {"keep": "none"}}},
    ),
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_fast_forwarding_is_within_one_percent_of_a_full_simulation(name):
    launch, pins = LAUNCHES[name]
    pins["loads"] = {load: {"keep": "none"} for load in tw.compile(*launch, top_k=1).plan.loads}
    program = tw.compile(*launch, plan=pins, top_k=1)
    lowered, machine, full = program.executable.program, program.executable.machine, program.simulate()
    assert shortening.steps(shortening.for_checking(lowered)) < shortening.steps(lowered) / 4
    fast = shortening.extrapolate(lowered, machine)
    assert fast.cycles != full.cycles
    assert (fast.cycles, fast.dram_bytes) == pytest.approx((full.cycles, full.dram_bytes), rel=0.01)


def test_an_untimed_run_has_the_same_events():
    executable = tw.compile(*gemm(500, 1000, 700), top_k=1).executable

    def events(timed):
        seen = Counter()
        execute(
            executable.program,
            executable.machine,
            {},
            lambda e: seen.update(zip(e.statement, e.core, strict=True)),
            timed=timed,
        )
        return seen

    assert events(False) == events(True) != Counter()


def test_a_fast_forwarded_program_is_still_checked(monkeypatch):
    def without_barriers(body):
        kept = (statement for statement in body if not isinstance(statement, p.ReadBarrier))
        return tuple(replace(s, body=without_barriers(s.body)) if hasattr(s, "body") else s for s in kept)

    program = tw.compile(*gemm(512, 4096, 512), plan={"blocks": {"k": 32}})
    good = program.executable
    faulty = replace(good.program, code={role: without_barriers(body) for role, body in good.program.code.items()})
    monkeypatch.setattr(shortening, "LONG_STEPS", 0)
    MeshExecutable(good.graph, good.plan, good.program, good.machine, program.launch, ())
    with pytest.raises(CheckError, match="barrier"):
        MeshExecutable(good.graph, good.plan, faulty, good.machine, program.launch, ())
