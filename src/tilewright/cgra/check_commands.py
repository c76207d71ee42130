"""The checker's other half. It follows every path through the host's instructions, with what may be in flight on it.

It shares no logic with the code that placed the waits. Which half of a ping-pong buffer an access falls in is known
only in the run, so the simulator checks that.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tilewright.cgra.loops.nest import Buffer, Space
from tilewright.cgra.program import Awaited, Do, Instruction, Program
from tilewright.diagnostics import CheckError, Location
from tilewright.machine.fabric import Fabric

_CONFIGURATION = -1


class _Flight(NamedTuple):
    loaded: frozenset[int] = frozenset()
    running: frozenset[int] = frozenset()
    moving: frozenset[int] = frozenset()
    """Transfers by number, and `_CONFIGURATION`."""


def check_commands(program: Program, fabric: Fabric, location: Location | None) -> None:
    audit, steps = _Audit(program, fabric), program.instructions
    flights, waiting = {0: _Flight()}, [0]
    while waiting:
        if (index := waiting.pop()) == len(steps):
            continue
        after = _after(steps[index], flights[index], program)
        for target in (index + 1, *[steps[index].item] * (steps[index].do is Do.BRANCH)):
            merged = _Flight(*map(frozenset.union, after, flights.get(target, after)))
            if flights.get(target) != merged:
                flights[target] = merged
                waiting.append(target)
    faults = [*audit.buffers()]
    faults += [f"instruction {n} {fault}" for n, step in enumerate(steps) for fault in audit.step(step, flights[n])]
    if flights[len(steps)].running or flights[len(steps)].moving:
        faults.append("it ends with commands in flight")
    if faults:
        hint = "this is the compiler's mistake; `--dump-ir` writes what it made"
        raise CheckError(f"the host's program is illegal: {faults[0]}", location, notes=faults[1:5], hint=hint)


def _after(step: Instruction, flight: _Flight, program: Program) -> _Flight:
    (loaded, running, moving), item, nothing = flight, frozenset([step.item]), frozenset[int]()
    match step.do:
        case Do.CONFIGURE:
            return _Flight(item, running & item, moving | {_CONFIGURATION})
        case Do.EXECUTE:
            return _Flight(loaded, running | loaded, moving)
        case Do.TRANSFER if program.transfers[step.item].direction != "claim":
            return _Flight(loaded, running, moving | item)
        case Do.AWAIT_ARRAY:
            return _Flight(loaded, nothing, moving)
        case Do.AWAIT_DMA:
            done = {Awaited.EVERYTHING: moving, Awaited.TRANSFER: item}.get(Awaited(step.number), {_CONFIGURATION})
            return _Flight(loaded, running, moving - done)
    return flight


class _Audit:
    def __init__(self, program: Program, fabric: Fabric) -> None:
        self.program, self.fabric = program, fabric
        self.accesses = [list(each.cdfg.accesses.values()) for each in program.configurations]
        self.meets = cache(self._meets)

    def words(self, buffer: Buffer) -> tuple[set[tuple[int, int]], range]:
        """Its banks, and its words in each."""
        banks, size = buffer.banks, buffer.dtype.numpy.itemsize
        ends = (
            element * size // self.fabric.word_bytes for element in (buffer.origin, buffer.origin + buffer.size - 1)
        )
        first, last = (word // banks.count for word in ends)
        return {(banks.group, banks.first + n) for n in range(banks.count)}, range(first, last + 1)

    def _meets(self, buffer: Buffer, space: Space) -> bool:
        if not isinstance(space, Buffer):
            return space is buffer.memory
        (banks, words), (other_banks, other_words) = self.words(buffer), self.words(space)
        return bool(banks & other_banks) and max(words.start, other_words.start) < min(words.stop, other_words.stop)

    def buffers(self) -> Iterator[str]:
        for buffer in {each.buffer for each in self.program.transfers}:
            if self.words(buffer)[1].stop * self.fabric.word_bytes > self.fabric.scratchpad.bank_bytes:
                yield f"{buffer.name} runs past the end of its banks"
        for accesses in self.accesses:
            used = {each.space for each in accesses if isinstance(each.space, Buffer)}
            yield from (f"{a.name} overlaps {b.name}" for a in used for b in used - {a} if self.meets(a, b))

    def step(self, step: Instruction, flight: _Flight) -> Iterator[str]:
        transfers, used = self.program.transfers, list[Space]()
        moving = [transfers[number] for number in flight.moving - {_CONFIGURATION}]
        running = [access for number in flight.running for access in self.accesses[number]]
        if step.do is Do.EXECUTE:
            used = [access.space for number in flight.loaded for access in self.accesses[number]]
            if len(flight.loaded) != 1 or _CONFIGURATION in flight.moving:
                yield "may run before its configuration is loaded"
        elif step.do in (Do.LOAD, Do.STORE):
            used = [self.program.spaces[step.item]]
            if any(each.space is used[0] and (each.stores or step.do is Do.STORE) for each in running):
                yield f"does not wait for the array to finish with {used[0].name}"
        elif step.do is Do.RESULT and running:
            yield "does not wait for its result"
        elif step.do is Do.TRANSFER and not (own := transfers[step.item]).aside:
            if any(self.meets(own.buffer, each.space) for each in running):
                yield f"does not wait for the array to finish with the room of {own.buffer.name}"
            if own.direction == "claim" and any(each.aside and each.buffer is own.buffer for each in moving):
                yield f"does not wait for the other half of {own.buffer.name}"
        for each in moving:
            if any(self.meets(each.buffer, space) and not (each.aside and space is each.buffer) for space in used):
                yield f"does not wait for a transfer of {each.buffer.name}"
