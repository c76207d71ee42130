"""Run PolyBench/C 4.2.1, unmodified, and compare each program's arrays with those that gcc's build prints."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.gcc import on_device, with_gcc
from tilewright.diagnostics import TilewrightError
from tilewright.frontends.c import Source
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings


def programs(folder: Path, size: str) -> dict[str, Source]:
    utilities = folder / "utilities"
    files = [folder / line for line in (utilities / "benchmark_list").read_text().split()]
    defines = [f"{size}_DATASET", "POLYBENCH_DUMP_ARRAYS"]
    return {
        file.stem: Source(
            [file, utilities / "polybench.c"], f"kernel_{file.stem.replace('-', '_')}", [utilities], defines
        )
        for file in files
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.polybench", description=__doc__)
    parser.add_argument("folder", type=Path, help="PolyBench's top folder")
    parser.add_argument("--machine", default="fusion-fp")
    parser.add_argument("--size", default="MINI", choices=["MINI", "SMALL", "MEDIUM"])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these programs")
    options = parser.parse_args()
    try:
        sources = programs(options.folder, options.size)
    except OSError as error:
        parser.error(f"cannot read {error.filename}")
    if unknown := set(options.only or ()) - sources.keys():
        parser.error(f"there is no program {', '.join(sorted(unknown))}")

    names, matches = options.only or list(sources), 0
    print(f"{'program':16} {'result':8} {'cycles':>10} {'CPU s':>6}  II of each innermost loop")
    for name in names:
        run, start = Run(Settings(options.machine)), time.process_time()
        try:
            same = on_device(sources[name], run) == with_gcc(sources[name]) and bool(run.launches)
        except TilewrightError as error:
            print(f"{name:16} refused  {error.message}", flush=True)
            continue
        matches += same
        intervals = " ".join(f"{loop['ii']:g}" for each in run.launches for loop in each.details.get("loops", ()))
        seconds = time.process_time() - start
        print(f"{name:16} {'same' if same else 'DIFFERS':8} {run.cycles:10,} {seconds:6.1f}  {intervals}", flush=True)
    print(f"{matches} of {len(names)} match gcc")
    sys.exit(matches < len(names))


if __name__ == "__main__":
    main()
