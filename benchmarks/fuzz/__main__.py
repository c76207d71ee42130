"""Run random Triton kernels on a machine, and compare them with Triton's own interpreter."""

from __future__ import annotations

import argparse
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

from benchmarks.fuzz.compare import verdicts


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--top-k", type=int, metavar="N", help="how many plans to simulate for each kernel")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each seed's kernel and expected outputs here")
    args = parser.parse_args()
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for first in range(args.first, end := args.first + args.count, 250):
            for seed, verdict, reason in verdicts(
                args.machine, range(first, min(first + 250, end)), folder, args.top_k
            ):
                tally[verdict] += 1
                if reason:
                    print(f"seed {seed}: {verdict}\n{textwrap.indent(reason, '    ')}")
            print(", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()), flush=True)
    return int(bool(tally["wrong"] or tally["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
