"""What the compiler makes of a launch: configurations for the array, and a program for the host that drives it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate

from tilewright.cgra.bits import Words
from tilewright.cgra.cdfg import Cdfg
from tilewright.cgra.loops.nest import Buffer, Loop, Memory, Space, Transfer
from tilewright.cgra.mapping import Mapping
from tilewright.diagnostics import Location
from tilewright.ir.index import ceil_div


class Do(IntEnum):
    """The host's instructions. `a`, `b`, `c` and `target` are registers unless it says otherwise."""

    APPLY = 0
    """`target = operation(a, b, c)`, where `item` is the operation's code and `number` its width."""
    LOAD = 1
    """`target = space[a + number]`, where `item` is the space."""
    STORE = 2
    """`space[a + number] = b`."""
    BRANCH = 3
    """Go to instruction `item` if `a < b`."""
    TRANSFER = 4
    """Queue transfer `item` from element `a`, for `b` rows of `c`, at element `target` of its buffer."""
    CONFIGURE = 5
    """Unless configuration `item` is loaded, wait for the array and queue its words."""
    PARAMETER = 6
    """Set parameter `item` of the next execute command to `a`."""
    EXECUTE = 7
    """Queue a run of `a` by `b` by `c` iterations. If `number`, it starts when those before it have finished."""
    AWAIT_ARRAY = 8
    AWAIT_DMA = 9
    """Wait for what `number` says, which is an `Awaited`."""
    RESULT = 10
    """`target` is the last result of unit `item` in context `number`."""
    GIVE_UP = 11
    """A loop has run for too long."""


class Awaited(IntEnum):
    EVERYTHING = 0
    TRANSFER = 1
    """The latest run of transfer `item`."""
    CONFIGURATION = 2


@dataclass
class Instruction:
    do: Do
    target: int = 0
    a: int = 0
    b: int = 0
    c: int = 0
    item: int = 0
    number: int = 0
    location: Location | None = None


@dataclass(frozen=True)
class Configuration:
    loop: Loop
    """The innermost of those that it runs."""
    cdfg: Cdfg
    mapping: Mapping
    words: Words
    res_mii: int
    rec_mii: int
    levels: int
    alternates: bool
    """Whether it takes turns with others in every iteration of its loop."""


@dataclass
class Program:
    bases: dict[Memory, int]
    """Where each memory lies in DRAM, in bytes."""
    configurations: list[Configuration] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    registers: list[int] = field(default_factory=lambda: [0])
    """What each holds at the start. Register 0 stays 0."""
    scalars: dict[str, int] = field(default_factory=dict)
    """The register of each run-time argument."""
    spaces: list[Space] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    outer_loops: frozenset[int] = frozenset()
    """The source's loops that hold others. Distribution may leave parts of them innermost."""

    @property
    def dram_bytes(self) -> int:
        return max((base + aligned_bytes(memory) for memory, base in self.bases.items()), default=0)

    def origin(self, space: Space) -> int:
        """In elements, from the start of its banks or of DRAM."""
        return space.origin if isinstance(space, Buffer) else self.bases[space] // space.dtype.numpy.itemsize

    def number(self, space: Space) -> int:
        if space not in self.spaces:
            self.spaces.append(space)
        return self.spaces.index(space)


def aligned_bytes(memory: Memory) -> int:
    return ceil_div(memory.size * memory.dtype.numpy.itemsize, 64) * 64


def lay_out(memories: Sequence[Memory]) -> dict[Memory, int]:
    return dict(zip(memories, accumulate(map(aligned_bytes, memories), initial=0), strict=False))
