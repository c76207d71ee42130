"""What can be judged by reading a lowered program: whether it fits the machine, and whether it is well formed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import Array
from tilewright.ir.index import ceil_div
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as mp
from tilewright.mesh.check.accesses import buffers_of
from tilewright.mesh.check.sweeps import check_sweep
from tilewright.mesh.program import CORE_X, CORE_Y, MeshProgram, Role, Statement
from tilewright.mesh.scalar_ops import COLUMN, ROW, Deposit, Fetch
from tilewright.mesh.tensors import DeviceTensor

_ANYWHERE = mp.Let | mp.Loop | mp.When | mp.BreakUnless | mp.Peek | mp.Reserve | mp.Push | mp.Wait | mp.Pop


def check_program(program: MeshProgram, machine: Mesh, l1_budget: int | None) -> None:
    _check_limits(program, machine)
    _check_capacity(program, machine, l1_budget)
    for role in Role:
        _check_scopes(program.code[role], {CORE_X, CORE_Y, *program.scalars})
    for role, statement in program.statements:
        on_compute = isinstance(statement, mp.Sweep | mp.Fence)
        if not isinstance(statement, _ANYWHERE) and on_compute != (role == Role.COMPUTE):
            raise _fault(statement, f"cannot run on the {role} processor")
        _check_operands(statement, program)
        if isinstance(statement, mp.Sweep):
            check_sweep(statement, program, machine)
    _check_owners(program)


def _fault(statement: Statement, text: str) -> CheckError:
    return CheckError(f"this {type(statement).__name__} {text}", statement.location)


def _check_limits(program: MeshProgram, machine: Mesh) -> None:
    (width, height), (columns, rows), limits = program.cores, machine.grid, machine.limits
    if not (0 < width <= columns and 0 < height <= rows):
        message = f"the program needs {width}x{height} cores, and {machine.name} has {columns}x{rows}"
        raise CheckError(message, program.location)
    for what, count, limit in (
        ("circular buffers", max((buffer.index + 1 for buffer in program.buffers), default=0), limits.buffers),
        ("semaphores", program.semaphores, limits.semaphores),
        ("run-time arguments", len(program.tensors) + len(program.scalars), limits.runtime_arguments),
    ):
        if count > limit:
            message = f"the program needs {count} {what}, and a core of {machine.name} has {limit}"
            raise CheckError(message, program.location, hint="split the kernel in two")
    if program.shares_networks and machine.noc.sharing_cycles is None:
        raise CheckError(f"each processor of {machine.name} can use only its own network", program.location)
    indices = [buffer.index for buffer in program.buffers]
    for buffer in program.buffers:
        if buffer.index < 0 or indices.count(buffer.index) > 1:
            raise CheckError(f"buffer `{buffer.name}` has no index of its own", buffer.location or program.location)
        if min(buffer.tiles, buffer.slots) < 1:
            raise CheckError(f"buffer `{buffer.name}` holds no tiles", buffer.location or program.location)


def _check_capacity(program: MeshProgram, machine: Mesh, l1_budget: int | None) -> None:
    resident = sum(_share(tensor, machine) for tensor in program.tensors if tensor.layout.in_l1)
    needed = resident + sum(buffer.bytes for buffer in program.buffers)
    room = machine.l1.core_bytes if l1_budget is None else min(machine.l1.core_bytes, l1_budget)
    if needed <= room:
        return
    notes, location = [], program.location
    if program.buffers:
        largest = max(program.buffers, key=lambda buffer: buffer.bytes)
        notes.append(f"the largest is `{largest.name}`, {largest.slots} x {largest.bytes // largest.slots:,} bytes")
        location = largest.location or location
    if resident:
        notes.append(f"tensors resident in L1 take {resident:,} of these bytes")
    limit = "the budget is" if room == l1_budget else f"{machine.name} has"
    message = f"buffers need {needed:,} bytes of L1 on each core, and {limit} {room:,}"
    raise CheckError(message, location, notes=notes, hint="use smaller blocks or fewer slots")


def _share(tensor: DeviceTensor, machine: Mesh) -> int:
    """The bytes of a resident tensor on the core that holds the most of it."""
    pages = tensor.shard[0] * tensor.shard[1] if tensor.shard else ceil_div(tensor.pages, machine.cores)
    return pages * tensor.format.tile_bytes


def _check_scopes(body: Iterable[Statement], outer: set[str]) -> None:
    defined = set(outer)
    for statement in body:
        for name in statement.variables:
            if name not in defined:
                raise _fault(statement, f"uses `{name}` before it is defined")
        match statement:
            case mp.Let(name=name) | mp.Peek(name=name) | mp.Loop(counter=name) if name in (ROW, COLUMN):
                raise _fault(statement, f"defines `{name}`, which belongs to scalar code")
            case mp.Let() | mp.Peek():
                defined.add(statement.name)
            case mp.Loop():
                _check_scopes(statement.body, defined | {statement.counter})
            case mp.When():
                _check_scopes(statement.body, defined)


def _check_operands(statement: Statement, program: MeshProgram) -> None:
    match statement:
        case mp.Transfer(tensor=tensor, tiles=tiles):
            _check_tensor(statement, tensor, program, written=isinstance(statement, mp.Write))
            if tensor.format != tiles.buffer.format:
                pair = f"{tensor.format} `{tensor.name}` and {tiles.buffer.format} `{tiles.buffer.name}`"
                raise _fault(statement, f"moves tiles between {pair}")
            if statement.crossings and (tensor.layout.in_l1 or len(statement.crossings) != math.prod(program.cores)):
                raise _fault(statement, "needs a tensor in DRAM and a choice for each core, to use both networks")
        case mp.ScalarCode():
            for step in statement.steps:
                if isinstance(step, Fetch | Deposit):
                    _check_tensor(statement, step.tensor, program, written=isinstance(step, Deposit))
                    if not step.tensor.is_dense or statement.staging is None:
                        raise _fault(statement, f"needs `{step.tensor.name}` to be dense, and a staging buffer")
        case mp.Send(source=source, target=target):
            if target not in program.buffers or target.scratch or target.format != source.format:
                raise _fault(statement, f"needs `{target.name}` to be one of the program's {source.format} queues")
        case mp.Multicast(buffer=buffer, source=source) if source:
            if (source.format, source.tiles) != (buffer.format, buffer.tiles):
                raise _fault(statement, f"needs the slots of `{source.name}` and `{buffer.name}` to be alike")
        case mp.Peek(buffer=buffer) if buffer.format != "int32":
            raise _fault(statement, f"needs int32, and `{buffer.name}` holds {buffer.format}")
    if isinstance(statement, mp.Multicast | mp.MulticastSemaphore):
        cores = statement.cores
        if min(cores.width, cores.height) < 1 or cores.width * cores.height == 1:
            raise _fault(statement, "goes to a rectangle that holds no other core")
    signalling = mp.SetSemaphore | mp.WaitSemaphore | mp.Signal | mp.MulticastSemaphore
    if isinstance(statement, signalling) and statement.semaphore not in range(program.semaphores):
        raise _fault(statement, f"uses semaphore {statement.semaphore}, and the program has {program.semaphores}")


def _check_tensor(statement: Statement, tensor: DeviceTensor, program: MeshProgram, written: bool) -> None:
    if tensor not in program.tensors:
        raise _fault(statement, f"uses a layout of `{tensor.name}` that the program does not declare")
    if written and not tensor.memory.written:
        raise _fault(statement, f"writes to `{tensor.name}`, which the kernel only reads")
    if written and sum(other.memory == tensor.memory for other in program.tensors) > 1:
        raise _fault(statement, f"writes to `{tensor.name}`, of which the chip holds more than one copy")


def _on_cores(body: Iterable[Statement], outer: dict[str, Array], cores: Array) -> Iterator[tuple[Statement, Array]]:
    """Each statement, with the cores that may run it as far as their coordinates alone decide."""
    known = dict(outer)
    for statement in body:
        yield statement, cores
        match statement:
            case mp.Let(name, value) if value.variables <= known.keys():
                known[name] = statement.evaluate(known)
            case mp.Let(name) | mp.Peek(name):
                known.pop(name, None)
            case mp.When(condition, inner) if condition.variables <= known.keys():
                yield from _on_cores(inner, known, cores & (condition.evaluate(known) != 0))
            case mp.When(body=inner) | mp.Loop(body=inner):
                hidden = getattr(statement, "counter", None)
                yield from _on_cores(inner, {name: known[name] for name in known if name != hidden}, cores)


def _check_owners(program: MeshProgram) -> None:
    """On each core, a queue has one producer and one consumer, scratch one user, and a fence's queue no other."""
    owners: dict[int, dict[str, dict[Role, Array]]] = {buffer.index: {} for buffer in program.buffers}
    x, y = np.indices(program.cores)
    everywhere = np.ones(program.cores, np.bool_)
    placed = ((r, *found) for r in Role for found in _on_cores(program.code[r], {CORE_X: x, CORE_Y: y}, everywhere))
    for role, statement, cores in placed:
        for buffer, part in buffers_of(statement):
            if buffer not in program.buffers:
                raise _fault(statement, f"uses a buffer `{buffer.name}` that the program does not declare")
            if not isinstance(statement, mp.Sweep) and buffer.scratch != (part == "staging"):
                kind = "a queue" if buffer.scratch else "a scratch buffer"
                raise _fault(statement, f"needs `{buffer.name}` to be {kind}")
            parts, part = owners[buffer.index], "user" if buffer.scratch else part
            users = parts.setdefault(part, {})
            users[role] = users.get(role, cores) | cores
            for other in (other for other in users if other != role and (users[other] & cores).any()):
                raise _fault(statement, f"makes the {role} a second {part} of `{buffer.name}`, after the {other}")
            if "fence" in parts and len(parts) > 1:
                raise _fault(statement, f"uses `{buffer.name}` both for data and for a fence")
