"""Runs a network through `torch.compile`, compares it with PyTorch, and prints a table of its layers."""

import argparse
import resource
import time
from dataclasses import replace

import torch

from benchmarks.models.networks import NETWORKS
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects

BASELINES = {"operator by operator": {"fused": False, "local_bytes": 0}, "fused, in DRAM": {"local_bytes": 0}}


class Account(Run):
    """A run that also counts the compiler's CPU time, and what the kernels do with activations."""

    def __init__(self, settings, effects=Effects.ALL, table=False):
        super().__init__(settings, effects, listener=self._note)
        self.compiling = self.running = self.activation_bytes = self.retiled = 0
        self._table, self._views = table, {}

    def compile(self, launch):
        start = time.process_time()
        program = super().compile(launch)
        self.compiling += time.process_time() - start
        return program

    def run(self, launch):
        start = time.process_time()
        super().run(launch)
        self.running += time.process_time() - start

    def _note(self, program, result):
        for tensor in program.executable.program.tensors if self.style.tile > 1 else ():
            if not tensor.name.startswith("weight"):
                self.activation_bytes += 0 if tensor.layout.in_l1 else tensor.pages * tensor.format.tile_bytes
                view, key = _pages(tensor), id(program.launch.arguments[tensor.name])
                if tensor.memory.written:
                    self._views[key] = view
                self.retiled += self._views.get(key, view) != view
        if self._table:
            figures = f"{result.cycles:,} | {result.bound_cycles:,} | {result.dram_bytes / 1024:,.0f}"
            print(f"| {result.details['layer']} | {result.kernel} | {figures} | {result.bottleneck} |", flush=True)


def _pages(tensor):
    """Equal for views that put every element in the same place of the same page."""
    return tensor.start, tensor.pages, tensor.shape[-1], tensor.shape[-2] if tensor.shape[-2] % 32 else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--size", type=int, help="the image's side, or the number of tokens")
    parser.add_argument("--baselines", action="store_true", help="also time it without fusion and without L1")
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
        print(
            f"{name}: {len(each.launches)} kernels, {each.cycles:,} cycles (simulated), "
            f"{sum(launch.dram_bytes for launch in each.launches) / 2**20:.1f} MiB of DRAM traffic, "
            f"{each.activation_bytes / 2**20:.2f} MiB of activations in DRAM, {each.retiled} tiled anew by the host"
        )


if __name__ == "__main__":
    main()
