"""What users report of other CGRA tools."""

import shutil
import subprocess
import sys

import pytest

from benchmarks.cgra.device import Recorder
from benchmarks.cgra.verilator import on_verilog
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import UnsupportedError
from tilewright.machine.files import load_fabric

PRODUCT = "for (int i = 0; i < n; i++) c[i] = a[i] * b[i];"
NESTED = """for (int i = 0; i < n; i++)
    if (a[i] > 0) { if (b[i] > a[i]) c[i] = b[i] - a[i]; else c[i] = a[i] * b[i]; }
    else if (b[i] & 1) c[i] += b[i];
    else if (b[i] < 8) c[i] = -a[i];"""


def ii(result):
    return result.details["loops"][0]["ii"]


@pytest.mark.parametrize("machine", ["fusion", "fusion-fp"])
def test_a_plain_product_runs_at_ii_1(run, machine):
    (loop,) = run(PRODUCT, machine).details["loops"]
    assert (loop["ii"], loop["pes"]) == (1, 1)
    assert loop["array_cycles"] < 128 + 16


@pytest.mark.parametrize("side", [6, 10])
def test_nested_branches_run_at_ii_2_or_less_on_any_size(run, side):
    assert ii(run(NESTED, rows=side, columns=side)) <= 2


def test_a_histogram_maps(run):
    (loop,) = run("for (int i = 0; i < n; i++) c[b[i]]++;").details["loops"]
    assert loop["ii"] == loop["rec_mii"] == 4


@pytest.mark.parametrize(
    ("statement", "rec_mii"),
    [
        ("a[i] = a[i - 8] * 3;", 1),
        ("a[i] = a[i - 2] * 3;", 2),
        ("a[i - 1] = a[i] * 3;", 1),
        ("a[i] = a[b[i]] * 3;", 4),
        ("a[2 * (i / 2)] = a[i - 3] + i;", 4),
    ],
)
def test_dependences_through_arrays_are_honoured(run, statement, rec_mii):
    assert run(f"for (int i = 8; i < n; i++) {statement}").details["loops"][0]["rec_mii"] == rec_mii


def test_removing_a_unit_changes_the_result(run):
    with pytest.raises(UnsupportedError, match=r"kernel\.c:6: error: this loop needs the operation `mul`"):
        run(PRODUCT, pe={"operations": {"mul": False}})
    total = "int s = 0; for (int i = 0; i < n; i++) c[i] = s += a[i];"
    assert (ii(run(total)), ii(run(total, pe={"accumulators": []}))) == (1, 2)


@pytest.mark.parametrize(("machine", "code"), [("fusion", PRODUCT), ("fusion", NESTED), ("mesh-cgra-4x4", NESTED)])
def test_a_1x1_array_works(run, machine, code):
    assert run(code, machine, rows=1, columns=1).details["loops"][0]["pes"] == 1


def test_a_triple_nest_that_scales_by_a_double(run):
    code = """for (int i = 0; i < 4; i++) for (int j = 0; j < 8; j++) for (int k = 0; k < 3; k++)
        c[(i * 8 + j) * 3 + k] = a[(k * 4 + i) * 8 + j] * 1.0 / 255;"""
    (loop,) = run(code, "fusion-fp", type="float").details["loops"]
    assert loop["ii"] == 1 and loop["array_cycles"] < 96 + 32


def test_the_configuration_works_on_the_generated_verilog(program, tmp_path):
    pytest.importorskip("amaranth", reason="needs the cgra extra")
    if not shutil.which("verilator"):
        pytest.skip("needs Verilator")
    # One small fabric, with contexts, a float unit, bank conflicts, staging, a `while` and accesses to DRAM.
    operations = {"fmul": 3, "itof": 2, "ftoi": 2, "mul": 2}
    fabric = load_fabric("fusion").changed(
        {"rows": 1, "columns": 2, "contexts": 4, "pe": {"operations": operations, "word_delays": 2, "bit_delays": 4}}
        | {"io": {"word_delays": 2, "bit_delays": 4}, "scratchpad": {"banks": 4, "bank_bytes": 128, "reach": 2}}
    )
    code = """for (int i = 0; i < 8; i++) {
            int s = 0; for (int k = 0; k < b[i]; k++) s += (int)(a[k] * 0.5f); c[i] = s; }
        for (int i = 0; i < n; i++) if (a[i] > 9 && b[i] < 20) c[a[i]] = i;
        for (int i = 0; i < n; i++) b[i] = (a[i] * i + 1) * b[i] ^ i;
        int i = 0; while (a[i] != 60) i++; b[0] = i;"""
    agree, report = on_verilog(program(code), fabric, tmp_path / "build")
    assert agree, report
    assert "commands retire in the simulator's cycles" in report and "bytes of DRAM agree" in report

    assert Recorder(CgraTarget(fabric), tmp_path / "out").matches_gcc(program(code))
    compiler = f"RISCV_CC={sys.executable} -m ziglang cc -target riscv64-linux-musl"
    subprocess.run(["make", "-s", "driver.o", compiler], cwd=tmp_path / "out" / "0", check=True)
    header = (tmp_path / "out" / "0" / "driver.o").read_bytes()[:20]
    assert (header[:4], header[18]) == (b"\x7fELF", 243), "the driver cross-compiles for RISC-V"
