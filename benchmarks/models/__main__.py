"""Runs a network through `torch.compile`, compares it with PyTorch, and prints a table of its layers."""

import argparse
import resource
import time
from dataclasses import replace

import torch

from benchmarks.models.account import Account
from benchmarks.models.networks import NETWORKS
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects

BASELINES = {
    "operator by operator": {"fused": False, "local_bytes": 0},
    "fused, in DRAM": {"local_bytes": 0},
    "fused, interleaved in L1": {"sharded": False},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--size", type=int, help="the image's side, or the number of tokens")
    parser.add_argument("--baselines", action="store_true", help="also time it without fusion, L1 or shards")
    parser.add_argument("--no-cache", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    model, inputs = NETWORKS[options.network](*filter(None, [options.size]))
    expected, compiled = model(*inputs), torch.compile(model, backend="tilewright", fullgraph=True)
    settings = Settings(options.machine, cache=not options.no_cache)
    print("| Layer | Kernel | Cycles | Bound | DRAM, KiB | Bottleneck |\n|---|---|--:|--:|--:|---|")
    start = time.process_time()
    with serving_models(run := Account(settings, table=True)):
        result = compiled(*inputs)
    tracing = time.process_time() - start - run.running
    print(f"\nlargest error {(result - expected).abs().max():.2g}, of values up to {expected.abs().max():.3g}")
    print(f"CPU: {tracing:.1f} s to trace and fuse, {run.compiling:.1f} s to plan and check, ", end="")
    print(f"{run.running - run.compiling:.1f} s to simulate; {resource.getrusage(0).ru_maxrss / 2**20:.1f} GiB")
    runs = {"fused, in L1": run}
    for name, changes in BASELINES.items() if options.baselines else ():
        runs[name] = Account(settings, Effects.INTEGERS)
        runs[name].style = replace(run.style, **changes)
        with serving_models(runs[name]):
            compiled(*inputs)
    for name, each in runs.items():
        print(f"{name}: {each}")


if __name__ == "__main__":
    main()
