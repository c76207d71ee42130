"""Finds accesses to a local buffer that nothing orders, by vector clocks (Flanagan and Freund, PLDI 2009)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilewright.diagnostics import KernelError
from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import View
from tilewright.ir.memory import Buffer
from tilewright.ir.tle import dialect as tle

_WORDS: dict[type, str] = {tw.LoadOp: "load", tw.StoreOp: "store", tw.AtomicOp: "atomic"}


@dataclass(eq=False)
class Agent:
    """One program of a cluster, or one of its partitions."""

    name: str
    rank: int
    number: int
    clock: Array
    """For each agent, the last of its steps that this one is known to follow."""

    def release(self) -> Array:
        """The clock for another to take on. What this agent does next is not covered by it."""
        given = self.clock.copy()
        self.clock[self.number] += 1
        return given

    def acquire(self, clock: Array) -> None:
        np.maximum(self.clock, clock, out=self.clock)


class Watched(Buffer):
    """One program's local buffer, with each agent's last access of each kind to each element."""

    def __init__(self, alloc: tle.AllocOp, agents: int) -> None:
        view = View(tle.name_of(alloc), 0, (alloc.size,), (1,))
        super().__init__(np.zeros(alloc.size, tw.dtype_of(alloc.result).numpy), view)
        self.signals = np.zeros(agents, np.int64)
        """What a wait on this buffer comes to follow."""
        self._is_set = np.zeros(alloc.size, np.bool_)
        self._last: dict[tuple[Agent, tle.Access, bool], Array] = {}
        """By agent, access and whether that was a store that changed nothing."""
        self._latest: dict[Agent, int] = {}
        self.tolerated: set[tle.Access] = set()
        """Those of such stores that nothing ordered with another program's access."""

    def record(self, agent: Agent, op: tle.Access, offsets: Array, values: Array) -> None:
        """Note an access before it takes effect. A store that changes nothing can race with nothing."""
        if len(outside := offsets[(offsets < 0) | (offsets >= self.data.size)]):
            raise KernelError(
                f"this {_WORDS[type(op)]} reaches element {outside[0]} of `{self.view.parameter}`, "
                f"which has {self.data.size:,}",
                tw.location_of(op),
                hint="mask the access, or allocate a larger buffer",
            )
        if isinstance(op, tw.StoreOp):
            same = self._is_set[offsets] & (self.data[offsets] == values)
            self._is_set[offsets] = True
            self._note(agent, op, offsets[same], is_idle=True)
            offsets = offsets[~same]
        self._note(agent, op, offsets, is_idle=False)
        if isinstance(op, tw.AtomicOp):
            np.maximum(self.signals, agent.release(), out=self.signals)

    def _note(self, agent: Agent, op: tle.Access, offsets: Array, *, is_idle: bool) -> None:
        if not offsets.size:
            return
        for (other, earlier, was_idle), steps in self._last.items():
            conflicts = other is not agent and (type(earlier) is not type(op) or isinstance(op, tw.StoreOp))
            if (
                conflicts
                and self._latest[other] > agent.clock[other.number]
                and (steps[offsets] > agent.clock[other.number]).any()
            ):
                if not (is_idle or was_idle):
                    raise self._race(agent, op, other, earlier)
                if agent.rank != other.rank:
                    self.tolerated.add(op if is_idle else earlier)
        if (key := (agent, op, is_idle)) not in self._last:
            self._last[key] = np.zeros(self.data.size, np.int32)
        self._last[key][offsets] = self._latest[agent] = agent.clock[agent.number]

    def _race(self, agent: Agent, op: tle.Access, other: Agent, earlier: tle.Access) -> KernelError:
        if agent.rank == other.rank:
            hint = "pass the data through a pipe, and use a slot only while it is acquired or waited for"
        else:
            hint = "put `tle.distributed_barrier` between the two"
        return KernelError(
            f"nothing orders this {_WORDS[type(op)]} of `{self.view.parameter}`, by {agent.name}, "
            f"with a {_WORDS[type(earlier)]} by {other.name}".replace("a atomic", "an atomic"),
            tw.location_of(op),
            notes=[f"the {_WORDS[type(earlier)]} is at {tle.quote(earlier)}"],
            hint=hint,
        )
