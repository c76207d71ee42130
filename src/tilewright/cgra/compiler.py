"""From a launch to a checked program, top to bottom."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.cgra.backend import Backend, Piece
from tilewright.cgra.features import Features
from tilewright.cgra.loops.lift import Nest
from tilewright.cgra.loops.nest import Body, Loop, statements
from tilewright.cgra.loops.text import format_nest
from tilewright.cgra.loops.values import constant
from tilewright.cgra.mapper import Search
from tilewright.cgra.mapping import CgraPlan
from tilewright.cgra.netlist import Netlist
from tilewright.cgra.program import Program
from tilewright.cgra.search import Tuner
from tilewright.ir.launch import Launch


@dataclass
class Compiled:
    nest: Nest
    program: Program
    stages: list[tuple[str, Body]]

    def texts(self) -> list[tuple[str, str]]:
        graphs = [(f"cdfg{n}.dot", each.cdfg.graph.to_dot()) for n, each in enumerate(self.program.configurations)]
        return [(f"{name}.txt", format_nest(body)) for name, body in self.stages] + graphs


def compile_launch(
    launch: Launch, nest: Nest, netlist: Netlist, search: Search, features: Features, plan: CgraPlan | None
) -> Compiled:
    backend = Backend(netlist, search, launch.kernel.name, launch.kernel.location)
    known = {value: constant(launch.scalars[name], value.dtype) for name, value in nest.scalars.items()}
    return compile_pieces(nest, Tuner(backend, features, known).pieces(nest.body), backend, plan)


def compile_pieces(nest: Nest, pieces: list[Piece], backend: Backend, plan: CgraPlan | None = None) -> Compiled:
    lowered = backend.lower_all(pieces)
    stages = [("loops", nest.body), ("transformed", tuple(each for piece in pieces for each in piece.body))]
    for name in ("split", "staged", "pipelines"):
        stages.append((name, tuple(each for piece in lowered for each in getattr(piece, name))))
    pinned, flows = plan.mappings if plan else None, any(piece.flows for piece in pieces)
    program = backend.assemble(stages[-1][1], [*nest.memories, nest.failures], nest.scalars, pinned, flows=flows)
    outer = (each for each in statements(nest.body) if isinstance(each, Loop) and not each.is_innermost)
    program.outer_loops = frozenset(each.name[0] for each in outer)
    return Compiled(nest, program, stages)
