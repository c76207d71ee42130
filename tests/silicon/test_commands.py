"""Predicting and calibrating, on rows made up here."""

import pytest

from benchmarks.silicon.__main__ import main
from benchmarks.silicon.cases import Case, read_records
from benchmarks.silicon.fit import cross_validate
from benchmarks.silicon.matmuls import Gemm
from tilewright.machine.files import load_mesh, save_machine
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh.sim.engine import execute

HEADER = (
    "card,config,grid_x,grid_y,m,k,n,dtype,fidelity,in0_mem,in1_mem,out_mem,"
    "in0_block_w,per_core_m,per_core_n,out_block_h,out_block_w,time_ns,tflops,device_util_pct"
)
ROWS = [
    "n150,oob,8,8,768,256,768,BFLOAT16,HiFi2,DRAM,DRAM,DRAM,,,,,",
    "n150,oob,4,4,700,330,900,BFLOAT8_B,LoFi,DRAM,DRAM,DRAM,,,,,",
    "n150,oob,2,2,256,32,256,BFLOAT4_B,HiFi3,DRAM,DRAM,DRAM,,,,,",
    "n150,oob,4,2,32,512,2048,BFLOAT16,HiFi2,DRAM,DRAM,DRAM,,,,,",
    "n150,tuned,2,2,512,1024,512,BFLOAT16,HiFi4,DRAM,DRAM,DRAM,4,8,8,4,8",
    "n150,tuned,4,4,512,512,512,BFLOAT4_B,LoFi,L1_block_sharded,DRAM,L1_block_sharded,2,4,4,4,4",
    "p150,oob,13,10,640,832,832,BFLOAT16,HiFi2,DRAM,DRAM,DRAM,,,,,",
]


def write(path, rows, times=None):
    lines = [f"{row},{time},," for row, time in zip(rows, times or [""] * len(rows), strict=True)]
    path.write_text("\n".join([HEADER, *lines]) + "\n")
    return str(path)


def predict(capsys, *arguments):
    assert main(["predict", *arguments]) == 0
    return [float(line) for line in capsys.readouterr().out.splitlines()]


def test_predictions_ignore_the_measurements_and_respect_the_peak(tmp_path, capsys):
    times = predict(capsys, write(tmp_path / "rows.csv", ROWS))
    assert times == predict(capsys, write(tmp_path / "other.csv", ROWS, ["n/a"] * len(ROWS)))
    for row, time in zip(read_records(tmp_path / "rows.csv", Gemm), times, strict=True):
        products = row.m * row.k * row.n / 32**3 / (row.grid_x * row.grid_y)
        assert time > 16 * Fidelity(row.fidelity.lower()).phases * products / 1.35


def test_the_restated_program_moves_each_tile_once(tmp_path):
    write(tmp_path / "rows.csv", ["n150,oob,4,4,704,384,928,BFLOAT8_B,LoFi,DRAM,DRAM,DRAM,,,,,"])
    (row,) = read_records(tmp_path / "rows.csv", Gemm)
    timing = execute(row.case().simulate.args[0], load_mesh("wormhole"), {})
    assert not timing.blocked
    assert timing.dram_bytes == (22 * 12 + 12 * 29 + 22 * 29) * Format.BFP8.tile_bytes


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (ROWS[0].replace("n150", "e75"), "`card`"),
        (ROWS[0].replace("768,256", "many,256"), "`m`"),
        (ROWS[0].replace("oob", "tuned"), "all five"),
        (ROWS[4].replace("4,8,8,4,8", "4,2,8,2,8"), "cover the result"),
    ],
)
def test_a_bad_row_is_named(tmp_path, capsys, row, text):
    assert main(["predict", write(tmp_path / "rows.csv", [ROWS[0], row])]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "rows.csv:3" in printed.err and text in printed.err


def test_calibration_recovers_a_slower_card(tmp_path, capsys):
    card, rows = str(tmp_path / "card.toml"), ROWS[:-1]
    save_machine(load_mesh("wormhole").changed({"sustained_clock": 0.7, "scalar": {"page_cycles": 60}}), card)
    measured = predict(capsys, write(tmp_path / "rows.csv", rows), "--machine", card)
    assert predict(capsys, str(tmp_path / "rows.csv")) != pytest.approx(measured, rel=0.1)
    path, fitted = write(tmp_path / "rows.csv", rows, measured), str(tmp_path / "fitted.toml")
    assert main(["calibrate", path, "--chip", "wormhole", "--output", fitted]) == 0
    capsys.readouterr()
    assert predict(capsys, path, "--machine", fitted) == pytest.approx(measured, rel=0.04)
    assert main(["calibrate", path, "--chip", "blackhole", "--output", fitted]) == 2


def test_cross_validation_does_not_see_the_shape_that_it_predicts():
    cases = [Case("", "", "", time, lambda machine: machine.launch_cycles, shape=(time,)) for time in (1000, 4000)]
    errors = cross_validate(load_mesh("wormhole"), ["launch_cycles"], cases, 2)
    assert errors == pytest.approx([1.386, -1.386], abs=0.02)
