"""The simulator's clock: it runs every processor of a lowered program, packet by packet, and reports the time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import Array, DType
from tilewright.machine.mesh import Mesh
from tilewright.machine.routing import routes
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.sim.clock import agenda, channels, layout
from tilewright.mesh.sim.clock.bytecode import CORE_X_REGISTER, CORE_Y_REGISTER, Assembly
from tilewright.mesh.sim.clock.layout import Code, Log, Op, State, Status
from tilewright.mesh.sim.clock.processor import advance
from tilewright.mesh.sim.trace import Events, Observer, Peeker, Timing
from tilewright.watchdog import Watchdog

CHUNK_EVENTS = 1 << 16
_SLICE_STEPS = 1 << 23
"""The compiled loop returns this often, so that an interrupt or the watchdog can stop it."""
_UNITS = ("unpack", "matrix", "vector", "pack", "scalar", "issue")


def execute(
    program: MeshProgram,
    machine: Mesh,
    scalars: Mapping[str, int | float],
    observe: Observer | None = None,
    peek: Peeker | None = None,
    timed: bool = True,
) -> Timing:
    """Run a program, given its run-time arguments by parameter name. One that has a `Peek` needs `peek`.

    Unless it is `timed`, data moves in no time and without packets. The events are the same, in another legal order.
    """
    assert program.cores[0] <= machine.grid[0] and program.cores[1] <= machine.grid[1], "the machine is too small"
    arguments = {name: _bits(scalars[parameter], dtype) for name, (parameter, dtype) in program.scalars.items()}
    assembly = Assembly(program, machine, arguments, observed=observe is not None, timed=timed)
    code, state = assembly.code, _start(program, machine, assembly)
    log, run = _empty_log(CHUNK_EVENTS if observe else 0, code), state.run[0]
    watchdog, seen = Watchdog(), state.registers.copy()
    while True:
        run["limit"] = run["steps"] + _SLICE_STEPS
        status = advance(state, code, log)
        if observe and run["events"]:
            statement, core, start, end, first = (array[: run["events"]] for array in log[:-1])
            observe(Events(statement, core, start, end, first, log.values[: run["values"]]))
            run["events"] = run["values"] = 0
        if status == Status.FINISHED:
            return _timing(state, code, machine)
        processor, registers = state.processors[run["processor"]], state.registers[run["processor"]]
        instruction = code.instructions[processor["pc"]]
        place = int(instruction["statement"])
        if status == Status.PEEKING:
            assert peek, "the program's control depends on data"
            registers[instruction["a"]] = peek(place, int(processor["core"]))
        elif status == Status.NO_SUCH_CORE:
            raise _no_such_core(program, place, registers[instruction["b"]], registers[instruction["c"]])
        if watchdog.is_due:
            _show(watchdog, assembly, state, seen)
            seen = state.registers.copy()


def _show(watchdog: Watchdog, assembly: Assembly, state: State, seen: Array) -> None:
    """A core that needs no other runs to its end first, so those that have not moved still have their turns to come."""
    processors, moved = state.processors, np.flatnonzero((state.registers != seen).any(axis=1))
    unfinished = assembly.code.instructions["op"][processors["pc"]] != Op.HALT
    waiting, working = (len(np.unique(processors["core"][which])) for which in (unfinished, moved))
    nests = (assembly.loops_round(n, int(processors["pc"][n]), state.registers[n]) for n in moved.tolist())
    watchdog.look(nests, max(waiting / max(working, 1), 1))


def _empty_log(events: int, code: Code) -> Log:
    statement, core, first = np.empty((3, events), np.int32)
    start, end = np.empty((2, events))
    return Log(statement, core, start, end, first, values=np.empty(4 * events + len(code.recorded), np.int64))


def _no_such_core(program: MeshProgram, place: int, x: int, y: int) -> CheckError:
    return CheckError(
        f"a transfer to the cores from ({x}, {y}) on leaves the program's {program.cores[0]}x{program.cores[1]}",
        program.statements[place][1].location or program.location,
        hint="this is a fault in Tilewright's lowering: please report it",
    )


def _bits(value: int | float, dtype: DType) -> int:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return int(np.float32(value).view(np.int32))
    return int(value)


def _start(program: MeshProgram, machine: Mesh, assembly: Assembly) -> State:
    """The machine at the moment when the launch reaches the cores."""
    tables, cores = routes(machine), program.cores[0] * program.cores[1]
    actors = np.arange(len(Role) * cores)
    core, role = np.divmod(actors, len(Role))
    y, x = np.divmod(core, program.cores[0])
    processors = np.zeros(len(actors), layout.PROCESSOR)
    processors["pc"], processors["core"] = np.array(assembly.entries)[role], core
    processors["endpoint"] = y * machine.grid[0] + x
    processors["network"] = np.array([0, -1, len(tables.networks) - 1])[role]
    processors["awaits"] = processors["start"] = -1
    processors["time"] = processors["math"] = processors["packed"] = machine.launch_cycles
    registers = np.tile(np.array(assembly.registers, np.int64), (len(actors), 1))
    registers[:, CORE_X_REGISTER], registers[:, CORE_Y_REGISTER] = x, y
    ports = len(tables.networks) * len(tables.positions)
    run = np.zeros(1, layout.RUN)
    run["spare"] = 1  # Packet 0 stands for none.
    buffers = max((buffer.index + 1 for buffer in program.buffers), default=0)
    requests = np.zeros(2 * tables.links + ports, layout.BUFFER)
    requests["slots"] = np.repeat([machine.noc.router_requests, machine.noc.port_requests], [2 * tables.links, ports])
    return State(
        run=run,
        constants=_constants(program, machine),
        agenda=agenda.first_agenda(len(actors), ports),
        processors=processors,
        registers=registers,
        busy=np.zeros((len(actors), len(_UNITS))),
        traffic=np.zeros((len(actors), len(layout.WINDOWS)), layout.TRAFFIC),
        queues=np.zeros((cores, buffers), layout.QUEUE),
        slots=np.zeros((cores, assembly.slots)),
        semaphores=np.zeros((cores, program.semaphores), layout.SEMAPHORE),
        lanes=channels.lanes(tables),
        hops=tables.hops,
        channels=channels.idle_channels(tables.links, machine.noc.reply_channels),
        buffers=requests,
        links=np.zeros(tables.links + len(machine.dram.banks), layout.LINK),
        ports=np.zeros(ports, layout.PORT),
        trees=np.empty((ports, tables.links // len(tables.networks)), np.uint16),
        packets=np.zeros(len(actors) * sum(layout.WINDOWS) + 2, layout.PACKET),
    )


def _constants(program: MeshProgram, machine: Mesh) -> Array:
    noc, dram, tables = machine.noc, machine.dram, routes(machine)
    values = {
        "width": program.cores[0],
        "height": program.cores[1],
        "grid_x": machine.grid[0],
        "cores": machine.cores,
        "endpoints": len(tables.positions),
        "links": tables.links,
        "route_length": tables.paths.shape[-1] + 1,
        "link_cycles": 1 / machine.link_bytes_per_cycle(0),
        "last_link_cycles": 1 / machine.link_bytes_per_cycle(-1),
        "bank_cycles": 1 / machine.bank_bytes_per_cycle,
        "buffer_cycles": noc.buffer_bytes / noc.link_bytes_per_cycle,
        "dram_read_cycles": dram.latency_cycles,
        "dram_write_cycles": dram.latency_cycles if dram.write_latency_cycles is None else dram.write_latency_cycles,
        "fill_cycles": 1 / machine.scalar.fill_bytes_per_cycle,
        **vars(noc),
        **vars(dram),
        **vars(machine.scalar),
        "shared": program.shares_networks,
        "last_network": len(noc.networks) - 1,
        "issue_cycles": noc.issue_cycles + program.shares_networks * (noc.sharing_cycles or 0),
    }
    return np.array([tuple(values[name] for name in layout.CONSTANTS.names or ())], layout.CONSTANTS)


def _timing(state: State, code: Code, machine: Mesh) -> Timing:
    processors, banks = state.processors, len(machine.dram.banks)
    last = code.instructions[processors["pc"]]
    stuck = last["op"] != Op.HALT
    busy = {"dram": state.links["busy"][-banks:].max(), "noc": state.links["busy"][:-banks].max()}
    busy |= zip(_UNITS, state.busy.max(axis=0), strict=True)
    clocks = np.column_stack([processors["time"], processors["packed"], state.traffic["done"]])
    ends = clocks.reshape(len(state.queues), -1).max(axis=1)
    return Timing(
        cycles=int(np.ceil(ends.max())),
        dram_bytes=int(state.run[0]["dram_bytes"]),
        busy_cycles={name: float(cycles) for name, cycles in busy.items()},
        blocked=tuple(zip(last["statement"][stuck].tolist(), processors["core"][stuck].tolist(), strict=True)),
        link_cycles=state.links["busy"].copy(),
        core_cycles=ends,
    )
