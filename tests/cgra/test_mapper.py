import json
import random
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from tilewright.cgra.bits import encode
from tilewright.cgra.check import violations
from tilewright.cgra.dataflow import plan_graph
from tilewright.cgra.graph import Access, Banks, Clash, Edge, Graph, Node
from tilewright.cgra.mapper import Search, map_graph
from tilewright.cgra.mapper.exact import tighten
from tilewright.cgra.netlist import netlist_of
from tilewright.cgra.sim.decode import decode
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import InputError, TilewrightError
from tilewright.machine.files import load_fabric, load_machine, save_machine

PEERS = Path(__file__).parents[3] / "shared" / "cgra" / "peers" / "dfg" / "cgra_mapper"
PRESETS = ["fusion", "fusion-fp", "mesh-cgra-4x4", "mesh-cgra-6x6"]


def random_graph(seed, size=14):
    pick = random.Random(seed)
    graph = Graph("random", [Node("load"), Node("load"), *(Node("add") for _ in range(size - 2))])
    for node in range(2, size):
        graph.edges.append(Edge(pick.randrange(node), node, 0, 0))
        later = pick.random() < 0.15
        graph.edges.append(Edge(pick.randrange(node, size) if later else pick.randrange(node), node, int(later), 1))
    return graph


@pytest.mark.parametrize("machine", PRESETS)
@pytest.mark.parametrize("seed", range(4))
def test_the_bits_of_a_mapping_decode_to_its_graph(machine, seed):
    graph, netlist = random_graph(seed), netlist_of(load_fabric(machine))
    mapping = map_graph(graph, netlist, Search(seed))
    assert violations(graph, netlist, mapping) == []
    assert mapping == map_graph(graph, netlist, Search(seed))
    operations = decode(encode(graph, netlist, mapping, {}), netlist).operations
    slots = [(unit, time % mapping.period) for unit, time in zip(mapping.units, mapping.times, strict=True)]
    for edge in graph.edges:
        operand = operations[slots[edge.target]].operands[edge.port]
        producer, lag = operand.producer, operand.lag
        while producer not in slots:
            operand = operations[producer].operands[0]
            producer, lag = operand.producer, lag + operand.lag
        assert (producer, lag) == (slots[edge.source], edge.distance)


def test_the_checker_finds_planted_faults():
    graph, netlist = random_graph(1), netlist_of(load_fabric("fusion"))
    good = map_graph(graph, netlist, Search())
    longest = max(range(len(graph.edges)), key=lambda edge: len(good.routes[edge]))

    def faults(graph=graph, **changes):
        return " ".join(violations(graph, netlist, replace(good, **changes)))

    def rerouted(route):
        return faults(routes=(*good.routes[:longest], route, *good.routes[longest + 1 :]))

    route = good.routes[longest]
    assert "lacks `load`" in faults(units=(good.units[2], *good.units[1:]))
    assert "has 2 users" in faults(units=(good.units[1], *good.units[1:]))
    assert "its value is ready" in faults(times=(good.times[0] + 1, *good.times[1:]))
    assert "delays its word operands" in faults(times=(*good.times[:-1], good.times[-1] + 20))
    assert "period" in faults(period=2)
    assert "not joined" in rerouted((route[0], (0, route[0][1]), *route[1:]))
    assert "right port" in rerouted(route[:-1])
    assert "cycles to enter" in rerouted((*route[:-1], (route[-1][0], route[-1][1] - 1)))
    times = (good.times[0], good.times[0], *good.times[2:])
    assert "meet in a bank" in faults(replace(graph, clashes=[Clash(0, 1, frozenset([0]))]), times=times)
    ordered = replace(graph, edges=[*graph.edges, Edge(0, 1, order=True)])
    assert "must wait" in faults(ordered, times=times, routes=(*good.routes, ()))
    elsewhere = Access(Banks((netlist.units[good.units[0]].group + 1) % 3, 0, 1), 0, ())
    assert "does not reach" in faults(replace(graph, nodes=[Node("load", access=elsewhere), *graph.nodes[1:]]))


def test_cp_sat_proves_a_bound_that_distance_raises():
    """Three units in a line cannot all be neighbours, and here any other route has a register."""
    fabric = load_fabric("fusion").changed({"rows": 3, "columns": 1, "network": {"registered": "all"}})
    graph = Graph("ring", [Node("add") for _ in range(3)], [Edge(0, 1, 0, 0), Edge(1, 2, 0, 0), Edge(2, 0, 1, 0)])
    netlist = netlist_of(fabric)
    mapping = map_graph(graph, netlist, Search())
    assert (mapping.ii, tighten(graph, netlist, mapping, Search(), 20).bound) == (4, 4)


def test_cp_sat_closes_a_gap():
    graph = Graph("pair", [Node("add"), Node("add")], [Edge(0, 1, 0, 0), Edge(1, 0, 1, 0)])
    netlist = netlist_of(load_fabric("fusion").changed({"rows": 2, "columns": 2}))
    proof = tighten(graph, netlist, replace(map_graph(graph, netlist, Search()), ii=5), Search(), 20)
    assert (proof.mapping.ii, proof.bound, violations(graph, netlist, proof.mapping)) == (2, 2, [])


@pytest.mark.parametrize(("name", "side"), [("mvt_u4", 4), ("dtw_u4", 4), ("fft_u4", 6), ("adpcm_coder_u1", 6)])
def test_a_peer_graph_reaches_its_bound_under_the_peers_own_rules(name, side):
    if not PEERS.is_dir():
        pytest.skip("needs the peers' graphs in ../shared")
    stored = json.loads((PEERS / f"{name}.json").read_text())
    result = plan_graph(PEERS / f"{name}.json", CgraTarget(load_fabric(f"mesh-cgra-{side}x{side}")), None, None)
    (loop,) = result.details["loops"]
    ii, schedule = loop["ii"], loop["schedule"]
    assert ii == max(loop["res_mii"], loop["rec_mii"])
    assert len({(tile, cycle % ii) for tile, cycle in schedule.values()}) == len(stored["nodes"])
    assert all(schedule[str(n["id"])][0] % side == 0 for n in stored["nodes"] if n["opcode"] in ("load", "store"))
    links, own, forwarded, passing = defaultdict(set), set(), set(), defaultdict(set)
    for edge, hops in zip(stored["edges"], loop["routes"], strict=True):
        (at, ready), (end, due) = schedule[str(edge["src"])], schedule[str(edge["dst"])]
        assert due + edge["distance"] * ii > ready
        for place, (start, to, cycle) in enumerate(hops):
            assert start == at and cycle >= ready
            assert abs(start // side - to // side) + abs(start % side - to % side) == 1
            links[start, to, cycle % ii].add((edge["src"], cycle))
            (forwarded if place else own).add((start, to, cycle % ii))
            at, ready = to, cycle + 1
        for (start, to, cycle), _ in pairwise(hops):
            passing[to, cycle % ii].add(start)
        assert at == end and due + edge["distance"] * ii >= ready
    assert all(len(values) == 1 for values in links.values())
    assert not any((start, to, (slot + 1) % ii) in forwarded for start, to, slot in own)
    inner = [row * side + column for row in range(1, side - 1) for column in range(1, side - 1)]
    assert all(len(inputs) < 3 for (tile, _), inputs in passing.items() if tile in inner)


@pytest.mark.parametrize(
    ("nodes", "edges", "text"),
    [
        (["add", "add"], [(0, 1), (1, 0)], "a cycle within one iteration"),
        (["add"], [(0, 3)], "is not listed"),
        (["sdiv"], [], "which fusion lacks"),
        (["add"] * 37, [], "need 2 contexts"),
        ([], [], "`nodes`"),
    ],
)
def test_a_faulty_graph_is_diagnosed(tmp_path, nodes, edges, text):
    stored = {"nodes": [{"id": n, "opcode": opcode} for n, opcode in enumerate(nodes)]}
    (tmp_path / "g.json").write_text(json.dumps(stored | {"edges": [{"src": a, "dst": b} for a, b in edges]}))
    with pytest.raises(TilewrightError, match=text) as caught:
        plan_graph(tmp_path / "g.json", CgraTarget(load_fabric("fusion")), None, None)
    assert caught.value.location.file.endswith("g.json")


@pytest.mark.parametrize("name", PRESETS)
def test_a_saved_fabric_loads_again(tmp_path, name):
    save_machine(load_fabric(name), tmp_path / "saved.toml")
    assert load_machine(tmp_path / "saved.toml") == load_fabric(name)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("pe.operations.mull = 1", "did you mean `mul`"),
        ("pe.operations.pass = false", "must pass a value on"),
        ("scratchpad.banks = 10", "whole groups of 4"),
        ("scratchpad.bank_bytes = 1000", "power of two"),
        ('pe.fused.mac = {inner = "select", outer = "add"}', "cannot be fused"),
        ("rows = 0", "`rows` cannot be 0"),
    ],
)
def test_a_faulty_fabric_is_diagnosed(tmp_path, line, text):
    (tmp_path / "m.toml").write_text(f'format = 1\nbase = "fusion"\n{line}\n')
    with pytest.raises(InputError, match=text) as caught:
        load_machine(tmp_path / "m.toml")
    assert caught.value.location.line == 3
