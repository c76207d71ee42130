"""From a launch to a checked program, top to bottom."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

from tilewright.cgra.bits import encode
from tilewright.cgra.cdfg import Cdfg, build_cdfg
from tilewright.cgra.check import check_mapping
from tilewright.cgra.graph import Graph, recurrence_bound, resource_bound, slots_needed
from tilewright.cgra.hazards import may_overlap
from tilewright.cgra.host import write_host
from tilewright.cgra.loops.lift import Nest, lift
from tilewright.cgra.loops.nest import Body, Buffer, Loop, Pipeline, Transfer, accesses, format_nest, pruned, statements
from tilewright.cgra.loops.pipelines import MOST_JOINS, form_pipelines
from tilewright.cgra.loops.promote import promote
from tilewright.cgra.loops.split import split
from tilewright.cgra.loops.stage import stage
from tilewright.cgra.mapper import Search, map_graph
from tilewright.cgra.mapping import CgraPlan, Mapping
from tilewright.cgra.netlist import Netlist
from tilewright.cgra.program import Configuration, Program, lay_out
from tilewright.diagnostics import PlanError, UnsupportedError
from tilewright.ir.launch import Launch

Name = tuple[int, ...]
_TYPICAL_TRIPS = 16
"""What a loop is taken to run for when only the run will tell."""
_COMMAND_CYCLES = 12
_DRAIN_CYCLES = 16
_FULLEST = 0.9
"""Of the ALUs' slots. A graph that takes more is split unsearched, since it leaves none to pass values on."""


@dataclass
class Compiled:
    nest: Nest
    program: Program
    stages: list[tuple[str, Body]]

    def texts(self) -> list[tuple[str, str]]:
        graphs = [(f"cdfg{n}.dot", each.cdfg.graph.to_dot()) for n, each in enumerate(self.program.configurations)]
        return [(f"{name}.txt", format_nest(body)) for name, body in self.stages] + graphs


def compile_launch(launch: Launch, netlist: Netlist, search: Search, plan: CgraPlan | None = None) -> Compiled:
    nest, fabric = lift(launch), netlist.fabric
    promoted = promote(nest.body)
    chooser, cuts = _Chooser(netlist, search, launch.kernel.name), set[Name]()
    while True:
        pieces = pruned(split(promoted, cuts, strip=max(fabric.scratchpad.bank_bytes // fabric.word_bytes // 8, 4)))
        staged = stage(pieces, netlist)
        joins = chooser.choose(staged)
        if not (unmapped := {name for name, steps in joins.items() if steps is None}):
            break
        assert not unmapped <= cuts, "splitting has made no progress"
        cuts |= unmapped
    body = pruned(form_pipelines(staged, lambda name: joins[name] or 0))
    spaces = [each.buffer for each in statements(body) if isinstance(each, Transfer)] + [
        a.space for a in accesses(body)
    ]
    memories = [*nest.memories, nest.failures, *(s.memory if isinstance(s, Buffer) else s for s in spaces)]
    program = Program(lay_out(list(dict.fromkeys(memories))))
    if program.dram_bytes >= 1 << 31:
        raise UnsupportedError(
            "the kernel's data take 2 GiB or more", launch.kernel.location, hint="use smaller arrays"
        )
    found = list(_pipelines(body, ()))
    pinned = plan.mappings if plan else [None] * len(found)
    if len(pinned) != len(found):
        message = f"the plan has {len(pinned)} mappings, and the kernel needs {len(found)}"
        raise PlanError(message, launch.kernel.location, hint="start from the plan that `--emit` writes")
    for (pipeline, around), pin in zip(found, pinned, strict=True):
        cdfg, name = chooser.cdfg(pipeline, around), pipeline.levels[-1].name
        mapping = pin.on(netlist) if pin else chooser.mapping(cdfg.graph)
        assert mapping is not None, "the graph differs from the one that was chosen"
        check_mapping(cdfg.graph, netlist, mapping)
        words = encode(
            cdfg.graph, netlist, mapping, {node: program.origin(a.space) for node, a in cdfg.accesses.items()}
        )
        bounds = resource_bound(cdfg.graph, netlist), recurrence_bound(cdfg.graph, netlist)
        alternates = any(loop.alternates for loop in (*around, *pipeline.levels))
        program.configurations.append(
            Configuration(name, cdfg, mapping, words, *bounds, len(pipeline.levels), alternates)
        )
    write_host(program, body, nest.scalars)
    stages = [("loops", nest.body), ("promoted", promoted), ("split", pieces), ("staged", staged), ("pipelines", body)]
    return Compiled(nest, program, stages)


def _pipelines(body: Body, around: tuple[Loop, ...]) -> Iterator[tuple[Pipeline, tuple[Loop, ...]]]:
    for each in body:
        if isinstance(each, Pipeline):
            yield each, around
        elif isinstance(each, Loop):
            yield from _pipelines(each.body, (*around, each))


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

    def mapping(self, graph: Graph) -> Mapping | None:
        shapes = [(node.operation, node.access and node.access.banks) for node in graph.nodes]
        if (key := repr((shapes, graph.edges, graph.clashes))) not in self.mappings:
            self.mappings[key] = map_graph(graph, self.netlist, self.search)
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

    def choose(self, staged: Body) -> dict[Name, int | None]:
        """The steps to take for each loop, or nothing for one that cannot be mapped whole."""
        options: dict[Name, dict[int, tuple[Pipeline, tuple[Loop, ...]]]] = {}
        for steps in range(MOST_JOINS + 1):
            for pipeline, around in _pipelines(pruned(form_pipelines(staged, lambda _, n=steps: n)), ()):  # type: ignore[misc]
                known = options.setdefault(pipeline.levels[-1].name, {})
                if not any(
                    (len(p.body), len(p.levels)) == (len(pipeline.body), len(pipeline.levels))
                    for p, _ in known.values()
                ):
                    known[steps] = pipeline, around
        return {name: self._best(some) for name, some in options.items()}

    def _best(self, options: dict[int, tuple[Pipeline, tuple[Loop, ...]]]) -> int | None:
        ranked = []
        for steps, (pipeline, around) in options.items():
            try:
                cdfg = self.cdfg(pipeline, around)
            except UnsupportedError:
                if not steps:
                    raise
                continue  # The code around the loop needs what only the host has.
            if self.fits(cdfg):
                bound = max(resource_bound(cdfg.graph, self.netlist), recurrence_bound(cdfg.graph, self.netlist))
                ranked.append((_pace(pipeline, around, bound), steps, cdfg.graph))
        best: tuple[float, int] | None = None
        for pace, steps, graph in sorted(ranked, key=lambda option: option[:2]):
            if (best is None or pace < 0.97 * best[0]) and (mapping := self.mapping(graph)):
                found = _pace(*options[steps], mapping.ii), steps
                best = min(best or found, found)
        return best and best[1]


def _pace(pipeline: Pipeline, around: Sequence[Loop], ii: int) -> float:
    """The estimated cycles for each iteration, with those between one execute command and the next."""
    trips = prod(map(_trips, pipeline.levels))
    if around and not pipeline.outputs and pipeline in around[-1].body and may_overlap(pipeline, around):
        return (max(trips * ii, _COMMAND_CYCLES) + _DRAIN_CYCLES / _trips(around[-1])) / trips
    return ii + (_DRAIN_CYCLES + _COMMAND_CYCLES * bool(pipeline.outputs)) / trips
