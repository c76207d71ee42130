"""Compare the simulator with measurements of real cards, or fit a machine's fields to them."""

import argparse
from pathlib import Path

from benchmarks.silicon import compute, network
from benchmarks.silicon.cases import by_group, summarise
from benchmarks.silicon.fit import fit, value_of
from tilewright.machine.files import load_mesh, presets, save_machine

SUITES = {
    "parts": (network.latencies, network.traces, network.dram_rates, compute.exponentials),
    "matmuls": (compute.matmuls,),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.silicon", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("folder", type=Path, help="the folder of measurement files")
    parser.add_argument("--chip", choices=presets(), help="take only this chip's measurements")
    parser.add_argument("--machine", help="a machine file, in place of the chip's preset")
    parser.add_argument("--each", action="store_true", help="print every measurement")
    parser.add_argument("--fit", nargs="+", metavar="FIELD", help="first fit these fields, such as noc.hop_cycles")
    parser.add_argument("--save", metavar="FILE", help="write the fitted machine")
    options = parser.parse_args()
    if not options.chip and (options.machine or options.fit or options.save):
        parser.error("--machine, --fit and --save need --chip")
    try:
        cases = [case for suite in SUITES[options.suite] for case in suite(options.folder)]
    except FileNotFoundError as error:
        parser.error(f"there is no file {error.filename}")

    print(f"{'simulated against measured':44} {'rows':>5} {'error':>7} {'bias':>7} {'worst':>7}")
    for chip in [options.chip] if options.chip else sorted({case.chip for case in cases}, reverse=True):
        machine, own = load_mesh(options.machine or chip), [case for case in cases if case.chip == chip]
        if options.fit:
            machine = fit(machine, options.fit, own)
            print(*(f"{field} = {value_of(machine, field)}" for field in options.fit), sep="\n")
        if options.save:
            save_machine(machine, options.save)
        for (_, group), members in by_group(own).items():
            errors = [case.error(machine) for case in members]
            print(f"{chip:10} {group:33} {summarise(errors)}")
            for case, error in zip(members, errors, strict=True) if options.each else ():
                print(f"    {case.name:64} {case.measured:12.1f} {summarise([error])[-7:]}")


if __name__ == "__main__":
    main()
