"""A pipeline's control and data flow graph.

Guards become enables. A carried value becomes an accumulator, or a select between its initial and its looped value.
The affine part of an offset goes to an address generator. Values that do not change are the host's, as parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.cgra import graph as g
from tilewright.cgra.carries import Update, feeds_back, update_of
from tilewright.cgra.graph import Accumulation, Edge, Graph, Immediate, Node, Source
from tilewright.cgra.hazards import bank_clashes, memory_order
from tilewright.cgra.legalize import expanded, fits_word, legalized, too_wide
from tilewright.cgra.logic import Lut, map_logic
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import Access, Buffer, Carry, Loop, Pipeline, use_counts
from tilewright.cgra.loops.pipelines import first, last
from tilewright.cgra.loops.values import COMMUTATIVE, TRUE, Value, make, select, variable, walk, width, word
from tilewright.cgra.netlist import LEVELS, A, B, C, E, P
from tilewright.ir.dtypes import DType
from tilewright.machine.fabric import Fabric


@dataclass
class Cdfg:
    graph: Graph
    parameters: list[Value] = field(default_factory=list)
    outputs: dict[Value, int] = field(default_factory=dict)
    """The node whose last result is each of the pipeline's."""
    accesses: dict[int, Access] = field(default_factory=dict)


def build_cdfg(pipeline: Pipeline, around: Sequence[Loop], fabric: Fabric, name: str) -> Cdfg:
    builder = _Builder(pipeline, fabric, Cdfg(Graph(name, location=pipeline.levels[-1].location)))
    cdfg = builder.build()
    cdfg.graph.edges += memory_order(pipeline, around, cdfg.accesses, fabric)
    cdfg.graph.clashes += bank_clashes(pipeline, cdfg.accesses, fabric)
    return cdfg


class _Builder:
    def __init__(self, pipeline: Pipeline, fabric: Fabric, cdfg: Cdfg) -> None:
        self.pipeline, self.fabric, self.cdfg, self.graph = pipeline, fabric, cdfg, cdfg.graph
        self.varying = set(pipeline.defined)
        self.nodes: dict[Value, int] = {}
        self.aliases: dict[Value, Value] = {}
        self.previous: dict[Value, Value] = {}
        """Variables that stand for a value of the iteration before."""
        self.accumulators: dict[Value, tuple[str, Accumulation, dict[int, Value]]] = {}
        self.sources = {each.value: each.offset for each in pipeline.body if not each.stores}
        self.sources |= {carry.variable: carry.next for carry in pipeline.carries}
        self.luts: dict[Value, Lut] = {}
        self.wanted: list[tuple[int, int, Value]] = []
        self.flags: dict[Value, Immediate] = {}
        for depth in range(len(pipeline.levels), 0, -1):
            levels = pipeline.levels[-depth:]
            self.flags[first(levels)] = Immediate(Source.FIRST, depth)
            self.flags |= {last(levels): Immediate(Source.LAST, depth)} if levels[0].trips else {}
        self.uses = use_counts(pipeline)

    def build(self) -> Cdfg:
        pipeline, alive = self.pipeline, TRUE
        for depth, level in enumerate(reversed(pipeline.levels), 1):
            count, ticks = self.variable(DType.I32), first(pipeline.levels[len(pipeline.levels) - depth + 1 :])
            self.aliases[level.counter] = stepped = select(ticks, make("add", count, 1), count)
            self.carry(Carry(count, word(-1, DType.I32), stepped, stepped, count, depth))
        if pipeline.levels[-1].trips is None:
            # Iterations start before it is known that the loop goes on. Those after its end are not alive.
            alive, proceed = self.variable(DType.BOOL), pipeline.levels[-1].proceed
            self.carry(Carry(alive, TRUE, alive & proceed, alive, alive))
            self.add(Node("halt", 8), {P: alive & ~proceed})
        for carry in pipeline.carries:
            self.carry(carry)
        for access in pipeline.body:
            self.access(access, alive)
        for output in pipeline.outputs:
            if not fits_word(output.final, self.fabric):
                raise too_wide(self.fabric, output.final.location or self.graph.location)
            final = self.resolved(output.final)
            final = self.as_word(final) if self.is_gate(final) else final
            plain = alive is TRUE and self.immediate(final) is None and final not in self.previous
            kept = self.node(final) if plain else None
            self.cdfg.outputs[output.result] = (
                self.add(Node("pass", 64), {A: final, E: alive}) if kept is None else kept
            )
        self.connect()
        return self.cdfg

    def variable(self, dtype: DType) -> Value:
        self.varying.add(new := variable("internal", dtype))
        return new

    def before(self, value: Value) -> Value:
        """A value of the iteration before. It is undefined in the first."""
        if value.variables.isdisjoint(self.varying):
            return value
        self.previous[looped := self.variable(value.dtype)] = value
        return looped

    def carry(self, carry: Carry) -> None:
        """An accumulator makes either the next value or, from the operands of the iteration before, the present one."""
        own, starts, fabric = carry.variable, first(self.pipeline.levels[-carry.level :]), self.fabric
        able = set(fabric.pe.accumulators) & set(fabric.operations)
        if width(own.dtype) > fabric.word_bits:
            able &= {"add", "sub", "select"}
        if own.dtype is DType.BOOL or starts is TRUE or carry.next.variables.isdisjoint([own]):
            update = Update("select", carry.next, TRUE)
        else:
            lacking = carry.next.op in ("min", "max", "umin", "umax") and carry.next.op not in able and "select" in able
            update = update_of(
                own, (lacking and expanded(carry.next)) or carry.next, able, depth=4 if fabric.pe.lut_inputs else 1
            )
        parts = [update.operand, update.enable]
        if update.operation == "select" and update.enable is TRUE:
            self.aliases[own] = select(starts, carry.initial, self.before(update.operand))
            self.aliases |= {carry.next: update.operand} if self.is_new(carry.next, update.operand) else {}
            return
        wants_next = self.uses[carry.next] > 1 or own not in self.pipeline.defined
        only_combines = update.operation != "select" and not update.fresh
        if only_combines and wants_next and not feeds_back(own, parts, self.sources):
            self.aliases[own] = select(starts, carry.initial, self.before(carry.next))
            ports = {A: carry.initial, B: update.operand, P: starts, E: update.enable}
            self.accumulators[carry.next] = update.operation, Accumulation.INCLUSIVE, ports
            return
        initial = select(starts, carry.initial, self.before(update.fresh)) if update.fresh else carry.initial
        ports = {A: initial, B: self.before(update.operand), E: self.before(update.enable)}
        ports[P] = make("or", starts, self.before(update.restart))
        self.accumulators[own] = update.operation, Accumulation.EXCLUSIVE, ports

    def is_new(self, old: Value, new: Value) -> bool:
        """Whether an equal value can stand in for another without a circle of aliases."""
        return old not in walk([new]) and new not in self.aliases

    def add(self, node: Node, ports: dict[int, Value]) -> int:
        if node.operation not in ("lut", "halt"):
            ports = {E: TRUE} | ports
        node.bits = min(node.bits, self.fabric.word_bits)
        self.graph.nodes.append(node)
        self.wanted += [(len(self.graph.nodes) - 1, port, value) for port, value in ports.items()]
        return len(self.graph.nodes) - 1

    def access(self, access: Access, alive: Value) -> None:
        if width(access.space.dtype) > self.fabric.word_bits:
            raise too_wide(self.fabric, access.location)
        form, levels = linear(access.offset), self.pipeline.levels[::-1]
        counters = [level.counter for level in levels] * self.fabric.io.address_generators
        steps, back = [], 0
        for level in levels[: len(counters)]:
            steps.append(form.terms.get(level.counter, 0) - back)
            back += form.terms.get(level.counter, 0) * (level.trips.span[0] - 1 if level.trips else 0)
        base = form.only(lambda atom: atom.variables.isdisjoint(self.varying))
        index = (form - base).only(lambda atom: atom not in counters)
        banks = access.space.banks if isinstance(access.space, Buffer) else None
        # A needless read of the scratchpad is harmless, and spares the wait for the guard. But one at a computed
        # address may stall another access, so it keeps its guard where that can lengthen no recurrence.
        guarded = (
            access.stores or access.rare or not banks or (index.terms and alive is TRUE and not self.pipeline.carries)
        )
        ports = {A: base.value, B: Linear(0, index.terms).value, E: access.guard & alive if guarded else TRUE}
        target = g.Access(banks, form.constant, (*steps, *[0] * (LEVELS - len(steps))), access.rare)
        node = Node("store" if access.stores else "load", width(access.space.dtype), access=target)
        node.label, node.location = access.space.name, access.location
        place = self.add(node, ports | ({C: access.value} if access.stores else {}))
        self.cdfg.accesses[place] = access
        self.nodes |= {} if access.stores else {access.value: place}

    def immediate(self, value: Value) -> Immediate | None:
        """A parameter's number is left to be filled in."""
        if value.number is not None:
            return Immediate(Source.CONSTANT, value.number)
        return Immediate(Source.PARAMETER, -1) if value.variables.isdisjoint(self.varying) else self.flags.get(value)

    def is_gate(self, value: Value) -> bool:
        return self.fabric.pe.lut_inputs > 0 and value.is_logic and self.immediate(value) is None

    def as_word(self, gate: Value) -> Value:
        """A LUT reaches only the bit network."""
        return self.resolved(select(gate, word(1, DType.I32), word(0, DType.I32)))

    def resolved(self, value: Value) -> Value:
        """An equal value that one node, one immediate or one edge provides."""
        while value not in self.nodes and value not in self.previous and self.immediate(value) is None:
            if value in self.accumulators:
                break
            if value not in self.aliases:
                if not value.args or self.is_gate(value):
                    break
                other = legalized(value, self.fabric, self.graph.location)
                if value.op == "cast" and value.bits >= min(value.args[0].bits, self.fabric.word_bits):
                    other = value.args[0]
                if other is None:
                    break
                self.aliases[value], other.location = other, other.location or value.location
            value = self.aliases[value]
        return value

    def node(self, value: Value) -> int:
        if value in self.nodes:
            return self.nodes[value]
        node = Node("pass" if value.op == "cast" else value.op, value.bits, location=value.location)
        ports = dict(zip((A, B, P), value.args, strict=False))
        if lut := self.luts.get(value):
            node.operation, node.table, ports = "lut", lut.table, dict(enumerate(lut.inputs, P))
        elif value in self.accumulators:
            node.operation, node.accumulates, ports = self.accumulators[value]
            self.graph.edges.append(Edge(len(self.graph.nodes), len(self.graph.nodes), 1, order=True))
        else:
            orders = (value.args, value.args[::-1]) if value.op in COMMUTATIVE else (value.args,)
            for name, fused in self.fabric.pe.fused.items():
                for inner, other in orders if fused.outer == value.op else ():
                    alone = self.uses[inner] == 1 and inner not in self.accumulators and self.immediate(inner) is None
                    if inner.op == fused.inner and alone and width(inner.dtype) <= self.fabric.word_bits:
                        node.operation, ports = name, {A: inner.args[0], B: inner.args[1], C: other}
        self.nodes[value] = self.add(node, ports)
        return self.nodes[value]

    def connect(self) -> None:
        """Give every port its operand, making nodes as they are needed. Logic waits until all of it is known."""
        waiting: list[tuple[int, int, Value, int]] = []
        while self.wanted or waiting:
            if not self.wanted:
                roots = list(dict.fromkeys(value for _, _, value, _ in waiting))
                self.luts = map_logic(roots, self.is_gate, self.fabric.pe.lut_inputs) | self.luts
                self.varying |= {each for each in self.luts if each.op == "variable"}
                self.graph.edges += [Edge(self.node(v), node, distance, port) for node, port, v, distance in waiting]
                waiting.clear()
                continue
            node, port, wanted = self.wanted.pop()
            value, distance = self.resolved(wanted), 0
            if value in self.previous:
                value, distance = self.resolved(self.previous[value]), 1
            if (immediate := self.immediate(value)) and not (distance and value in self.flags):
                self.graph.nodes[node].immediates[port] = self.numbered(immediate, value)
            elif immediate or value in self.previous:
                self.graph.edges.append(Edge(self.add(Node("pass", 64), {A: value}), node, distance, port))
            elif self.is_gate(value) and port < P:
                self.graph.edges.append(Edge(self.node(self.as_word(value)), node, distance, port))
            elif self.is_gate(value) and value not in self.luts:
                waiting.append((node, port, value, distance))
            else:
                self.graph.edges.append(Edge(self.node(value), node, distance, port))

    def numbered(self, immediate: Immediate, value: Value) -> Immediate:
        if immediate.source is not Source.PARAMETER:
            return immediate
        if value not in self.cdfg.parameters:
            self.cdfg.parameters.append(value)
        return Immediate(Source.PARAMETER, self.cdfg.parameters.index(value))
