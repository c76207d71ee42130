"""The checks that need a run: they follow its events, and judge it by what was ordered and never by its clock."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import Array
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as mp
from tilewright.mesh.check.actions import OUTBOUND, Script
from tilewright.mesh.check.coverage import Stored, Writes
from tilewright.mesh.check.faults import WORDING, Fault, ViolationError
from tilewright.mesh.check.points import Scalars
from tilewright.mesh.check.replay import replay
from tilewright.mesh.check.runs import Keys, Runs
from tilewright.mesh.check.state import EMPTY, ROLES, initial, with_room
from tilewright.mesh.footprint import Footprint
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.scalar_ops import Deposit
from tilewright.mesh.sim.trace import Events, Timing

_COMPLETIONS = {mp.Read: "its read barrier", mp.Sweep: "a fence has followed its pack"}


class Monitor:
    """Watches one run of a program that has passed `check_program`. Give it every event, and then the timing."""

    def __init__(self, program: MeshProgram, machine: Mesh, stores: Sequence[Footprint], scalars: Scalars) -> None:
        self._program, self._stores = program, stores
        named = {variable: scalars[name] for variable, (name, _) in program.scalars.items() if name in scalars}
        self._scalars = {**scalars, **named}
        self._statements = [statement for _, statement in program.statements]
        script = Script(program)
        self._state, self._operands = initial(program, script), script.operands
        self._varies = np.array([any(value.terms for value in values) for values in script.operands], bool)
        self._constants = np.array([value.constant for values in script.operands for value in values], np.int64)
        self._first_constant = np.cumsum([0, *map(len, script.operands)])
        self._operations = np.diff(script.first)
        self._accesses = np.array([_accesses(statement) for statement in self._statements], np.int64)

    def observe(self, events: Events) -> None:
        counts = np.bincount(events.statement, minlength=len(self._statements))
        self._state = with_room(self._state, int(counts @ self._operations), int(counts @ self._accesses))
        try:
            replay(self._state, events.statement, events.core, *self._evaluate(events, counts * self._varies))
        except ViolationError:
            raise self._violation() from None

    def finish(self, timing: Timing) -> None:
        blocked = {self._processor(statement, core): statement for statement, core in timing.blocked}
        self._check_finished(blocked)
        if blocked:
            raise self._deadlock(blocked)
        self._check_balance()
        self._check_coverage()

    def _evaluate(self, events: Events, counts: Array) -> tuple[Array, Array]:
        """Where each event's operands begin, and their values: one statement at a time, for all its events."""
        first, parts, used = self._first_constant[events.statement], [self._constants], len(self._constants)
        varying = np.flatnonzero(self._varies[events.statement])
        varying = varying[np.argsort(events.statement[varying].astype(np.min_scalar_type(len(counts))), kind="stable")]
        ends = np.cumsum(counts)
        for index in np.flatnonzero(counts):
            own = varying[ends[index] - counts[index] : ends[index]]
            places, operands = events.first[own], self._operands[index]
            values = {name: events.values[places + n] for n, name in enumerate(self._statements[index].variables)}
            part = np.empty((len(own), len(operands)), np.int64)
            for operand, place in operands.items():
                part[:, place] = operand.evaluate(values)
            first[own] = np.arange(used, used + part.size, len(operands))
            parts.append(part.reshape(-1))
            used += part.size
        return first, np.concatenate(parts)

    def _processor(self, statement: int, core: int) -> int:
        return core * ROLES + int(self._state.roles[statement])

    def _core(self, core: int) -> str:
        return f"({core % self._program.cores[0]}, {core // self._program.cores[0]})"

    def _who(self, processor: int) -> str:
        role = list(Role)[processor % ROLES]
        return f"the {'compute processor' if role == Role.COMPUTE else role} of core {self._core(processor // ROLES)}"

    def _error(self, statement: int, processor: int, text: str, notes: Sequence[str] = ()) -> CheckError:
        culprit = self._statements[statement]
        message = f"this {type(culprit).__name__}, on {self._who(processor)}, {text}"
        return CheckError(message, culprit.location or self._program.location, notes=notes)

    def _violation(self) -> CheckError:
        run, program = self._state.run[0], self._program
        subject, number, op = int(run["subject"]), int(run["number"]), self._state.operations[run["cause"]]
        cause = self._statements[op["statement"]]
        words = {"subject": subject, "number": number, "core": self._core(number), "cause": type(cause).__name__}
        words["grid"] = "{}x{}".format(*program.cores)
        words["completion"] = _COMPLETIONS.get(type(cause), f"the {words['cause']} into it is known to have landed")
        for buffer in program.buffers:
            if buffer.index == subject:
                words |= {"buffer": buffer.name, "tiles": buffer.tiles}
        for tensor in program.tensors[subject : subject + 1]:
            words |= {"tensor": tensor.name, "pages": tensor.pages}
        note = f"the {words['cause']} is on {self._who(op['owner'])}{_at(cause)}"
        text = WORDING[Fault(run["fault"])].format_map(words)
        return self._error(run["statement"], run["processor"], text, [] if run["cause"] == EMPTY else [note])

    def _check_finished(self, blocked: dict[int, int]) -> None:
        """A processor that has finished must hold no slot, and have no transfer under way."""
        state = self._state
        for processor, stream in np.argwhere(state.unfinished).tolist():
            statement = state.operations[state.unfinished[processor, stream]]["statement"]
            if processor not in blocked and not isinstance(self._statements[statement], mp.Sweep):
                barrier = "write" if stream == OUTBOUND else "read"
                raise self._error(statement, processor, f"has no {barrier} barrier before its processor finishes")
        for field, text in (("reserved", "is never pushed"), ("awaited", "is never popped")):
            for core, buffer in np.argwhere(state.queues[field]).tolist():
                statement, name = self._first(mp.Reserve if field == "reserved" else mp.Wait, buffer)
                if (processor := self._processor(statement, core)) not in blocked:
                    raise self._error(statement, processor, f"takes a slot of `{name}` that {text}")

    def _first(self, kind: type[mp.Reserve | mp.Wait | mp.Push], buffer: int) -> tuple[int, str]:
        """The first statement of a kind on a buffer, and the buffer's name."""
        return next(
            (index, statement.buffer.name)
            for index, statement in enumerate(self._statements)
            if isinstance(statement, kind) and statement.buffer.index == buffer
        )

    def _deadlock(self, blocked: dict[int, int]) -> CheckError:
        waiting: dict[int, list[int]] = {}
        for processor, index in sorted(blocked.items()):
            waiting.setdefault(index, []).append(processor)
        notes = []
        for index, (processor, *others) in waiting.items():
            statement = self._statements[index]
            what = self._awaited(statement, processor // ROLES)
            more = f", as on {len(others)} more of the cores" if others else ""
            notes.append(f"{self._who(processor)} waits for {what}{_at(statement)}{more}")
        index = next(iter(waiting))
        return self._error(index, waiting[index][0], "never ends: the program deadlocks", notes)

    def _awaited(self, statement: mp.Statement, core: int) -> str:
        if isinstance(statement, mp.WaitSemaphore):
            value = self._state.semaphores[core, statement.semaphore]["value"]
            return f"semaphore {statement.semaphore} to be {statement.value} (it is {value})"
        assert isinstance(statement, mp.Reserve | mp.Wait)
        queue, name = self._state.queues[core, statement.buffer.index], statement.buffer.name
        if isinstance(statement, mp.Wait):
            return f"a full slot of `{name}`" + (" (one is reserved, and not pushed)" if queue["reserved"] else "")
        return f"a free slot of `{name}`" + (" (one was waited for, and not popped)" if queue["awaited"] else "")

    def _check_balance(self) -> None:
        left = self._state.queues["full"]
        for core, buffer in np.argwhere(left).tolist():
            statement, name = self._first(mp.Push, buffer)
            text = f"leaves {left[core, buffer]} of the slots of `{name}` full at the end"
            raise self._error(statement, self._processor(statement, core), text)

    def _check_coverage(self) -> None:
        steps = [step for code in self._statements if isinstance(code, mp.ScalarCode) for step in code.steps]
        unknown = {step.tensor.name for step in steps if isinstance(step, Deposit)}
        unknown |= {store.memory.name for store in self._stores if store.offset is None}
        tensors = [tensor.memory for tensor in self._program.tensors]
        for memory in dict.fromkeys([*tensors, *(store.memory for store in self._stores)]):
            if memory.written and memory.name not in unknown:
                stores = [store for store in self._stores if store.memory == memory]
                if memory in tensors:
                    self._check_tensor(tensors.index(memory), stores)
                else:
                    Stored(stores, self._scalars, Keys(memory.size, 1)).check_written()

    def _check_tensor(self, index: int, stores: Sequence[Footprint]) -> None:
        state, tensor = self._state, self._program.tensors[index]
        accesses = state.accesses[: state.run[0]["accesses"]]
        pages = accesses["page"] - state.tensors[index]["first_page"]
        own = np.flatnonzero((accesses["writes"] != 0) & (pages >= 0) & (pages < tensor.pages))
        writes = Writes(tensor, pages[own], accesses["mask"][own], state.masks)
        stored, written = Stored(stores, self._scalars, writes.keys), writes.runs()
        key, text = written.first_outside(stored.once()), "which the kernel does not write"
        operations = accesses["operation"][own]
        if key is None and state.run[0]["shared"]:
            cores = state.operations["owner"][operations] // ROLES
            shared = Runs.union((writes.only(cores == core).runs() for core in np.unique(cores)), 2)
            key, text = shared.first_outside(stored.twice()), "which another core writes too, and the kernel only once"
        if key is not None:
            suspects = np.unique(operations)
            while len(suspects) > 1:
                early, late = np.array_split(suspects, 2)
                suspects = late if key in writes.only(np.isin(operations, late)).runs() else early
            op = state.operations[suspects[0]]
            element = f"offset {writes.keys.offset(key):,} of `{tensor.name}`"
            raise self._error(op["statement"], op["owner"], f"writes {element}, {text}")
        stored.check_written(written)


def _accesses(statement: mp.Statement) -> int:
    """The most pages of written tensors that a statement touches."""
    tracked = isinstance(statement, mp.Transfer) and statement.tensor.memory.written
    return statement.region.rows * statement.region.columns if isinstance(statement, mp.Transfer) and tracked else 0


def _at(statement: mp.Statement) -> str:
    return f", at {statement.location}" if statement.location else ""
