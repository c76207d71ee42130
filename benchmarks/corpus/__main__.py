"""Run other projects' kernels unmodified, and compare them with torch.

SOURCES holds checkouts named triton, helion, FlagGems and flash-linear-attention.
docs/performance.md gives the revisions.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import sys
import tempfile
import textwrap
from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tilewright as tw
from benchmarks.corpus import fla, flag_gems, helion_examples, tutorials
from benchmarks.corpus.cases import Inputs
from benchmarks.corpus.runner import Outcome, Runner
from examples.matmul import matmul
from tilewright.diagnostics import TilewrightError
from tilewright.documents import FORMAT

CASES = [*tutorials.CASES, *helion_examples.CASES, *flag_gems.CASES, *fla.CASES]
# Each suite's folder, and the modules that are slow enough to import once, before its cases fork.
SUITES = {
    "tutorials": ("triton/python/tutorials", ["triton.testing"]),
    "helion": ("helion/examples", ["helion._testing", "torch._inductor.lowering", "torch._inductor.codegen.triton"]),
    "flag_gems": ("FlagGems/src", ["flag_gems"]),
    "fla": ("flash-linear-attention", ["fla.ops", "fla.modules"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("sources", type=Path, metavar="SOURCES")
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--filter", "-k", type=re.compile, default="", help="a regular expression over SUITE/CASE")
    parser.add_argument("--size", choices=["small", "realistic"], default="small")
    parser.add_argument("--time-only", action="store_true", help="compute no floating-point values, and compare none")
    parser.add_argument("--limit", type=float, default=120, help="seconds of CPU allowed to each case")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep every launch, for `benchmarks.corpus.saved`")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    sources, cases = args.sources.resolve(), [case for case in CASES if args.filter.search(case.name)]
    suites = {name: list(group) for name, group in groupby(cases, lambda case: case.name.partition("/")[0])}
    if not suites:
        parser.error("no case matches the filter")
    if missing := [SUITES[name][0] for name in suites if not (sources / SUITES[name][0]).is_dir()]:
        parser.error(f"{sources} lacks {', '.join(missing)}")

    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    sys.path += [str(sources / SUITES[name][0]) for name in ("flag_gems", "fla")]
    outcomes: dict[str, Outcome] = {}
    with tempfile.TemporaryDirectory() as cache, tw.simulate(args.machine, values=not args.time_only) as simulation:
        os.environ.update(GEMS_VENDOR="nvidia", FLAGGEMS_CACHE_DIR=cache)
        matmul(*np.ones((3, 64, 64), np.float32))  # So that each case's process starts with our compiled code loaded.
        inputs, save = Inputs(args.size == "realistic"), args.save and args.save.resolve()
        runner = Runner(sources, inputs, simulation, save, args.limit, compares=not args.time_only)
        for name, suite in suites.items():
            for module in SUITES[name][1]:
                importlib.import_module(module)
            for case in suite:
                outcomes[case.name] = runner.run(case)
                _print_case(case.name, outcomes[case.name])
    _print_summary(outcomes)
    if args.json:
        records = {name: asdict(outcome) for name, outcome in outcomes.items()}
        args.json.write_text(
            json.dumps({"format": FORMAT, "machine": args.machine, "size": args.size, "cases": records})
        )
    return int(any(outcome.verdict in ("wrong", "crashed") for outcome in outcomes.values()))


def _print_case(name: str, outcome: Outcome) -> None:
    print(f"{name:44} {outcome.verdict:8} {len(outcome.launches):3} launches {outcome.cpu_seconds:6.1f} s of CPU")
    if outcome.reason:
        print(textwrap.indent(outcome.reason.rstrip(), "    "))
    for launch in outcome.launches:
        if launch["bound_cycles"]:
            share = f", {launch['scalar_share']:.0%} in scalar code" if "scalar_share" in launch else ""
            ratio = launch["cycles"] / launch["bound_cycles"]
            print(f"    {launch['kernel']}: {launch['cycles']:,} simulated cycles, {ratio:.1f}x the bound{share}")
    sys.stdout.flush()


def _print_summary(outcomes: dict[str, Outcome]) -> None:
    print()
    for suite in ("", *SUITES):
        chosen = [outcome for name, outcome in outcomes.items() if suite in ("", name.partition("/")[0])]
        if chosen:
            verdicts = Counter(outcome.verdict for outcome in chosen)
            launches = [launch for outcome in chosen for launch in outcome.launches]
            counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            kernels = len({launch["kernel"] for launch in launches})
            print(f"{suite or 'all'}: {counts}; {kernels} kernels ran{_medians(launches)}")


def _medians(launches: list[dict[str, Any]]) -> str:
    text = ""
    for yardstick in ("bound", "reference"):
        key = f"{yardstick}_cycles"
        if ratios := [each["cycles"] / each[key] for each in launches if each.get(key)]:
            text += f"; the median launch takes {statistics.median(ratios):.2f}x the {yardstick}"
            by_kernel = defaultdict(list)
            for each in (each for each in launches if each.get(key)):
                by_kernel[each["kernel"]].append(each["cycles"] / each[key])
            text += f", and the median kernel {statistics.median(map(statistics.median, by_kernel.values())):.2f}x"
    return text


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TilewrightError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
