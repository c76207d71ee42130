"""From loops, transformed or not, to a checked program: staging, pipelines, mappings, bits and the host's code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from collections.abc import Mapping as Table
from dataclasses import dataclass, field
from math import prod

from tilewright.cgra.bits import encode
from tilewright.cgra.cdfg import Cdfg, build_cdfg
from tilewright.cgra.check import check_mapping
from tilewright.cgra.check_commands import check_commands
from tilewright.cgra.graph import Graph, recurrence_bound, resource_bound, slots_needed
from tilewright.cgra.hazards import may_overlap
from tilewright.cgra.host import write_host
from tilewright.cgra.loops.flow import deferred
from tilewright.cgra.loops.nest import (
    Body,
    Buffer,
    Loop,
    Memory,
    Pipeline,
    Space,
    Transfer,
    accesses,
    defined,
    free_variables,
    pruned,
    statements,
)
from tilewright.cgra.loops.pipelines import MOST_JOINS, form_pipelines
from tilewright.cgra.loops.split import split
from tilewright.cgra.loops.stage import stage
from tilewright.cgra.loops.values import Value
from tilewright.cgra.mapper import Search, map_graph
from tilewright.cgra.mapping import Mapping, StoredMapping
from tilewright.cgra.netlist import Netlist
from tilewright.cgra.program import Configuration, Program, lay_out
from tilewright.diagnostics import Location, PlanError, UnsupportedError

Name = tuple[int, ...]
_TYPICAL_TRIPS = 16
"""What a loop is taken to run for when only the run will tell."""
_COMMAND_CYCLES = 12
_DRAIN_CYCLES = 16
_FULLEST = 0.9
"""Of the ALUs' slots. A graph that takes more is split unsearched, since it leaves none to pass values on."""


@dataclass(frozen=True)
class Piece:
    """Statements that are staged together."""

    body: Body
    flows: bool
    """Whether DMA may overlap the array."""
    is_transformed: bool = False


@dataclass(frozen=True)
class Lowered:
    """A piece after each stage."""

    split: Body
    staged: Body
    pipelines: Body
    unmapped: frozenset[Name] = frozenset()
    """The transformed loops that the array cannot run as they aim to. With any, there are no pipelines."""
    fits: bool = True
    """Whether the transformed loops' data found room in the scratchpad."""


class Backend:
    def __init__(self, netlist: Netlist, search: Search, kernel: str, location: Location | None) -> None:
        self.netlist, self.location = netlist, location
        self._chooser = _Chooser(netlist, search, kernel)
        self._lowered: dict[object, Lowered] = {}

    def lower_all(
        self, pieces: Sequence[Piece], kept: Iterable[Value] = (), shared: Set[Space] = frozenset()
    ) -> list[Lowered]:
        """`kept` are the values, and `shared` the memories, that the rest of the program may use."""
        lowered = []
        for place, piece in enumerate(pieces):
            others = [each for other in (*pieces[:place], *pieces[place + 1 :]) for each in other.body]
            key = (
                piece,
                frozenset(defined(piece.body)) & {*kept, *free_variables(others)},
                frozenset(a.space for a in accesses(piece.body) if isinstance(a.space, Memory) and a.space.internal)
                & {*shared, *(a.space for a in accesses(others))},
            )
            if key not in self._lowered:
                self._lowered[key] = self._lower(*key)
            lowered.append(self._lowered[key])
        return lowered

    def _lower(self, piece: Piece, kept: Set[Value], shared: Set[Space]) -> Lowered:
        fabric, cuts = self.netlist.fabric, set[Name]()
        aimed = {each.name for each in statements(piece.body) if isinstance(each, Loop) and each.aim}
        strip = max(fabric.scratchpad.bank_bytes // fabric.word_bytes // 8, 4)
        while True:
            parts = pruned(split(piece.body, cuts, strip), kept)
            staged = stage(parts, self.netlist, flows=piece.flows, shared=shared)
            inner = (each for each in statements(staged) if isinstance(each, Loop) and each.aim)
            if far := {each.name for each in inner if any(isinstance(a.space, Memory) for a in accesses(each.body))}:
                return Lowered(parts, staged, (), frozenset(far), fits=False)
            joins = self._chooser.choose(staged, kept)
            if (unmapped := {name for name, steps in joins.items() if steps is None}) & aimed:
                return Lowered(parts, staged, (), frozenset(unmapped & aimed))
            if not unmapped:
                break
            assert not unmapped <= cuts, "splitting has made no progress"
            cuts |= unmapped
        body = pruned(form_pipelines(staged, lambda name: joins[name] or 0), kept)
        return Lowered(parts, staged, deferred(body) if piece.flows else body)

    def assemble(
        self,
        body: Body,
        memories: Sequence[Memory],
        scalars: Table[str, Value],
        pinned: Sequence[StoredMapping | None] | None = None,
        *,
        flows: bool,
    ) -> Program:
        netlist, found = self.netlist, list(pipelines_in(body, ()))
        spaces = [each.buffer for each in statements(body) if isinstance(each, Transfer)]
        used = (s.memory if isinstance(s, Buffer) else s for s in (*spaces, *(a.space for a in accesses(body))))
        program = Program(lay_out(list(dict.fromkeys([*memories, *used]))))
        if program.dram_bytes >= 1 << 31:
            raise UnsupportedError("the kernel's data take 2 GiB or more", self.location, hint="use smaller arrays")
        if pinned is not None and len(pinned) != len(found):
            message = f"the plan has {len(pinned)} mappings, and the kernel needs {len(found)}"
            raise PlanError(message, self.location, hint="start from the plan that `--emit` writes")
        for (pipeline, around), pin in zip(found, pinned or [None] * len(found), strict=True):
            cdfg, loop = self._chooser.cdfg(pipeline, around), pipeline.levels[-1]
            mapping = pin.on(netlist) if pin else self._chooser.mapping(cdfg.graph, loop)
            assert mapping is not None, "the graph differs from the one that was chosen"
            check_mapping(cdfg.graph, netlist, mapping)
            origins = {node: program.origin(access.space) for node, access in cdfg.accesses.items()}
            words = encode(cdfg.graph, netlist, mapping, origins)
            bounds = resource_bound(cdfg.graph, netlist), recurrence_bound(cdfg.graph, netlist)
            alternates = any(each.alternates for each in (*around, *pipeline.levels))
            program.configurations.append(
                Configuration(loop, cdfg, mapping, words, *bounds, len(pipeline.levels), alternates)
            )
        write_host(program, body, scalars, netlist.fabric, flows=flows)
        check_commands(program, netlist.fabric, self.location)
        return program


def pipelines_in(body: Body, around: tuple[Loop, ...]) -> Iterator[tuple[Pipeline, tuple[Loop, ...]]]:
    for each in body:
        if isinstance(each, Pipeline):
            yield each, around
        elif isinstance(each, Loop):
            yield from pipelines_in(each.body, (*around, each))


def _trips(loop: Loop) -> int:
    return (loop.trips and loop.trips.number) or min(loop.counter.span[1] + 1, _TYPICAL_TRIPS)


@dataclass
class _Chooser:
    """Decides how much of the code around each innermost loop joins it on the array, by mapping the likeliest first."""

    netlist: Netlist
    search: Search
    kernel: str
    mappings: dict[str, Mapping | None] = field(default_factory=dict)

    def cdfg(self, pipeline: Pipeline, around: Sequence[Loop]) -> Cdfg:
        name = "_".join([self.kernel, *map(str, pipeline.levels[-1].name)])
        return build_cdfg(pipeline, around, self.netlist.fabric, name)

    def mapping(self, graph: Graph, loop: Loop) -> Mapping | None:
        shapes = [(node.operation, node.access and node.access.banks) for node in graph.nodes]
        if (key := repr((shapes, graph.edges, graph.clashes, bool(loop.aim)))) not in self.mappings:
            self.mappings[key] = map_graph(graph, self.netlist, self.search, hasty=bool(loop.aim))
        return self.mappings[key]

    def fits(self, cdfg: Cdfg) -> bool:
        fabric = self.netlist.fabric
        busy = sum(node.operation not in ("lut", "halt", "load", "store") for node in cdfg.graph.nodes)
        roomy = busy <= max(_FULLEST * fabric.pes * fabric.contexts, 4)
        return (
            roomy
            and len(cdfg.parameters) <= fabric.sequencer.parameters
            and slots_needed(cdfg.graph, self.netlist) <= fabric.contexts
        )

    def choose(self, staged: Body, kept: Set[Value]) -> dict[Name, int | None]:
        """The steps to take for each loop, or nothing for one that cannot be mapped whole."""
        options: dict[Name, dict[int, tuple[Pipeline, tuple[Loop, ...]]]] = {}
        aims = {each.name: each.aim for each in statements(staged) if isinstance(each, Loop) and each.is_innermost}
        for most in range(1 if all(aims.values()) else MOST_JOINS + 1):
            joins = {name: aim.joins if aim else most for name, aim in aims.items()}
            for pipeline, around in pipelines_in(pruned(form_pipelines(staged, joins.__getitem__), kept), ()):
                known = options.setdefault(pipeline.levels[-1].name, {})
                if not any(
                    (len(p.body), len(p.levels)) == (len(pipeline.body), len(pipeline.levels))
                    for p, _ in known.values()
                ):
                    known[joins[pipeline.levels[-1].name]] = pipeline, around
        return {name: self._best(some) for name, some in options.items()}

    def _best(self, options: dict[int, tuple[Pipeline, tuple[Loop, ...]]]) -> int | None:
        ranked = []
        for steps, (pipeline, around) in options.items():
            try:
                cdfg = self.cdfg(pipeline, around)
            except UnsupportedError:
                if not steps and not pipeline.levels[-1].aim:
                    raise
                continue  # The code around the loop needs what only the host has.
            if self.fits(cdfg):
                bound = max(resource_bound(cdfg.graph, self.netlist), recurrence_bound(cdfg.graph, self.netlist))
                ranked.append((_pace(pipeline, around, bound), steps, cdfg.graph))
        best: tuple[float, int] | None = None
        for pace, steps, graph in sorted(ranked, key=lambda option: option[:2]):
            is_promising = best is None or pace < 0.97 * best[0]
            if is_promising and (mapping := self.mapping(graph, options[steps][0].levels[-1])):
                found = _pace(*options[steps], mapping.ii), steps
                best = min(best or found, found)
        return best and best[1]


def _pace(pipeline: Pipeline, around: Sequence[Loop], ii: int) -> float:
    """The estimated cycles for each iteration, with those between one execute command and the next."""
    trips = prod(map(_trips, pipeline.levels))
    if around and not pipeline.outputs and pipeline in around[-1].body and may_overlap(pipeline, around):
        return (max(trips * ii, _COMMAND_CYCLES) + _DRAIN_CYCLES / _trips(around[-1])) / trips
    return ii + (_DRAIN_CYCLES + _COMMAND_CYCLES * bool(pipeline.outputs)) / trips
