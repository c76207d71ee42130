import pytest

from tilewright.cgra.netlist import netlist_of
from tilewright.cgra.rtl.unit import build_unit
from tilewright.explore import synthesis
from tilewright.explore.model import Logic, Model, clock_ghz, fabric_area_mm2
from tilewright.machine.files import load_fabric


def test_gates_are_counted_as_by_hand():
    text = """module top(input clk, a, b, c, output reg q); always @(posedge clk) q <= ~(a & b); endmodule"""
    assert synthesis.synthesise_text(text, "read_verilog") == synthesis.Part(transistors=4 + 16, gates=1)


def test_registers_on_every_track_shorten_routes_and_take_area():
    alternate = load_fabric("fusion").changed({"rows": 1, "columns": 2, "pe": {"lut_inputs": 0}})
    netlists = [netlist_of(each) for each in (alternate, alternate.changed({"network": {"registered": "all"}}))]
    assert synthesis._route_gates(netlists[0]) > synthesis._route_gates(netlists[1])
    assert synthesis._network(netlists[0]) < synthesis._network(netlists[1])


def test_the_slower_of_the_two_paths_sets_the_clock():
    fabric, model = load_fabric("fusion"), Model(gate_ps=10, register_ps=100, sram_ps=400)
    assert clock_ghz(model, fabric, Logic(0, 0, compute_gates=90, memory_gates=10)) == 1
    assert clock_ghz(model, fabric, Logic(0, 0, compute_gates=90, memory_gates=150)) == 0.5
    area = fabric_area_mm2(model, fabric, Logic(1_000_000, 2, 1, 1))
    assert area == pytest.approx(0.07 + 2 * 0.0015 + 12 * (0.002 + 1.5 / 128))


def test_a_unit_summed_from_its_contexts_is_near_its_whole_synthesis():
    netlist = netlist_of(load_fabric("fusion").changed({"rows": 1, "columns": 2, "contexts": 6}))
    unit = next(unit for unit in netlist.units if "lut" in unit.operations)
    summed, whole = synthesis._unit(unit, netlist), synthesis.synthesise(build_unit(unit, netlist))
    assert (summed.transistors, summed.gates) == pytest.approx((whole.transistors, whole.gates), rel=0.1)
