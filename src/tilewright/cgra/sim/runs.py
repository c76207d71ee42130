"""One run of a program: the launch's data in, and its results, its counters or its fault out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilewright.cgra.loops.lift import Nest
from tilewright.cgra.loops.nest import MOST_HOST_TRIPS, MOST_TRIPS, Buffer, Memory
from tilewright.cgra.loops.values import constant
from tilewright.cgra.program import Program
from tilewright.cgra.sim.tables import Fault, Soc, Tables
from tilewright.cgra.sim.watching import run_watched
from tilewright.diagnostics import KernelError
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Launch


@dataclass(frozen=True)
class Run:
    tables: Tables
    soc: Soc
    cycles: int = 0

    def count(self, name: str) -> int:
        return int(self.soc.state[0][name])

    def contents(self, memory: Memory) -> Array:
        start = self.count("dram") + self.tables.program.bases[memory]
        return self.soc.bytes[start:].view(memory.dtype.numpy)[: memory.size]


def dram_image(program: Program, nest: Nest, launch: Launch) -> Array:
    image = np.zeros(program.dram_bytes, np.int8)
    for memory, own in zip(launch.memories if launch.has_contents else (), nest.memories, strict=False):
        image[program.bases[own] :].view(memory.dtype.numpy)[: own.size] = launch.contents(memory)
    return image


def scalar_words(nest: Nest, launch: Launch) -> dict[str, int]:
    return {name: constant(launch.scalars[name], value.dtype).span[0] for name, value in nest.scalars.items()}


def simulate(tables: Tables, nest: Nest, launch: Launch, events: int = 0) -> Run:
    """The launch's arguments do not change. Tensors without contents are taken as zeros."""
    soc, host = tables.start(events)
    soc.bytes[soc.state[0]["dram"] :] = dram_image(tables.program, nest, launch)
    for name, number in scalar_words(nest, launch).items():
        host.registers[tables.program.scalars[name]] = number
    done = Run(tables, soc, run_watched(tables.program, soc, host))
    assert done.count("fault") != Fault.HAZARD, "the host's program does not wait for a command that it depends on"
    if failed := int(done.contents(nest.failures)[0]):
        text, location = nest.assertions[failed - 1]
        message = f"an assertion failed: {text}" if text else "an assertion failed"
        raise KernelError(message, location, hint="check the arguments against what the kernel asserts")
    if done.count("fault"):
        raise _diagnosis(done)
    return done


def _diagnosis(done: Run) -> KernelError:
    fault, where, program = Fault(done.count("fault")), done.count("where"), done.tables.program
    if fault is Fault.ARRAY_STORE:
        configuration, node = done.tables.nodes[where]
        space, location = configuration.cdfg.accesses[node].space, configuration.cdfg.accesses[node].location
    elif fault is Fault.HOST_STORE:
        space, location = program.spaces[program.instructions[where].item], program.instructions[where].location
    else:
        if fault is Fault.HOST_LOOP:
            location, most = program.instructions[where].location, MOST_HOST_TRIPS
        else:
            location, most = program.configurations[done.count("loaded")].cdfg.graph.location, MOST_TRIPS
        message = f"this loop has not ended after {most:,} trips, the simulator's limit"
        return KernelError(message, location, hint="check its condition")
    memory = space.memory if isinstance(space, Buffer) else space
    notes = [f"`{memory.name}` has {memory.size:,} elements"]
    return KernelError(
        f"a store is outside `{memory.name}`", location, notes=notes, hint="check the index and the loop's bounds"
    )
