"""What the benchmarks of whole models count."""

import time

from tilewright.pipeline.run import Run
from tilewright.target import Effects


class Account(Run):
    """A run that also counts the compiler's CPU time, and what the kernels do with activations."""

    def __init__(self, settings, effects=Effects.ALL, table=False):
        super().__init__(settings, effects, listener=self._note)
        self.compiling = self.running = self.activation_bytes = self.retiled = 0
        self._table, self._views, self.signatures = table, {}, set()

    def _compile(self, launch):
        start = time.process_time()
        program = super()._compile(launch)
        self.compiling += time.process_time() - start
        return program

    def run(self, launch):
        start = time.process_time()
        super().run(launch)
        self.running += time.process_time() - start

    def __str__(self):
        return (
            f"{len(self.launches)} kernels, {self.cycles:,} cycles (simulated), "
            f"{sum(launch.dram_bytes for launch in self.launches) / 2**20:.1f} MiB of DRAM traffic, "
            f"{self.activation_bytes / 2**20:.2f} MiB of activations in DRAM, {self.retiled} tiled anew by the host"
        )

    def _note(self, program, result):
        self.signatures.add(program.launch.signature)
        for tensor in program.executable.program.tensors if self.style.tile > 1 else ():
            if not tensor.name.startswith("weight"):
                self.activation_bytes += 0 if tensor.layout.in_l1 else tensor.pages * tensor.format.tile_bytes
                view, array = _pages(tensor), program.launch.arguments[tensor.name]
                if tensor.memory.written:
                    self._views[id(array)] = array, view
                self.retiled += self._views.get(id(array), (array, view))[1] != view
        if self._table:
            figures = f"{result.cycles:,} | {result.bound_cycles:,} | {result.dram_bytes / 1024:,.0f}"
            print(f"| {result.details['layer']} | {result.kernel} | {figures} | {result.bottleneck} |", flush=True)


def _pages(tensor):
    """Equal for views that put every element in the same place of the same page."""
    return tensor.start, tensor.pages, tensor.shape[-1], tensor.shape[-2] if tensor.shape[-2] % 32 else 0
