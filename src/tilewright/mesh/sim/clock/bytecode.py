"""Assembling a lowered program into flat instructions over integer registers. Loops stay rolled."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate, count
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.ir.index import Atom, Expr, call
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as ir
from tilewright.mesh.sim.clock import layout
from tilewright.mesh.sim.clock.layout import Code, Op
from tilewright.mesh.sim.compute_time import scalar_cost, sweep_stages
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer
from tilewright.watchdog import Trip

CORE_X_REGISTER, CORE_Y_REGISTER = 0, 1
_QUEUE_OPS = {ir.Reserve: Op.RESERVE, ir.Push: Op.PUSH, ir.Wait: Op.WAIT, ir.Pop: Op.POP}

Scope = dict[Atom, int]
"""The register of each variable, and of each call that has been evaluated on the way here."""


class Assembly:
    """A program's bytecode. Each register is written by one instruction only, or else is a loop's counter."""

    def __init__(
        self, program: ir.MeshProgram, machine: Mesh, arguments: Mapping[str, int], observed: bool, timed: bool
    ) -> None:
        self._program, self._machine, self._observed, self._timed = program, machine, observed, timed
        self._tables: dict[np.dtype[Any], list[Any]] = defaultdict(list)
        self._instructions = self._tables[layout.INSTRUCTION]
        self._recorded: list[int] = []
        self._constants: dict[int, int] = {}
        self._places = count()
        self._crossings = [(0,) * math.prod(program.cores)]
        self._loops: list[tuple[ir.Loop, range, int, int]] = []
        """Each with its instructions, and the registers of its counter and of its count. Inner ones come first."""
        self.registers = [0, 0]
        """What each holds at the start."""
        firsts = list(accumulate((buffer.slots for buffer in program.buffers), initial=0))
        self._first_slots = {buffer.index: first for buffer, first in zip(program.buffers, firsts, strict=False)}
        self.slots = firsts[-1]

        scope: Scope = {name: self._constant(value) for name, value in arguments.items()}
        scope |= {ir.CORE_X: CORE_X_REGISTER, ir.CORE_Y: CORE_Y_REGISTER}
        self.entries = []
        """The first instruction of each role."""
        for role in ir.Role:
            self.entries.append(len(self._instructions))
            self._block(program.code[role], scope)
            self._emit(Op.HALT)
        tables = (layout.REGION, layout.EDGE, layout.TENSOR, layout.SWEEP, layout.SCALAR_COST)
        recorded, crossings = (np.array(table, np.int64) for table in (self._recorded, self._crossings))
        self.code = Code(self._table(layout.INSTRUCTION), recorded, *map(self._table, tables), crossings=crossings)  # type: ignore[misc]

    def loops_round(self, actor: int, pc: int, registers: Array) -> list[Trip]:
        """Those that a processor is inside, outermost first."""
        trips = []
        for loop, body, counter, total in reversed(self._loops):
            if pc in body:
                is_while = any(isinstance(statement, ir.BreakUnless) for statement in loop.body)
                progress = int(registers[counter]), None if is_while else int(registers[total])
                trips.append(Trip((actor, body), loop.location or self._program.location, *progress))
        return trips

    def _table(self, dtype: np.dtype[Any]) -> Array:
        return np.array([tuple(row) for row in self._tables[dtype]], dtype)

    def _add(self, dtype: np.dtype[Any], *fields: float) -> int:
        self._tables[dtype].append(list(fields))
        return len(self._tables[dtype]) - 1

    def _emit(self, op: Op, a: int = 0, b: int = 0, c: int = 0, d: int = 1, e: int = 1) -> int:
        return self._add(layout.INSTRUCTION, op, a, b, c, d, e, -1, 0, 0)

    def _register(self, value: int = 0) -> int:
        self.registers.append(_wrap(value))
        return len(self.registers) - 1

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self._register(value)
        return self._constants[value]

    def _compute(self, op: Op, *operands: int) -> int:
        result = self._register()
        self._emit(op, result, *operands)
        return result

    def _value(self, value: Expr, scope: Scope) -> int:
        if not value.constant and len(value.terms) == 1 and value.terms[0][1] == 1:
            return self._atom(value.terms[0][0], scope)
        total = self._constant(value.constant)
        for atom, coefficient in value.terms:
            total = self._compute(Op.ADD, total, self._atom(atom, scope), _wrap(coefficient))
        return total

    def _atom(self, atom: Atom, scope: Scope) -> int:
        if not isinstance(atom, str) and atom not in scope:
            scope[atom] = self._compute(Op[atom.function.upper()], *(self._value(a, scope) for a in atom.arguments))
        return scope[atom]

    def _block(self, statements: Iterable[ir.Statement], outer: Scope) -> list[int]:
        """Returns the instructions that leave the enclosing loop."""
        scope, breaks = dict(outer), []
        for statement in statements:
            place = next(self._places)
            match statement:
                case ir.Lookup(name, index, table):
                    first = min(map(self._register, table))
                    scope = _bind(scope, name, self._compute(Op.LOAD, self._value(index, scope), first, len(table)))
                case ir.Let():
                    scope = _bind(scope, statement.name, self._value(statement.value, scope))
                case ir.When():
                    skip = self._emit(Op.SKIP, 0, self._value(statement.condition, scope))
                    self._block(statement.body, scope)
                    self._instructions[skip][1] = len(self._instructions)
                case ir.Loop():
                    self._loop(statement, scope)
                case ir.BreakUnless():
                    breaks.append(self._emit(Op.SKIP, 0, self._value(statement.condition, scope)))
                case _:
                    instruction = self._instructions[self._emit(*self._operation(statement, scope))]
                    variables = statement.variables if self._observed else ()
                    instruction[-3:] = place, len(self._recorded), len(variables)
                    self._recorded += [scope[name] for name in variables]
                    if isinstance(statement, ir.Peek):
                        scope = _bind(scope, statement.name, instruction[1])
        return breaks

    def _loop(self, loop: ir.Loop, scope: Scope) -> None:
        trips, zero = self._value(loop.count, scope), self._constant(0)
        counter = self._compute(Op.ADD, zero, zero)
        skip = self._emit(Op.SKIP, 0, self._compute(Op.MAX, trips, zero))
        breaks = self._block(loop.body, _bind(dict(scope), loop.counter, counter))
        self._emit(Op.REPEAT, skip + 1, counter, trips)
        self._loops.append((loop, range(skip + 1, len(self._instructions)), counter, trips))
        for leaving in (skip, *breaks):
            self._instructions[leaving][1] = len(self._instructions)

    def _operation(self, statement: ir.Statement, scope: Scope) -> tuple[Any, ...]:
        """A statement's opcode and operands, after the instructions that compute them."""
        match statement:
            case ir.Peek():
                return Op.PEEK, self._register()
            case ir.Reserve(buffer) | ir.Push(buffer) | ir.Wait(buffer) | ir.Pop(buffer):
                return _QUEUE_OPS[type(statement)], buffer.index, buffer.slots, self._first_slots[buffer.index]
            case ir.Transfer():
                op = Op.READ if isinstance(statement, ir.Read) else Op.WRITE
                region = self._region(statement.region, statement.tensor.format.tile_bytes, scope)
                self._crossings += [statement.crossings] if statement.crossings else []
                burst = getattr(statement, "burst", 0) or -1
                row = len(self._crossings) - 1 if statement.crossings else 0
                return op, region, self._tensor(statement.tensor), self._value(statement.page, scope), row, burst
            case ir.Pad():
                region = self._region(statement.region, statement.tiles.buffer.format.tile_bytes, scope)
                return Op.PAD, region, statement.clears_rows
            case ir.ReadBarrier() | ir.WriteBarrier():
                return Op.BARRIER, layout.READS if isinstance(statement, ir.ReadBarrier) else layout.WRITES
            case ir.Multicast():
                return Op.MULTICAST, self._slot_bytes(statement.buffer), *self._cores(statement.cores, scope)
            case ir.MulticastSemaphore():
                return (
                    Op.MULTICAST_SEMAPHORE,
                    self._semaphore(statement.semaphore),
                    *self._cores(statement.cores, scope),
                )
            case ir.Send(x=x, y=y):
                return Op.SEND, self._slot_bytes(statement.source), *self._cores(ir.Cores(x, y, 1, 1), scope)
            case ir.Signal(x=x, y=y):
                return Op.SIGNAL, self._semaphore(statement.semaphore), *self._cores(ir.Cores(x, y, 1, 1), scope)
            case ir.SetSemaphore() | ir.WaitSemaphore():
                op = Op.SET_SEMAPHORE if isinstance(statement, ir.SetSemaphore) else Op.WAIT_SEMAPHORE
                return op, self._semaphore(statement.semaphore), statement.value
            case ir.ScalarCode():
                cost = self._add(layout.SCALAR_COST, *scalar_cost(statement.steps, self._machine))
                return Op.SCALAR, cost, self._value(statement.rows, scope), self._value(statement.columns, scope)
            case ir.Sweep():
                return Op.SWEEP, *self._sweep(statement, scope)
        assert isinstance(statement, ir.Fence), statement
        return (Op.FENCE,)

    def _semaphore(self, index: int) -> int:
        assert 0 <= index < self._program.semaphores, f"the program has no semaphore {index}"
        return index

    def _slot_bytes(self, buffer: Buffer) -> int:
        return buffer.tiles * buffer.format.tile_bytes if self._timed else 0

    def _cores(self, cores: ir.Cores, scope: Scope) -> tuple[int, int, int, int]:
        return self._value(cores.x, scope), self._value(cores.y, scope), cores.width, cores.height

    def _region(self, region: ir.Region, tile_bytes: int, scope: Scope) -> int:
        first = len(self._tables[layout.EDGE])
        for edge in region.edges:
            self._add(layout.EDGE, edge.row_step, edge.column_step, self._value(edge.bound, scope))
        rows = region.rows if self._timed else 0
        return self._add(layout.REGION, rows, region.columns, tile_bytes, first, len(region.edges))

    def _tensor(self, tensor: DeviceTensor) -> int:
        machine, columns = self._machine, tensor.page_grid[1]
        homes = (0, machine.cores) if tensor.layout.in_l1 else (machine.cores, len(machine.dram.banks))
        return self._add(layout.TENSOR, columns, *tensor.shard or (1, 1), tensor.shards_across(machine.grid[0]), *homes)

    def _sweep(self, sweep: ir.Sweep, scope: Scope) -> tuple[int, int]:
        stages = sweep_stages(sweep, self._machine, self._program.fidelity, self._program.wide_registers)
        extras = (call("select", condition, math.ceil(cycles), 0) for condition, cycles in stages.accumulations)
        index = self._add(layout.SWEEP, *(getattr(stages, name) for name in layout.SWEEP.names or ()))
        return index, self._value(sum(extras, Expr()), scope)


def _bind(scope: Scope, name: str, register: int) -> Scope:
    """Add a variable to a scope. If it hides another, the calls evaluated so far may be stale."""
    if name in scope:
        scope = {atom: held for atom, held in scope.items() if isinstance(atom, str)}
    scope[name] = register
    return scope


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
