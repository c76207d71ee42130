"""Time each front end on each target: by the command line and from Python, cold and warm, at two sizes.

Every figure is CPU time, with that of child processes. A cold run has no cached plans and no cached Triton kernels.
`--first` also times a first run after installing, in which numba compiles.
"""

import argparse
import itertools
import json
import os
import re
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
MACHINES = ("wormhole", "blackhole", "fusion-fp", "hopper", "reference")
FABRIC_SIDE = 64
"""The side of a matrix on a CGRA, which has a few dozen multipliers."""
C_SOURCE = """
void scale(int n, const int *x, int *y) { for (int i = 0; i < n; i++) y[i] += 3 * x[i]; }
int x[SIZE], y[SIZE];
int main(void) { scale(SIZE, x, y); return 0; }
"""
MLIR_SOURCE = """
func.func @matmul(%a: memref<SIZExSIDExf32>, %b: memref<SIDExSIDExf32>, %c: memref<SIZExSIDExf32>) {
  linalg.matmul ins(%a, %b : memref<SIZExSIDExf32>, memref<SIDExSIDExf32>) outs(%c : memref<SIZExSIDExf32>)
  return
}
"""
TORCH_SOURCE = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(SIDE, SIDE), torch.nn.GELU())
with torch.no_grad():
    torch.compile(model, backend="tilewright")(torch.ones(SIZE, SIDE))
"""


def written(path: Path, source: str, size: int, side: int) -> Path:
    path.write_text(source.replace("SIZE", str(size)).replace("SIDE", str(side)))
    return path


def with_inputs(folder: Path, **shapes: tuple[int, int]) -> list:
    np.savez(folder / "in.npz", **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    return ["--inputs", folder / "in.npz"]


def onnx_job(folder: Path, rows: int, side: int) -> list:
    import onnx.parser

    tall, square = f"float[{rows},{side}]", f"float[{side},{side}]"
    graph = f"m ({tall} x, {square} w) => ({tall} y) {{ t = MatMul(x, w) y = Relu(t) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}'), folder / "model.onnx")
    return [folder / "model.onnx", *with_inputs(folder, x=(rows, side), w=(side, side))]


def mlir_job(folder: Path, rows: int, side: int) -> list:
    inputs = with_inputs(folder, a=(rows, side), b=(side, side), c=(rows, side))
    return [written(folder / "m.mlir", MLIR_SOURCE, rows, side), *inputs]


def tle_job(folder: Path, rows: int, side: int) -> list:
    """Its matrices are square, in tiles of 128, so the larger has eight times the work."""
    return [EXAMPLES / "tle/staged.py", "--", "--tiles", max(side // 128, 1) * (1 + (rows > side))]


@dataclass(frozen=True)
class FrontEnd:
    side: int
    """Of its usual square problem. A larger problem has more rows."""
    job: Callable[[Path, int, int], list]
    """A file and its options, for a folder to write in, the rows and the side."""


FRONT_ENDS = {
    "triton": FrontEnd(1024, lambda _, rows, side: [EXAMPLES / "matmul.py", "--", "--size", rows, side, side]),
    "tle": FrontEnd(256, tle_job),
    "helion": FrontEnd(
        512, lambda _, rows, side: [EXAMPLES / "helion/matmul.py", "--", "-m", rows, "-n", side, "-k", side]
    ),
    "torch": FrontEnd(256, lambda folder, *shape: [written(folder / "m.py", TORCH_SOURCE, *shape)]),
    "mlir": FrontEnd(256, mlir_job),
    "onnx": FrontEnd(256, onnx_job),
    "c": FrontEnd(
        64, lambda folder, rows, side: [written(folder / "m.c", C_SOURCE, rows * side, side), "--function", "scale"]
    ),
}


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(action: Callable[[], object]) -> float:
    start = cpu_seconds()
    action()
    return cpu_seconds() - start


class RefusedError(Exception):
    pass


def python(*words: object, **variables: Path) -> None:
    environment = os.environ | {name: str(path) for name, path in variables.items()}
    process = subprocess.run([sys.executable, *map(str, words)], env=environment, capture_output=True, text=True)
    if process.returncode == 2:
        raise RefusedError(re.search("error: (.*)", process.stderr)[1])
    if process.returncode:
        raise RefusedError(f"FAILED: {process.stderr.splitlines()[-1]}")


def through_the_api(results: str, machine: str, file: str, *options: str) -> None:
    """Runs in a process of its own. It does the job twice, inside `tw.simulate`, once our imports are done."""
    import tilewright as tw
    from tilewright.jobs import Job

    simulate, arguments = tw.simulate, options[1:] if options[:1] == ("--",) else ()
    named = {} if arguments else dict(zip(options[::2], options[1::2], strict=True))
    inputs = Path(named["--inputs"]) if "--inputs" in named else None
    job = Job(Path(file), arguments=arguments, function=named.get("--function"), inputs=inputs)

    def once() -> None:
        with simulate(machine, values=machine != "hopper") as run:
            if job.file.suffix == ".py":
                sys.argv = [file, *arguments]
                runpy.run_path(file, run_name="__main__")
            else:
                assert job.kind().execute(job, run) == 0

    Path(results).write_text(json.dumps([timed(once), timed(once)]))


def measure(front_end: FrontEnd, machine: str, scale: int, folder: Path) -> list[float]:
    side = FABRIC_SIDE if machine == "fusion-fp" else front_end.side
    file, *options = front_end.job(folder, side * scale, side)
    command = "-m", "tilewright", "plan" if machine == "hopper" else "run", file, "--machine", machine, *options

    def caches(name: str) -> dict[str, Path]:
        return {"TILEWRIGHT_CACHE": folder / name, "TRITON_CACHE_DIR": folder / name / "triton"}

    times = [timed(lambda: python(*command, **caches("cli"))) for _ in range(2)]
    code = "import sys; from benchmarks.latency import through_the_api; through_the_api(*sys.argv[1:])"
    python("-c", code, folder / "times.json", machine, file, *options, **caches("api"))
    return times + json.loads((folder / "times.json").read_text())


def repeated_launch_seconds() -> float:
    """Without values, nothing is simulated again, so all of this is beyond the simulation."""
    import tilewright as tw
    from examples.matmul import matmul

    arrays = np.ones((3, 1024, 1024), np.float32)
    with tw.simulate(values=False):
        matmul(*arrays)
        return timed(lambda: [matmul(*arrays) for _ in range(200)]) / 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "-k", default="", metavar="PATTERN", help="only the rows that match, as in 'triton wormhole 10x'"
    )
    parser.add_argument("--first", action="store_true", help="also time the demo with nothing cached at all")
    arguments = parser.parse_args()
    print(f"A repeated launch: {repeated_launch_seconds() * 1e3:.2f} ms")
    python("-m", "tilewright", "run", EXAMPLES / "matmul.py")  # So that Python's bytecode is cached.
    print(f"`tilewright --help`: {timed(lambda: python('-m', 'tilewright', '--help')):.2f} s")
    if arguments.first:
        with tempfile.TemporaryDirectory() as name:
            empty = dict.fromkeys(("NUMBA_CACHE_DIR", "TILEWRIGHT_CACHE", "TRITON_CACHE_DIR"), Path(name))
            start = time.perf_counter()
            seconds = timed(lambda: python("-m", "tilewright", "run", EXAMPLES / "matmul.py", **empty))
            print(f"A first run: {seconds:.0f} s of CPU, in {time.perf_counter() - start:.0f} s")
    print("\n| Front end | Machine | Size | Command, cold | Command, warm | Python, first | Python, again |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for name, front_end in FRONT_ENDS.items():
        for machine, scale in itertools.product(MACHINES, (1, 10)):
            if re.search(arguments.k, f"{name} {machine} {scale}x"):
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        times = " | ".join(f"{each:.2f}" for each in measure(front_end, machine, scale, Path(folder)))
                    except RefusedError as error:
                        times = f"{error} | | |"
                print(f"| {name} | `{machine}` | {scale}x | {times} |", flush=True)


if __name__ == "__main__":
    main()
