"""Time the checked simulation, without values, of our plan for every case of the paper and field suites: CPU time."""

import argparse
import resource
import time

from benchmarks.mesh import cases
from benchmarks.mesh.measure import launches_of
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.mesh.executable import MeshExecutable
from tilewright.mesh.options import Options, Storage
from tilewright.mesh.target import MeshTarget
from tilewright.target import Effects


def seconds(case: cases.Case, machine: Mesh) -> float:
    """Planning and lowering are not counted."""
    tensors = {name: Storage.parse(text) for name, text in case.tensors.items()}
    target, total = MeshTarget(machine, Options(cache=False, top_k=1, tensors=tensors)), 0.0
    for launch in launches_of(case.launch):
        compiled = target.compile(launch)
        start = time.process_time()
        MeshExecutable(compiled.graph, compiled.plan, compiled.program, machine, launch, ()).run(launch, Effects.NONE)
        total += time.process_time() - start
    return total


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("--machine", default="wormhole", help="a preset or a machine file")
    parser.add_argument("-k", nargs="+", default=[""], metavar="TEXT", help="only cases whose names have one of these")
    options, times = parser.parse_args(), []
    machine = load_mesh(options.machine)
    chosen = [case for case in (*cases.paper(), *cases.in_the_field()) if any(text in str(case) for text in options.k)]
    if not chosen:
        parser.error("no case has such a name")
    for case in chosen:
        times.append(seconds(case, machine))
        print(f"{times[-1]:6.2f} s  {case}", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{len(times)} cases: {max(times):.2g} s at most (target 3 s), in {peak} MiB with the compiler (1 GiB)")


if __name__ == "__main__":
    main()
