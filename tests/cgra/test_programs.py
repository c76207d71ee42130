"""C programs from end to end, against gcc."""

import json

import pytest

from benchmarks.cgra.device import Recorder, examples
from benchmarks.cgra.fuzz import Jury, trial
from benchmarks.gcc import on_device
from benchmarks.random_c import agrees
from tilewright.cgra.mapper import Search
from tilewright.cgra.mapping import CgraPlan
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import CheckError, KernelError, TilewrightError, UnsupportedError
from tilewright.machine.files import load_fabric

pytestmark = pytest.mark.usefixtures("compilers")
SMALL = {"banks": 12, "bank_bytes": 128, "reach": 4}


@pytest.mark.parametrize("source", examples(), ids=lambda source: source.function)
def test_the_examples_match_gcc(source):
    device = Recorder(CgraTarget(load_fabric("fusion")))
    assert device.matches_gcc(source)
    for result in device.results:
        assert result.cycles >= result.bound_cycles
        assert all(loop["ii"] >= max(loop["res_mii"], loop["rec_mii"]) for loop in result.details["loops"])
    if source.function in ("spmv", "triangular"):
        (loop,) = device.results[0].details["loops"]
        assert loop["ii"] == 1 and loop["array_cycles"] <= 2 * loop["iterations"]


@pytest.mark.parametrize("seed", range(4))
def test_random_loops_match_gcc_on_random_fabrics(seed):
    text, fabrics = trial(seed + 4, 1)
    jury = Jury(fabrics)
    assert agrees(text, jury) and not jury.dissent


def test_rows_of_eight_take_under_two_cycles_an_iteration(run):
    code = """for (int i = 0; i <= 64; i++) b[i] = 8 * i;
        for (int i = 0; i < 64; i++) for (int k = b[i]; k < b[i + 1]; k++) c[i] += a[k] * a[a[k] + 40];"""
    loop = run(code, n=512).details["loops"][1]
    assert loop["ii"] == 1 and loop["array_cycles"] < 2 * 512


@pytest.mark.parametrize(
    ("update", "ii"),
    [("if (a[i] > 0) s = b[i];", 1), ("s = a[i] > 0 ? s + b[i] : i;", 1), ("if (a[i] > s) s = a[i];", 2)],
)
def test_conditions_stay_out_of_recurrences(run, update, ii):
    assert run(f"int s = 3; for (int i = 0; i < n; i++) {{ c[i] = s; {update} }}").details["loops"][0]["ii"] == ii


def test_many_conditional_increments_compile(run):
    """Each doubles the ways from the old sum to the new, so following every way would never end."""
    steps = "".join(f"if (a[i] > {k}) s += {k % 5 + 1};" for k in range(40))
    run(f"int s = 0; for (int i = 0; i < n; i++) {{ {steps} }} c[0] = s;", "fusion-fp")


def test_data_larger_than_the_scratchpad_are_staged(run):
    code = """for (int i = 1; i < n - 1; i++) c[i] = a[i - 1] + a[i + 1];
        for (int j = 0; j < 40; j++)
            for (int i = 1; i < 50; i++) b[40 * i + j] += b[40 * i - 40 + j] ^ a[50 * j + i];"""
    assert "dram" not in dict(run(code, n=2000, scratchpad=SMALL).summary)


def test_a_table_that_fits_nowhere_is_reached_in_dram(run):
    result = run("for (int i = 0; i < 99; i++) c[i] = a[b[i] * 61];", n=2000, scratchpad=SMALL)
    assert dict(result.summary)["dram"].startswith("99 accesses")
    assert result.bottleneck == "dram"


def test_a_large_graph_is_distributed_over_configurations(run):
    terms = " + ".join(f"(a[i] * {3 + 2 * k} ^ b[i] >> {k % 5})" for k in range(16))
    (loop,) = run(f"for (int i = 0; i < n; i++) c[i] = {terms};").details["loops"]
    assert loop["configurations"] > 1 and not loop["reconfigured_each_iteration"]


def test_a_large_recurrence_takes_turns(run):
    code = f"unsigned h = 1; for (int i = 0; i < n; i++) {{ {'h = h * 31 ^ a[i] + (h >> 7);' * 3} }} c[0] = h;"
    assert run(code, rows=2, columns=3).details["loops"][0]["reconfigured_each_iteration"]


def test_a_fused_operation_saves_a_pe(run):
    code, fused = "for (int i = 0; i < n; i++) c[i] = 5 + a[i] * b[i];", {"mac": {"inner": "mul", "outer": "add"}}
    assert [run(code, pe=pe).details["loops"][0]["alus"] for pe in ({}, {"fused": fused})] == [2, 1]


def test_division_by_constants_needs_no_divider(run):
    statements = ["a[i] * 99991 / 7", "a[i] / 8 + a[i] % 4", "(a[i] * 77777777u) % 1000", "(signed char)a[i] / 3"]
    run("".join(f"for (int i = 0; i < n; i++) c[i] += {each};" for each in statements))


@pytest.mark.parametrize(
    ("quotient", "bits"),
    [("(signed char)a[i] / 3u", 32), ("(a[i] >> 20) % 10u", 32), ("((a[i] & 15) - 8) / 7u", 64)],
)
def test_a_small_negative_number_is_large_when_divided_as_unsigned(run, quotient, bits):
    run(f"for (int i = 0; i < n; i++) c[i] = {quotient};", word_bits=bits)


def test_the_functions_of_libm_match(run):
    run(
        "for (int i = 0; i < n; i++) c[i] = exp(a[i] / 50) + sqrt(b[i]) - fabs(a[i]) / pow(2, b[i]);",
        "fusion-fp",
        type="double",
    )


@pytest.mark.parametrize(
    ("code", "error", "text"),
    [
        ("for (int i = 0; i < n; i++) c[i] = a[i] / (b[i] + 1);", UnsupportedError, "a division, which fusion lacks"),
        ("long s = 1; for (int i = 0; i < n; i++) c[i] = (s *= 3) >> 40;", UnsupportedError, "64-bit values"),
        ("for (int i = 0; i < n; i++) c[i + b[i]] = 1;", KernelError, "a store is outside `c`"),
        ("for (int i = 0; b[i & 63] >= 0; i++) c[0]++;", KernelError, "has not ended"),
    ],
)
def test_faults_have_their_line(program, monkeypatch, code, error, text):
    monkeypatch.setattr("tilewright.cgra.host.MOST_TRIPS", 10_000)
    with pytest.raises(error, match=text) as caught:
        on_device(program(code), Recorder(CgraTarget(load_fabric("fusion"))))
    assert caught.value.location.line == 6 and caught.value.hint


def test_a_pinned_plan_is_checked_and_simulated(program):
    source, fabric = program("for (int i = 0; i < n; i++) c[i] = a[i] * b[i] + i;"), load_fabric("fusion")
    first = Recorder(CgraTarget(fabric, Search(seed=5)))
    assert first.matches_gcc(source)
    plan = json.loads(json.dumps(first.results[0].plan))
    again = Recorder(CgraTarget(fabric, plan=CgraPlan.model_validate(plan)))
    assert again.matches_gcc(source)
    assert (again.results[0].cycles, again.results[0].plan) == (first.results[0].cycles, first.results[0].plan)
    plan["mappings"][0]["nodes"][0][1] += 1
    with pytest.raises(CheckError, match="is illegal"):
        Recorder(CgraTarget(fabric, plan=CgraPlan.model_validate(plan))).matches_gcc(source)


def test_a_loop_that_cannot_repeat_takes_no_mapping(run):
    result = run("while (n < 0) a[0]++; for (int i = 0; i < n; i++) c[i] = a[i];")
    assert len(result.plan["mappings"]) == 1


def test_a_plan_may_leave_out_an_idle_loop_which_must_still_end(program, monkeypatch):
    code, fabric = "for (int i = 0; i < n; i++) { %s c[i] = a[i] + 1; }", load_fabric("fusion")
    first = Recorder(CgraTarget(fabric))
    assert first.matches_gcc(program(code % ""))
    target = CgraTarget(fabric, plan=CgraPlan.model_validate(first.results[0].plan))
    assert (again := Recorder(target)).matches_gcc(program(code % "for (int x = b[i]; x > 1;) x >>= 1;"))
    assert again.results[0].cycles == first.results[0].cycles
    monkeypatch.setenv("TILEWRIGHT_PATIENCE", "0.05")
    with pytest.raises(TilewrightError, match="has not ended"):
        on_device(program(code % "while (b[i] > 1);"), Recorder(target))
