"""The profile of a launch on a mesh: its timeline, the chip's load, and its buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Launch
from tilewright.machine.routing import Link, routes
from tilewright.mesh import program as p
from tilewright.mesh.assignment import Assignment
from tilewright.mesh.executable import MeshExecutable
from tilewright.mesh.lowering.banks import Banks
from tilewright.mesh.metalium.kernel import print_kernel
from tilewright.mesh.sim.engine import CHUNK_EVENTS
from tilewright.mesh.sim.trace import Events, Timing
from tilewright.mesh.tile_ops import Move, Pack, Setup, Unpack
from tilewright.report.advice import advise_mesh
from tilewright.report.profile import Profile
from tilewright.report.timeline import Activity, State, Timeline
from tilewright.target import Effects

_BOOKKEEPING = Activity("queues and semaphores", State.OVERHEAD)


def profile_mesh(executable: MeshExecutable, launch: Launch, most_spans: int) -> Profile:
    program, result = executable.program, executable.run(launch, Effects.NONE)
    watcher = _Watcher(executable, result.cycles, most_spans)
    timing = executable.observe(launch, watcher.observe)
    watcher.flush()
    buffers = [
        {"name": b.name, "bytes": b.bytes, "where": b.location, "shape": f"{b.slots} x {b.tiles} {b.format} tiles"}
        for b in program.buffers
    ]
    sections = {
        "chip": _chip(executable, timing, watcher),
        "memory": {"title": "L1 of each core", "capacity": executable.machine.l1.core_bytes, "buffers": buffers},
    }
    code = [(f"{role}.cpp", print_kernel(program, role)[0]) for role in p.Role if executable.machine.emitter]
    advice = advise_mesh(executable, result, timing, watcher.timeline)
    return Profile(advice, watcher.timeline, sections, [*executable.stages(), *code])


def _activity(statement: p.Statement, awaited: str, held: str) -> Activity:
    """`awaited` is the last transfer before the statement, and `held` the last buffer that was reserved or awaited."""
    match statement:
        case p.Sweep(ops=ops):
            steps = (op for op in ops if not isinstance(op, Unpack | Move | Pack | Setup))
            words = list(dict.fromkeys(getattr(op, "primitive", type(op).__name__.lower()) for op in steps))
            name, state = f"compute {', '.join(words[:4]) or 'a copy'}" + ", ..." * (len(words) > 4), State.COMPUTING
        case p.Fence():
            name, state = "wait for the packer", State.INPUT
        case p.ScalarCode():
            name, state = "scalar code", State.SCALAR
        case p.Pad():
            name, state = f"pad {statement.tiles.buffer.name}", State.SCALAR
        case p.Transfer():
            name, state = f"{type(statement).__name__.lower()} {statement.tensor.name}", State.ISSUING
        case p.Multicast():
            name, state = f"multicast {statement.buffer.name}", State.ISSUING
        case p.Send():
            name, state = f"send {statement.source.name}", State.ISSUING
        case p.Signal() | p.MulticastSemaphore():
            name, state = "signal", State.ISSUING
        case p.ReadBarrier() | p.WriteBarrier():
            name, state = f"finish {awaited}", State.TRANSFER
        case p.Wait():
            name, state = f"wait for {statement.buffer.name}", State.INPUT
        case p.Reserve():
            name, state = f"wait for room in {statement.buffer.name}", State.ROOM
        case p.WaitSemaphore():
            name, state = f"wait for other cores ({held})", State.PEER
        case _:
            return _BOOKKEEPING
    return Activity(name, state, statement.location)


class _Watcher:
    """Turns a run's events into a timeline, and notes which cores multicast to which."""

    def __init__(self, executable: MeshExecutable, cycles: int, most_spans: int) -> None:
        self._program, self._sync_cycles = executable.program, executable.machine.scalar.sync_cycles
        numbers, awaited, held, activities = {_BOOKKEEPING: 0}, "transfers", "nothing", []
        for _, statement in self._program.statements:
            activity = _activity(statement, awaited, held)
            held = statement.buffer.name if isinstance(statement, p.Reserve | p.Wait) else held
            awaited = activity.name if isinstance(statement, p.Transfer | p.Multicast | p.Send) else awaited
            activities.append(numbers.setdefault(activity, len(numbers)))
        self._activities = np.array(activities, np.int32)
        self._stalls = np.array([activity.state.is_stall for activity in numbers])
        self._roles = np.array([list(p.Role).index(role) for role, _ in self._program.statements], np.int32)
        self._multicasts = np.array([isinstance(each, p.Multicast) for _, each in self._program.statements], bool)
        width, height = self._program.cores
        cores = [f"core ({x}, {y})" for y in range(height) for x in range(width)]
        self.timeline = Timeline(cores, list(p.Role), list(numbers), cycles, most_spans)
        self.groups: set[tuple[str, int, int, int, int, int]] = set()
        """A buffer, its sender, and the rectangle that receives it."""
        self._pending: list[tuple[Array, ...]] = []
        self._count = 0

    def observe(self, events: Events) -> None:
        # Control that depends on data delivers a few events at a time, so they are gathered first.
        self._pending.append((events.statement.copy(), events.core.copy(), events.start.copy(), events.end.copy()))
        self._count += len(events.core)
        if self._count >= CHUNK_EVENTS:
            self.flush()
        for place in np.unique(events.statement[self._multicasts[events.statement]]):
            statement, own = self._program.statements[place][1], events.statement == place
            assert isinstance(statement, p.Multicast)
            values = {name: events.values[events.first[own] + n] for n, name in enumerate(statement.variables)}
            cores = statement.cores
            columns = np.broadcast_arrays(events.core[own], cores.x.evaluate(values), cores.y.evaluate(values))
            for sender, x, y in set(zip(*(column.tolist() for column in columns), strict=True)):
                self.groups.add((statement.buffer.name, sender, x, y, cores.width, cores.height))

    def flush(self) -> None:
        if self._pending:
            statement, core, start, end = map(np.concatenate, zip(*self._pending, strict=True))
            activity = self._activities[statement]
            activity[self._stalls[activity] & (end - start <= self._sync_cycles + 0.5)] = 0  # It did not block.
            self.timeline.add(core * len(p.Role) + self._roles[statement], activity, start, end)
        self._pending, self._count = [], 0


def _chip(executable: MeshExecutable, timing: Timing, watcher: _Watcher) -> dict[str, Any]:
    """Positions are on the torus, and a load is a share of the launch's time."""
    machine, (width, height), timeline = executable.machine, executable.program.cores, watcher.timeline
    tables, load = routes(machine), (timing.link_cycles / timeline.cycles).round(4)
    working = [activity.state in (State.COMPUTING, State.SCALAR) for activity in timeline.activities]
    busy = timeline.totals[:, working].sum(axis=1).reshape(height, width, -1).max(axis=-1) / timeline.cycles
    assignment = Assignment(executable.graph, executable.plan)
    cuts, moved = {a: cut for a, cut in assignment.cuts.items() if cut.cores > 1}, Banks(assignment, machine).parts
    cores = []
    for y, x in np.ndindex(machine.grid[1], machine.grid[0]):
        core: dict[str, Any] = {"core": [x, y], "at": machine.position(x, y)}
        if x < width and y < height:
            v, u = (y, x) if moved is None else divmod(int(moved[y * width + x]), width)  # The core whose part it has.
            parts = {a: u // c.x.weight % c.x.size + c.x.size * (v // c.y.weight % c.y.size) for a, c in cuts.items()}
            core |= {"group": y * width + x, "load": round(float(busy[y, x]), 4), "parts": parts}
        cores.append(core)
    links = []
    for link in np.flatnonzero(timing.link_cycles[: tables.links]):
        network, position, kind = tables.describe(int(link))
        links.append({"network": network, "at": position, "kind": Link(kind).name.lower(), "load": float(load[link])})
    return {
        "size": machine.noc.size,
        "steps": [network.step for network in machine.noc.networks],
        "axes": {a: {"cores": cut.cores, "block": cut.block, "waves": cut.trips} for a, cut in cuts.items()},
        "cores": cores,
        "links": links,
        "banks": [
            {"at": sorted(set(bank)), "load": float(share)}
            for bank, share in zip(machine.dram.banks, load[tables.links :], strict=True)
        ],
        "multicasts": [
            {
                "buffer": name,
                "sender": machine.position(sender % width, sender // width),
                "from": machine.position(x, y),
                "to": machine.position(x + columns - 1, y + rows - 1),
            }
            for name, sender, x, y, columns, rows in sorted(watcher.groups)
        ],
    }
