"""The host's program: the loops and scalar code around the pipelines, and the commands that run them.

Commands are queued, so the host runs ahead of the array. Each depends on the earlier ones that touch its part of the
scratchpad or its memory in DRAM, and the host holds it back until those have finished.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from tilewright.cgra.alu import code_of
from tilewright.cgra.hazards import may_overlap
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import (
    MOST_HOST_TRIPS,
    MOST_TRIPS,
    Access,
    Body,
    Buffer,
    Loop,
    Memory,
    Pipeline,
    Space,
    Transfer,
    accesses,
    operands,
    statements,
)
from tilewright.cgra.loops.values import TRUE, Value, walk, width, word
from tilewright.cgra.netlist import LEVELS
from tilewright.cgra.program import Awaited, Do, Instruction, Program
from tilewright.ir.dtypes import DType
from tilewright.machine.fabric import Fabric


def write_host(program: Program, body: Body, scalars: Mapping[str, Value], fabric: Fabric, *, flows: bool) -> None:
    """Fill in a program that has its configurations, in the order of their pipelines.

    Unless it `flows`, DMA and the array take turns.
    """
    program.transfers = [each for each in statements(body) if isinstance(each, Transfer)]
    pipelines = [each for each in statements(body) if isinstance(each, Pipeline)]
    writer = _Writer(program, {pipeline: number for number, pipeline in enumerate(pipelines)}, fabric, flows)
    program.scalars = {name: writer.define(value) for name, value in scalars.items()}
    writer.block(body, ())
    writer.await_array()
    writer.await_dma()


class _Writer:
    def __init__(self, program: Program, numbers: dict[Pipeline, int], fabric: Fabric, flows: bool) -> None:
        self.program, self.numbers, self.fabric, self.flows = program, numbers, fabric, flows
        self.registers: dict[Value, int] = {}
        self.running: set[Pipeline] = set()
        self.moving: set[Transfer | None] = set()
        """What the DMA engine may still be doing. `None` is a configuration."""
        self.streaming = False
        """Whether it may also be filling or draining the idle half of a ping-pong buffer."""
        self.loaded: Pipeline | None = None
        self.overlapping: set[Pipeline] = set()

    def emit(
        self, do: Do, target: int = 0, a: int = 0, b: int = 0, c: int = 0, item: int = 0, number: int = 0
    ) -> Instruction:
        self.program.instructions.append(Instruction(do, target, a, b, c, item, number))
        return self.program.instructions[-1]

    def fresh(self, number: int = 0) -> int:
        self.program.registers.append(number)
        return len(self.program.registers) - 1

    def define(self, value: Value) -> int:
        self.registers[value] = self.fresh(value.number or 0)
        return self.registers[value]

    def move(self, target: int, source: int) -> None:
        self.emit(Do.APPLY, target, source, item=code_of("pass"), number=64)

    def value(self, root: Value) -> int:
        for value in walk([root], lambda each: each not in self.registers):
            if value in self.registers:
                continue
            args = [self.registers[arg] for arg in value.args]
            assert value.op != "variable", f"{value} is used before it is defined"
            if value.op == "cast" and width(value.dtype) >= width(value.args[0].dtype):
                self.registers[value] = args[0]
            elif args:
                code = code_of("pass" if value.op == "cast" else value.op)
                self.emit(Do.APPLY, self.define(value), *args, item=code, number=value.bits)  # type: ignore[misc]
            else:
                self.define(value)
        return self.registers[root]

    def values(self, roots: list[Value]) -> None:
        """Level by level, so that one operation's latency is spent on others."""
        levels: dict[Value, int] = {}
        for value in walk(roots, lambda each: each not in self.registers):
            levels[value] = 0 if value in self.registers else 1 + max((levels[arg] for arg in value.args), default=0)
        for value in sorted(levels, key=levels.__getitem__):
            self.value(value)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        if condition is TRUE:
            yield
            return
        skip = self.emit(Do.BRANCH, 0, self.value(condition), self.value(TRUE))
        registers, running, moving, loaded = dict(self.registers), set(self.running), set(self.moving), self.loaded
        yield
        skip.item, self.registers = len(self.program.instructions), registers
        self.running, self.moving = self.running | running, self.moving | moving
        self.loaded = loaded if loaded is self.loaded else None

    def await_array(self) -> None:
        if self.running:
            self.emit(Do.AWAIT_ARRAY)
        self.running = set()

    def await_dma(self) -> None:
        if self.moving:
            self.emit(Do.AWAIT_DMA)
        self.moving = set()

    def touches(self, transfer: Transfer, space: Space) -> bool:
        if isinstance(space, Buffer):
            return not self.flows or space.overlaps(transfer.buffer, self.fabric.word_bytes)
        return not self.flows or space is transfer.buffer.memory

    def await_transfers(self, spaces: Iterable[Space], *, configuration: bool) -> None:
        """Those that touch some spaces."""
        wanted = set(spaces)
        due = {
            each
            for each in self.moving
            if (any(self.touches(each, space) for space in wanted) if each else configuration or not self.flows)
        }
        if due == self.moving and not self.streaming:
            self.await_dma()
            return
        for number, each in enumerate(self.program.transfers):
            if each in due:
                self.emit(Do.AWAIT_DMA, item=number, number=Awaited.TRANSFER)
        if None in due:
            self.emit(Do.AWAIT_DMA, number=Awaited.CONFIGURATION)
        self.moving = self.moving - due

    def block(self, body: Body, loops: tuple[Loop, ...]) -> None:
        for each in body:
            match each:
                case Access():
                    self.access(each)
                case Loop():
                    self.loop(each, loops)
                case Pipeline():
                    self.pipeline(each)
                case Transfer():
                    self.transfer(each)

    def access(self, access: Access) -> None:
        rivals = (each for pipeline in self.running for each in pipeline.body if each.space is access.space)
        if any(each.stores or access.stores for each in rivals):
            self.await_array()
        self.await_transfers([access.space], configuration=False)
        form, space = linear(access.offset), self.program.number(access.space)
        target = 0 if access.stores else self.define(access.value)
        with self.when(access.guard if access.stores or isinstance(access.space, Memory) else TRUE):
            offset, value = self.value(Linear(0, form.terms).value), self.value(access.value) * access.stores
            do = Do.STORE if access.stores else Do.LOAD
            self.emit(do, target, offset, value, item=space, number=form.constant).location = access.location

    def transfer(self, transfer: Transfer) -> None:
        """One that goes aside depends on the trip before, for which the claim at the top of this trip has waited."""
        a, b, c, at = map(self.value, operands(transfer))
        used = (each.space for pipeline in self.running for each in pipeline.body)
        if not transfer.aside and (not self.flows or any(self.touches(transfer, space) for space in used)):
            self.await_array()
        if transfer.direction == "claim" and self.flows:
            self.await_transfers([transfer.buffer], configuration=False)
        self.emit(Do.TRANSFER, at, a, b, c, self.program.transfers.index(transfer))
        if transfer.direction != "claim" and not transfer.aside:
            self.moving.add(transfer)

    def configure(self, pipeline: Pipeline) -> None:
        if self.loaded is not pipeline:
            self.emit(Do.CONFIGURE, item=self.numbers[pipeline])
            self.running, self.moving, self.loaded = self.running & {pipeline}, self.moving | {None}, pipeline

    def pipeline(self, pipeline: Pipeline) -> None:
        configuration = self.program.configurations[self.numbers[pipeline]]
        results = [self.define(output.result) for output in pipeline.outputs]
        for result, output in zip(results, pipeline.outputs if pipeline.runs is not TRUE else (), strict=False):
            self.move(result, self.value(output.initial))
        with self.when(pipeline.runs):
            self.configure(pipeline)
            # Those that need no work go first, while the loads that the others wait for are under way.
            parameters = sorted(enumerate(configuration.cdfg.parameters), key=lambda each: bool(each[1].args))
            for index, value in parameters:
                if value.args:
                    self.values([each for _, each in parameters])
                self.emit(Do.PARAMETER, 0, self.value(value), item=index)
            trips = [level.trips or word(MOST_TRIPS, DType.I64) for level in reversed(pipeline.levels)]
            a, b, c = (self.value(each) for each in (*trips, *[word(1, DType.I64)] * (LEVELS - len(trips))))
            self.await_transfers((each.space for each in pipeline.body), configuration=True)
            self.emit(Do.EXECUTE, 0, a, b, c, number=pipeline not in self.overlapping)
            self.running.add(pipeline)
            for result, output in zip(results, pipeline.outputs, strict=True):
                self.await_array()
                node, mapping = configuration.cdfg.outputs[output.result], configuration.mapping
                self.emit(Do.RESULT, result, item=mapping.units[node], number=mapping.times[node] % mapping.period)

    def hoist(self, loop: Loop) -> None:
        """Compute ahead of a loop what its trips would all compute alike."""

        def needs(each: Access | Loop | Pipeline | Transfer) -> Iterable[Value]:
            if isinstance(each, Pipeline):
                trips = (level.trips for level in each.levels if level.trips)
                return [each.runs, *trips, *self.program.configurations[self.numbers[each]].cdfg.parameters]
            return operands(each)

        inside = {access for each in statements([loop]) if isinstance(each, Pipeline) for access in each.body}
        roots = [value for each in statements([loop]) if each not in inside for value in needs(each)]
        for value in walk(roots, lambda each: not each.variables.isdisjoint(loop.defined)):
            if value.variables.isdisjoint(loop.defined):
                self.value(value)

    def loop(self, loop: Loop, loops: tuple[Loop, ...]) -> None:
        results = [self.define(carry.result) for carry in loop.carries]
        for result, carry in zip(results, loop.carries, strict=True):
            self.move(result, self.value(carry.initial))
        pipelines = [each for each in statements(loop.body) if isinstance(each, Pipeline)]
        transfers = {each for each in statements(loop.body) if isinstance(each, Transfer) and each.direction != "claim"}
        with self.when(loop.guard & loop.repeats):
            self.hoist(loop)
            if len(pipelines) == 1:
                self.configure(pipelines[0])
                if pipelines[0] in loop.body and may_overlap(pipelines[0], (*loops, loop)):
                    self.overlapping.add(pipelines[0])
                    self.await_array()
            if not transfers:
                self.await_transfers((each.space for each in accesses(loop.body)), configuration=bool(pipelines))
            # What is in flight at the end of a trip is in flight at the start of the next.
            self.running, self.moving = self.running | set(pipelines), self.moving | transfers
            self.moving |= {None} if len(pipelines) > 1 else set()
            self.loaded = self.loaded if len(pipelines) <= 1 else None
            self.registers |= {carry.variable: result for carry, result in zip(loop.carries, results, strict=True)}
            counter, top = self.define(loop.counter), len(self.program.instructions) + 1
            self.move(counter, 0)
            outer, streaming = dict(self.registers), self.streaming
            aside = {each for each in transfers if each.aside and each in loop.body}
            self.streaming = streaming or bool(aside)
            self.block(loop.body, (*loops, loop))
            self.repeat(loop, results, counter, top)
            self.registers, self.streaming, self.moving = outer, streaming, self.moving | aside

    def repeat(self, loop: Loop, carried: list[int], counter: int, top: int) -> None:
        def assign(values: list[Value]) -> None:
            sources = [self.value(value) for value in values]
            for place, source in enumerate(sources):
                if source in carried[:place]:
                    sources[place] = self.fresh()
                    self.move(sources[place], source)
            for target, source in zip(carried, sources, strict=True):
                self.move(target, source)

        leave = None if loop.trips else self.emit(Do.BRANCH, 0, self.value(loop.proceed), self.value(TRUE))
        registers = dict(self.registers)
        assign([carry.next for carry in loop.carries])
        self.emit(Do.APPLY, counter, counter, self.value(TRUE), item=code_of("add"), number=64)
        self.emit(Do.BRANCH, 0, counter, self.value(loop.trips or word(MOST_HOST_TRIPS, DType.I64)), item=top)
        self.program.instructions[-1].location = loop.location
        if leave:
            self.emit(Do.GIVE_UP).location = loop.location
            leave.item, self.registers = len(self.program.instructions), registers
            assign([carry.final for carry in loop.carries])
