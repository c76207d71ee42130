"""Time the compiler and the simulator themselves: the median of a few runs in a warm process, as CPU time."""

import resource
import statistics
import time
from collections.abc import Callable

import numpy as np
from ml_dtypes import bfloat16

import tilewright as tw
from benchmarks.mesh import cases
from benchmarks.mesh.measure import launches_of
from examples.matmul import matmul
from tilewright.mesh.sim.engine import execute
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings


def report(name: str, target: float, action: Callable[[], object], runs: int = 3) -> None:
    times = []
    for _ in range(runs):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    print(f"| {name} | {target:g} s | {statistics.median(times):.2g} s |", flush=True)


def compiling(case: cases.Case, *, cache: bool = False) -> Callable[[], tw.Program]:
    """It includes the checker's run, and so a simulation without values."""
    (launch,) = launches_of(case.launch)
    return lambda: Run(Settings(cache=cache)).compile(launch)


def main() -> None:
    a, b, c = np.random.default_rng(0).standard_normal((3, 1024, 1024), np.float32).astype(bfloat16)
    with tw.simulate():
        matmul(a, b, c)
        print("| What | Target | Measured |\n|---|---:|---:|")
        report("Simulate a 1024^3 GEMM with values", 0.3, lambda: matmul(a, b, c))
    report("Compile a 2048^3 GEMM", 0.2, compiling(cases.gemm(2048, 2048, 2048)))
    report("The same, from the process's cache", 0.005, compiling(cases.gemm(2048, 2048, 2048), cache=True))
    report("Compile attention, 16 x 64 x 1024 x 64", 1, compiling(cases.attention(16, 64, 64, 1024, 64)))
    report("Compile causal attention, 32 x 4096 x 128", 1, compiling(cases.attention(1, 32, 8, 4096, 128, True)))
    report("Compile Mamba, length 2048", 1, compiling(cases.mamba(2048, 64, 8, 256)))
    large = compiling(cases.gemm(4096, 4096, 4096))().executable
    report("Simulate a 4096^3 GEMM without values", 0.3, lambda: execute(large.program, large.machine, {}))
    report("Compile and simulate a 16384^3 GEMM", 3, compiling(cases.gemm(16384, 16384, 16384)), 1)
    print(f"\nPeak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB\n")
    report("The same for attention, 64 x 16384 x 1024", 3, compiling(cases.attention(1, 64, 64, 16384, 1024)), 1)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
