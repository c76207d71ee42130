"""Runs one cluster as written, each program and partition on its own, to find races and deadlocks.

It shares no logic with the lowering, so the tests also take it as the meaning of the `tle` dialect.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.ir import Operation, Region

from tilewright.diagnostics import KernelError, UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import Array
from tilewright.ir.interpreter import Batch, filled
from tilewright.ir.launch import Launch, Memory
from tilewright.ir.memory import Buffer
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.races import Agent, Watched
from tilewright.watchdog import Trip, Watchdog


class Deadlock(KernelError):
    pass


@dataclass(frozen=True)
class _Blocked:
    op: Operation
    what: str
    is_over: Callable[[], object]


@dataclass
class _Meeting:
    """A barrier or a collective that some of its members have reached."""

    place: tuple[Operation, tuple[int, ...]]
    arrived: dict[int, tuple[Array, Array | None]] = field(default_factory=dict)


_Steps = Generator[_Blocked, None, Sequence[Array]]


def run_clusters(
    launch: Launch, numbers: Iterable[int], tolerated: set[Operation] | None = None
) -> dict[Memory, Array]:
    """Run some of a launch's clusters on copies of its tensors, or on zeros, and return what those then hold.

    `tolerated` gains the stores that would have raced if they had changed anything.
    """
    data = {m: launch.contents(m) if launch.has_contents else np.zeros(m.size, m.dtype.numpy) for m in launch.memories}
    data |= {memory: array.copy() for memory, array in data.items() if memory.written and launch.has_contents}
    with np.errstate(all="ignore"):
        for number in numbers:
            (cluster := _Cluster(launch, data)).run(number)
            if tolerated is not None:
                tolerated.update(*(buffer.tolerated for buffer in cluster.locals.values()))
    return data


class _Cluster:
    def __init__(self, launch: Launch, data: dict[Memory, Array]) -> None:
        self.launch, self.kernel, self.data = launch, launch.kernel.op, data
        self.shape, self.grid = tle.clusters_of(launch)
        self.size = math.prod(self.shape)
        self.roles = [self.kernel, *(op for op in self.kernel.walk() if isinstance(op, tle.PartitionOp))]
        self.allocs = [op for op in self.kernel.walk() if isinstance(op, tle.AllocOp)]
        count = self.size * len(self.roles)
        self.locals = {(op, rank): Watched(op, count) for op in self.allocs for rank in range(self.size)}
        self.agents = [self._agent(number, count) for number in range(count)]
        self.threads: dict[Agent, tuple[_Steps, _Blocked | None]] = {}
        self.meetings: dict[tuple[int, ...], _Meeting] = {}
        self.events: dict[tuple[object, ...], Array] = {}
        """The clock of each commit and release."""

    def _agent(self, number: int, count: int) -> Agent:
        rank, role = divmod(number, len(self.roles))
        names = [f"partition {role - 1}"] * bool(role) + [f"rank {rank}"] * (self.size > 1)
        return Agent(" of ".join(names) or "the program", rank, number, (np.arange(count) == number).astype(np.int64))

    def run(self, number: int) -> None:
        launch, parameters, watchdog = self.launch, self.kernel.arguments, Watchdog()
        x, y, z = np.unravel_index(number, self.grid, order="F")
        scalars = {parameters[name]: filled(value, parameters[name]) for name, value in launch.scalars.items()}
        tensors = {parameters[v.parameter]: Buffer(self.data[m], v) for m in launch.memories for v in m.views}
        for agent in self.agents[:: len(self.roles)]:
            ids = [np.array([place], np.int32) for place in (x * self.size + agent.rank, y, z)]
            buffers = tensors | {op.result: self.locals[op, agent.rank] for op in self.allocs}
            batch = Batch((self.grid[0] * self.size, *self.grid[1:]), ids, buffers, dict(scalars), watchdog)
            self.threads[agent] = _Thread(self, agent, batch).run(self.kernel.body), None
        while self.threads:
            ready = [agent for agent, (_, blocked) in self.threads.items() if not blocked or blocked.is_over()]
            if not ready:
                raise self._deadlock()
            for agent in ready:
                steps = self.threads[agent][0]
                if blocked := next(steps, None):
                    self.threads[agent] = steps, blocked
                else:
                    del self.threads[agent]

    def _deadlock(self) -> Deadlock:
        stuck = {b.op: (a, b) for a, (_, b) in reversed(self.threads.items()) if b and not isinstance(b.op, tle.Scope)}
        (agent, first), *others = reversed(stuck.values())
        notes = [f"{other.name} waits {blocked.what} at {tle.quote(blocked.op)}" for other, blocked in others]
        hint = "every member must reach the same barriers, as often"
        if isinstance(op := first.op, tle.PipeOp):
            needed = "commit" if op.action.data == "wait" else "release"
            steps = (each for each in self.kernel.walk() if isinstance(each, tle.PipeOp) and each.pipe is op.pipe)
            makers = [f"the `{needed}` is at {tle.quote(each)}" for each in steps if each.action.data == needed]
            notes += makers or [f"nothing calls `{needed}` on this pipe"]
            hint = "commit each iteration that is waited for, and release each before its slot is needed again"
        elif isinstance(op, tle.WaitOp):
            signals = (each for each in self.kernel.walk() if isinstance(each, tw.AtomicOp))
            notes += [f"a signal is at {tle.quote(each)}" for each in signals if tle.alloc_of(each.buffer)]
            hint = "send signals that add up to the target"
        message = f"deadlock: {agent.name} waits here forever {first.what}"
        return Deadlock(message, tw.location_of(op), notes=notes, hint=hint)


@dataclass
class _Thread:
    cluster: _Cluster
    agent: Agent
    batch: Batch
    trips: tuple[Trip, ...] = ()
    """How far each loop around has got."""

    def run(self, region: Region, arguments: Sequence[Array] = ()) -> _Steps:
        values = self.batch.values
        values.update(zip(region.block.args, arguments, strict=False))
        *ops, end = region.block.ops
        for op in ops:
            operands = [values[operand] for operand in op.operands if operand not in self.batch.buffers]
            values.update(zip(op.results, (yield from self._execute(op, operands)), strict=False))
        return [values[operand] for operand in end.operands]

    def _execute(self, op: Operation, operands: list[Array]) -> _Steps:
        match op:
            case tw.IfOp():
                return (yield from self.run(op.then if operands[0].item() else op.otherwise))
            case tw.ForOp() | tw.WhileOp():
                return (yield from self._loop(op, operands))
            case tle.ConcurrentOp():
                yield from self._fork(op)
            case tle.Scope():
                yield from self.run(op.body)
            case tle.ShardIdOp():
                return [filled(int(self._place()[op.axis.value.data]), op.result)]
            case tle.RemoteOp():
                self.batch.buffers[op.result] = _Peer(self.cluster, op, operands[0].item())  # type: ignore[assignment]
            case tle.BarrierOp():
                yield from self._meet(op, op.members.get_values() or tuple(range(self.cluster.size)), None)
            case tle.Collective():
                return (yield from self._collective(op, operands[0]))
            case tle.PipeOp():
                yield from self._pipe(op, operands[0].item())
            case tle.WaitOp():
                counters, (offset, target) = self._watched(op), (value.item() for value in operands)
                yield _Blocked(op, f"for a counter to reach {target}", lambda: counters.data[offset] >= target)
                self.agent.acquire(counters.signals)
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp() if tle.alloc_of(op.buffer):
                return self._access(op, operands)
            case _ if not isinstance(op, tle.Extension | tw.PrintOp | tw.AssertOp):
                return self.batch.execute(op, operands)
        return []

    def _place(self) -> Sequence[int]:
        return [int(place) for place in np.unravel_index(self.agent.rank, self.cluster.shape)]

    def _watched(self, op: Operation) -> Watched:
        found = self.batch.buffers[op.operands[0]]
        buffer = found.find() if isinstance(found, _Peer) else found
        assert isinstance(buffer, Watched)
        return buffer

    def _access(self, op: tle.Access, operands: list[Array]) -> Sequence[Array]:
        offsets, mask, values = np.broadcast_arrays(*operands[:3])
        (buffer := self._watched(op)).record(self.agent, op, offsets[mask], values[mask])
        return replace(self.batch, buffers={op.buffer: buffer}).execute(op, operands)

    def _loop(self, op: tw.ForOp | tw.WhileOp, operands: list[Array]) -> _Steps:
        carried: Sequence[Array] = operands[len(operands) - len(op.initial) :]
        total = None
        if isinstance(op, tw.ForOp):
            start, stop, step = (bound.item() for bound in operands[:3])
            total = len(range(start, stop, step)) if step else 0
        for trips in self.batch.watchdog.trips(self.trips, op, tw.location_of(op), total):
            if isinstance(op, tw.ForOp):
                carried = [filled(start + trips[-1].done * step, op.start), *carried]
            elif not (yield from self.run(op.condition, carried))[0].item():
                break
            carried = yield from replace(self, trips=trips).run(op.body, carried)
        return carried

    def _fork(self, op: tle.ConcurrentOp) -> Iterator[_Blocked]:
        cluster, start = self.cluster, self.agent.release()
        children = [
            cluster.agents[self.agent.rank * len(cluster.roles) + cluster.roles.index(p)] for p in op.partitions
        ]
        for child, partition in zip(children, op.partitions, strict=True):
            child.acquire(start)
            cluster.threads[child] = replace(self, agent=child).run(partition.body), None
        yield _Blocked(op, "for its partitions", lambda: cluster.threads.keys().isdisjoint(children))
        for child in children:
            self.agent.acquire(child.release())

    def _meet(self, op: Operation, members: tuple[int, ...], given: Array | None) -> _Steps:
        if self.agent.rank not in members:
            return []
        place = op, tuple(trip.done for trip in self.trips)
        meeting = self.cluster.meetings.setdefault(members, _Meeting(place))
        if meeting.place != place:
            raise UnsupportedError(
                f"{self.agent.name} waits here while rank {min(meeting.arrived)} waits at another place",
                tw.location_of(op),
                notes=[f"that is at {tle.quote(meeting.place[0])}"],
                hint="all must reach the same call on the same trip: move the barrier out of the branch",
            )
        meeting.arrived[self.agent.rank] = self.agent.release(), given
        if len(meeting.arrived) == len(members):
            del self.cluster.meetings[members]
        yield _Blocked(op, "for the rest of its cluster", lambda: len(meeting.arrived) == len(members))
        for clock, _ in meeting.arrived.values() if isinstance(op, tle.BarrierOp) else ():
            self.agent.acquire(clock)
        return [value for rank in members if (value := meeting.arrived[rank][1]) is not None]

    def _collective(self, op: tle.Collective, own: Array) -> _Steps:
        ranks = np.arange(self.cluster.size).reshape(self.cluster.shape)
        line = ranks[tuple(slice(None) if axis == op.axis.value.data else at for axis, at in enumerate(self._place()))]
        parts = yield from self._meet(op, tuple(line.tolist()), np.broadcast_to(own, (1, *tw.shape_of(op.input))))
        if isinstance(op, tle.GatherOp):
            return [np.stack(parts, 1 + op.dim.value.data)]
        return [np.sum(parts, 0).astype(own.dtype)]

    def _pipe(self, op: tle.PipeOp, iteration: int) -> Iterator[_Blocked]:
        events, pipe, action = self.cluster.events, (op.pipe, self.agent.rank), op.action.data
        if action in ("commit", "release"):
            if (event := (*pipe, action, op.reader.value.data, iteration)) in events:
                message = f"this is the second `{action}` of iteration {iteration}"
                raise KernelError(message, tw.location_of(op), hint="count a pipe's iterations up from 0, once")
            events[event] = self.agent.release()
            return
        needed, what = [(*pipe, "commit", 0, iteration)], f"for the commit of iteration {iteration}"
        if action == "acquire":
            earlier = iteration - op.capacity
            needed = [(*pipe, "release", reader, earlier) for reader in range(op.readers.value.data) if earlier >= 0]
            what = f"for the release of iteration {earlier}"
        yield _Blocked(op, what, lambda: all(event in events for event in needed))
        for event in needed:
            self.agent.acquire(events[event])


@dataclass
class _Peer:
    """A remote buffer. A rank outside the cluster is a fault only once it is used."""

    cluster: _Cluster
    op: tle.RemoteOp
    rank: int

    def find(self) -> Watched:
        if not 0 <= self.rank < self.cluster.size:
            message = f"the peer is {self.rank}, and the cluster's ranks are 0 to {self.cluster.size - 1}"
            raise KernelError(message, tw.location_of(self.op), hint="check the peer, and pass the mesh as `scope`")
        assert isinstance(self.op.buffer.owner, tle.AllocOp)
        return self.cluster.locals[self.op.buffer.owner, self.rank]
