"""What address generators, accumulators and LUTs each save on the examples: `python -m benchmarks.cgra.ablation`."""

from __future__ import annotations

from statistics import geometric_mean

from benchmarks.cgra.device import Recorder, examples
from tilewright.cgra.target import CgraTarget
from tilewright.machine.files import load_fabric

REMOVALS = {
    "nothing": {},
    "generators": {"io": {"address_generators": False}},
    "accumulators": {"pe": {"accumulators": []}},
    "LUTs": {"pe": {"lut_inputs": 0}},
    "all three": {"io": {"address_generators": False}, "pe": {"accumulators": [], "lut_inputs": 0}},
}


def main() -> None:
    print("fusion without each feature: PEs summed over the loops, the array's cycles, and all cycles (simulated)")
    print(f"{'':12}" + "".join(f"{name:>22}" for name in REMOVALS))
    rows = []
    for source in examples():
        row = []
        for changes in REMOVALS.values():
            device = Recorder(CgraTarget(load_fabric("fusion").changed(changes)))
            assert device.matches_gcc(source)
            array = sum(loop["array_cycles"] for result in device.results for loop in result.details["loops"])
            pes = sum(loop["pes"] for loop in device.results[0].details["loops"])
            row.append((pes, array, sum(result.cycles for result in device.results)))
        rows.append(row)
        print(
            f"{source.function:12}" + "".join(f"{pes:8}{array:7}{cycles:7}" for pes, array, cycles in row), flush=True
        )
    ratios = [[geometric_mean(row[n][k] / row[0][k] for row in rows) for k in range(3)] for n in range(len(REMOVALS))]
    print(f"{'mean ratio':12}" + "".join(f"{pes:8.2f}{array:7.2f}{cycles:7.2f}" for pes, array, cycles in ratios))


if __name__ == "__main__":
    main()
