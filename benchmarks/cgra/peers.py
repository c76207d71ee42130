"""Our mapper on CGRA-Mapper's graphs and fabrics: `python -m benchmarks.cgra.peers FOLDER [--prove]`."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from statistics import geometric_mean

from tilewright.cgra.check import check_mapping
from tilewright.cgra.dataflow import read_graph
from tilewright.cgra.graph import recurrence_bound, resource_bound
from tilewright.cgra.mapper import Search, map_graph
from tilewright.cgra.netlist import netlist_of
from tilewright.machine.files import load_fabric


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the graphs, as JSON files with `peer_results`")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prove", type=float, metavar="SECONDS", help="give CP-SAT each II that is above its bound")
    arguments = parser.parse_args()
    files, search, seconds = sorted(arguments.folder.glob("*.json")), Search(arguments.seed), 0.0
    for side in (4, 6):
        netlist = netlist_of(load_fabric(f"mesh-cgra-{side}x{side}"))
        map_graph(read_graph(files[-1], netlist)[0], netlist, search)  # Loads the compiled code.
        ratios, worse = [], 0
        for file in files:
            graph, _ = read_graph(file, netlist)
            started = time.process_time()
            mapping = map_graph(graph, netlist, search)
            took = time.process_time() - started
            seconds += took
            check_mapping(graph, netlist, mapping)
            bound = max(resource_bound(graph, netlist), recurrence_bound(graph, netlist))
            peers = json.loads(file.read_text())["peer_results"]
            peer = next((each["ii"] for each in peers if each["rows"] == side and each.get("recurrences_met")), None)
            worse += peer is not None and mapping.ii > peer
            ratios += [mapping.ii / bound] * file.stem.endswith("_u4")
            line = (
                f"{side}x{side} {file.stem:20} II {mapping.ii:2}  bound {bound:2}  valid peer {peer!s:4} {took:5.2f} s"
            )
            if arguments.prove and mapping.ii > bound:
                from tilewright.cgra.mapper.exact import tighten

                proof = tighten(graph, netlist, mapping, search, arguments.prove)
                line += f"  CP-SAT: II {proof.mapping.ii}, proven bound {proof.bound}"
            print(line)
        print(f"{side}x{side}: II over bound {geometric_mean(ratios):.3f} on the unrolled graphs; {worse} above a peer")
    print(f"{2 * len(files)} mappings in {seconds:.1f} s of CPU")


if __name__ == "__main__":
    main()
