import json
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from examples.matmul import matmul, matmul_kernel
from tilewright.cli import main
from tilewright.machine.routing import routes
from tilewright.report import profiler, table


def cycles_in(profile, role, *names):
    totals = profile["timeline"]["totals"][profile["timeline"]["roles"].index(role)]
    return sum(n for n, each in zip(totals, profile["activities"], strict=True) if each["name"].startswith(names))


def test_the_table_follows_from_the_shapes_and_the_datasheet(product):
    row, again, smaller = product.report().to_json()["launches"]
    assert (row["profile"], again["profile"], smaller["profile"]) == (0, 0, 2)
    assert row["flops"] == 2 * 256**3
    assert row["flops_share"] == pytest.approx(8**3 * 3 * 16 / row["cores"] / row["cycles"])  # 16 cycles a pass.
    assert row["dram_share"] == pytest.approx(row["dram_bytes"] / row["seconds"] / 288e9)


def test_the_chip_and_the_buffers_agree_with_the_result(product):
    result, profile = product.launches[0], product.report().to_json()["profiles"]["0"]
    chip, busy = profile["chip"], result.details["busy_cycles"]
    for name, parts in (("noc", "links"), ("dram", "banks")):
        assert max(part["load"] for part in chip[parts]) == pytest.approx(busy[name] / result.cycles, abs=2e-4)
    placed = [tuple(core["parts"].values()) for core in chip["cores"] if "parts" in core]
    assert len(set(placed)) == len(placed) == np.prod(result.details["cores"])
    assert sum(buffer["bytes"] for buffer in profile["memory"]["buffers"]) == result.details["l1_bytes"]
    assert busy["matrix"] <= cycles_in(profile, "compute", "compute") <= result.cycles
    (source,), where = profile["sources"], {b["name"]: b["where"] for b in profile["memory"]["buffers"]}
    assert "tl.load(a_ptr" in dict(source["lines"])[where["a_ptr"][1]]
    assert {"ttir", "program.txt", "compute.cpp"} <= dict(profile["stages"]).keys()


def test_multicast_groups_are_those_of_the_pinned_plan():
    loads = {"a_ptr": {"share": "x", "sender": "first"}, "b_ptr": {"share": "none"}}
    plan, tensor = {"x": [["n", 4]], "y": [["m", 2]], "loads": loads}, tw.Tensor((256, 256), "bf16")
    program = tw.compile(matmul_kernel, (4, 4), tensor, tensor, tensor, 256, 256, 256, BLOCK=64, plan=plan)
    groups, at = program.report().to_json()["profiles"]["0"]["chip"]["multicasts"], program.machine.position
    found = [(group["buffer"], *(tuple(group[key]) for key in ("sender", "from", "to"))) for group in groups]
    assert found == [("a_ptr", at(0, y), at(0, y), at(3, y)) for y in range(2)]


def test_cores_that_moved_are_shown_with_their_new_parts():
    a, b, c = (tw.Tensor(shape, "bf16") for shape in ((32, 64), (64, 1536), (32, 1536)))

    def hops_from_banks(placement):
        plan = {"x": [["n", 6]], "y": [["n", 2]], "placement": placement}
        options = {"plan": plan, "tensors": {"b_ptr": "dram-width"}}
        program = tw.compile(matmul_kernel, (1, 48), a, b, c, 32, 1536, 64, BLOCK=32, **options)
        cores, machine = program.report().to_json()["profiles"]["0"]["chip"]["cores"], program.machine
        banks = {number: core["parts"]["n"] for number, core in enumerate(cores) if "parts" in core}
        assert sorted(banks.values()) == list(range(12))  # Each of the twelve banks holds one part's columns.
        return sum(int(routes(machine).hops[0, machine.cores + bank, core]) ** 2 for core, bank in banks.items())

    assert hops_from_banks("near-banks") < hops_from_banks("grid")


@triton.jit
def count_down(n_ptr, x_ptr):
    lanes = tl.arange(0, 32)
    x = tl.load(x_ptr + lanes)
    for _ in range(tl.load(n_ptr)):
        x = x * 0.5 + 1.0
    tl.store(x_ptr + lanes, x)
    tl.store(n_ptr, 0)


def test_a_launch_is_profiled_on_the_data_that_it_overwrites():
    n, x = np.array([20], np.int32), np.zeros(32, np.float32)
    with tw.simulate(profile=True) as run:
        count_down[(1,)](n, x)
        count_down[(1,)](n, x)
    assert np.allclose(x, 2 - 2.0**-19) and run.launches[0].cycles > run.launches[1].cycles
    assert run.report().to_json()["profiles"]["0"]["timeline"]["cycles"] == run.launches[0].cycles


def test_a_long_run_keeps_its_longest_launches_and_all_its_totals(monkeypatch, product):
    monkeypatch.setattr(profiler, "MOST_BYTES", len(product.report().profiler.packed[0]) + 100)
    monkeypatch.setattr(table, "MOST_ROWS", 1)
    a, b, c = np.ones((3, 256, 256), np.float32)
    with tw.simulate(cores="4x2", values=False, profile=True) as run:
        for rows in (32, 256, 32):
            matmul(a[:rows].copy(), b, c[:rows].copy())
    data = run.report().to_json()
    assert list(data["profiles"]) == ["1"] and [row["id"] for row in data["launches"]] == [1]
    assert (data["kernels"][0]["launches"], data["kernels"][0]["cycles"]) == (3, run.cycles)


def test_a_trace_has_launches_back_to_back_and_no_slices_that_overlap(product, tmp_path):
    product.report().save_trace(tmp_path / "trace.json")
    events, threads = json.loads((tmp_path / "trace.json").read_text())["traceEvents"], defaultdict(list)
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    for event in (event for event in events if event["ph"] == "X"):
        threads[event["tid"]].append((round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)))
    assert {names[tid] for tid in threads} == {"launches", "reader", "compute", "writer"}
    assert all(before[1] <= after[0] for slices in threads.values() for before, after in pairwise(slices))
    assert threads[1][-1][1] == max(slices[-1][1] for slices in threads.values()) == product.cycles  # At 1 GHz.


def test_a_cgra_timeline_agrees_with_the_simulators_counters(wavelet):
    (result,), profile = wavelet.launches, wavelet.report().to_json()["profiles"]["0"]
    busy = result.details["busy_cycles"]
    assert cycles_in(profile, "array", "run") == pytest.approx(busy["array"], rel=0.02)
    assert cycles_in(profile, "DMA", "load", "fill", "drain") == pytest.approx(busy["dma"], rel=0.1)
    for mapping, stored in zip(profile["mappings"], result.plan["mappings"], strict=True):
        assert [[node["unit"], node["cycle"]] for node in mapping["nodes"]] == stored["nodes"]
        for edge in (edge for edge in mapping["edges"] if not edge["order"]):
            path = np.array([*edge["route"], mapping["nodes"][edge["target"]]["at"]])
            assert edge["route"][0] == mapping["nodes"][edge["source"]]["at"]
            assert np.abs(np.diff(path, axis=0)).max() <= 1


@pytest.mark.parametrize("machine", ["blackhole", "reference"])
def test_the_command_writes_the_same_figures_in_each_form(machine, tmp_path, monkeypatch):
    example, files = Path(__file__).parents[2] / "examples" / "matmul.py", ("json", "report", "trace")
    options = [word for name in files for word in (f"--{name}", str(tmp_path / f"{name}.json"))]
    arguments = ["plan", str(example), "--machine", machine, *options, "--", "--size", "64", "64", "64"]
    monkeypatch.setattr(sys, "argv", ["tilewright", *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    results, report, trace = (json.loads((tmp_path / f"{name}.json").read_text()) for name in files)
    assert results["cycles"] == report["launches"][0]["cycles"] == trace["traceEvents"][-1]["args"]["cycles"]
    assert report["profiles"]["0"]["stages"]
